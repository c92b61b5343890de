package redlock

import (
	"context"
	"errors"
	"fmt"
	"math/bits"
	"sync"
	"time"

	"github.com/pawl-go/pawl/core"
	"github.com/pawl-go/pawl/core/internal/redisx"
)

// How long a poll waits for the rest when a majority has answered but does not
// agree. A server that has taken longer than that is not waited for next time.
const (
	brief   = 5 * time.Millisecond   // for a caller who will ask again anyway
	patient = 250 * time.Millisecond // for one whose verdict is final
)

// stragglerTime is how long a request that is no longer needed may wait to be
// sent. It keeps a slow server up to date, and a dead one's backlog bounded.
const stragglerTime = time.Second

var errYoung = fmt.Errorf("%w: too many servers have started or lost data within MaxTTL, and have no vote yet", core.ErrUnavailable)

// servers is a set of indexes into the Store's clients.
type servers uint16

func (set servers) len() int { return bits.OnesCount16(uint16(set)) }

func (set servers) each(yield func(int) bool) {
	for set != 0 && yield(bits.TrailingZeros16(uint16(set))) {
		set &= set - 1
	}
}

func (s *store) all() servers { return 1<<s.size - 1 }

type vote int

const (
	yes vote = iota
	no
	abstained // the server is too young
	failed    // it could not be asked
	veto      // its answer ends the poll with an error
	voteKinds
)

func voteOf(a redisx.Answer) vote {
	switch {
	case a.Err != nil:
		return failed
	case a.Agreed():
		return yes
	case a.Abstained():
		return abstained
	}
	return no
}

// A tally is the state of a poll at one moment.
type tally struct {
	votes   [voteKinds]servers
	pending servers
	err     error // of the veto, or else the last failure
}

func (t tally) count(v vote) int { return t.votes[v].len() }

// A poll counts the servers' answers to one question. They are cast from the
// goroutines that receive them, and one caller awaits the outcome.
type poll struct {
	store    *store
	began    time.Time
	patience time.Duration
	expected servers          // are waited for patiently in any case
	settled  func(tally) bool // replaces the rule that a majority of yes or no settles it
	wake     chan struct{}

	mu    sync.Mutex
	tally tally
}

func (s *store) newPoll(patience time.Duration) *poll {
	return &poll{store: s, began: time.Now(), patience: patience, wake: make(chan struct{}, 1), tally: tally{pending: s.all()}}
}

// cast records a server's vote, in place of any earlier one.
func (p *poll) cast(server int, v vote, err error) tally {
	p.mu.Lock()
	defer p.mu.Unlock()
	t, bit := &p.tally, servers(1)<<server
	for kind := range t.votes {
		t.votes[kind] &^= bit
	}
	t.votes[v] |= bit
	t.pending &^= bit
	if v == veto {
		t.err = err
	} else if v == failed && t.votes[veto] == 0 {
		t.err = failure{server, err}
	}
	if v == veto || t.pending.len() < p.store.quorum {
		select {
		case p.wake <- struct{}{}:
		default:
		}
	}
	return *t
}

// answered notes how long a server took, and casts its vote.
func (p *poll) answered(server int, v vote, err error) tally {
	p.store.lags[server].Store(int64(time.Since(p.began)))
	return p.cast(server, v, err)
}

func (p *poll) current() tally {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.tally
}

// await returns once more answers would change nothing, or are not worth waiting
// for. Without an error, a majority has said yes or no, or else too many have
// abstained.
func (p *poll) await(ctx context.Context) (tally, error) {
	var (
		s       = p.store
		timeout <-chan time.Time
	)
	for {
		select {
		case <-p.wake:
		case <-ctx.Done():
			return p.gaveUp(ctx)
		case <-timeout:
			t, waited := p.current(), int64(time.Since(p.began))
			for i := range t.pending.each {
				s.lags[i].Store(max(s.lags[i].Load(), waited))
			}
			return t, nil
		}
		t := p.current()
		switch {
		case t.votes[veto] != 0:
			return t, t.err
		case t.count(failed) >= s.quorum:
			// Not wrapped: one server's fault must not pass for the caller's.
			return t, fmt.Errorf("%w: %d of %d servers failed; %s", core.ErrUnavailable, t.count(failed), s.size, t.err.Error())
		case t.pending == 0, t.count(failed)+t.count(abstained) >= s.quorum, p.isSettled(t):
			return t, nil
		case t.count(yes)+t.count(no) < s.quorum, p.patience == core.Forever:
			continue
		}
		wait := p.worthWaiting(t.pending)
		if wait == 0 {
			return t, nil
		}
		if timeout == nil {
			timeout = time.After(wait)
		}
	}
}

func (p *poll) isSettled(t tally) bool {
	if p.settled != nil {
		return p.settled(t)
	}
	return max(t.count(yes), t.count(no)) >= p.store.quorum
}

// worthWaiting returns how much longer to give the pending servers. It grows
// with the time that the majority took, to suit a wide network.
func (p *poll) worthWaiting(pending servers) time.Duration {
	took := time.Since(p.began)
	if pending&p.expected != 0 {
		return patient + took
	}
	for i := range pending.each {
		if time.Duration(p.store.lags[i].Load()) < p.patience+took {
			return p.patience + 2*took
		}
	}
	return 0
}

// gaveUp names the cause of a timeout, if some server showed one.
func (p *poll) gaveUp(ctx context.Context) (tally, error) {
	t := p.current()
	if t.err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return t, fmt.Errorf("%w, with no majority; %s", ctx.Err(), t.err.Error())
	}
	return t, ctx.Err()
}

// ask sends r to every server, and awaits the poll, to which count must cast
// each answer.
func (p *poll) ask(ctx context.Context, r redisx.Request, count func(int, redisx.Answer)) (tally, error) {
	defer p.send(r, count)()
	return p.await(ctx)
}

// send is the first half of ask. It returns what must follow the await.
func (p *poll) send(r redisx.Request, count func(int, redisx.Answer)) (finish func()) {
	calls := make([]*redisx.Call, len(p.store.lags))
	for i, voter := range p.store.panel.Voters {
		var err error
		if calls[i], err = voter.Send(r, func(a redisx.Answer) { count(i, a) }); err != nil {
			count(i, redisx.Answer{Err: err})
		}
	}
	return func() {
		if pending := p.current().pending; pending != 0 {
			time.AfterFunc(stragglerTime, func() {
				for i := range pending.each {
					calls[i].Withdraw()
				}
			})
		}
	}
}

// A failure is one server's error.
type failure struct {
	server int
	err    error
}

func (f failure) Error() string { return fmt.Sprintf("clients[%d]: %v", f.server, f.err) }
