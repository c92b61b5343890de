package redlock

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/pawl-go/pawl/core"
	"github.com/pawl-go/pawl/core/internal/redisx"
)

const (
	// A waiter asks again within twice this in any case, which keeps its place.
	slowPoll = 150 * time.Millisecond
	// fastPoll is for when no message can come. It grows with the entries.
	fastPoll = 15 * time.Millisecond
	// maxSplits is how often a caller who will not wait repeats a split vote.
	maxSplits = 8
	// lead puts a proposal in the middle of the range that a server accepts.
	lead = 5 * time.Millisecond
)

// bid makes attempts until e holds, or it is time to wait.
func (e *entry) bid(ctx context.Context, want core.Entry) (core.Status, error) {
	for splits := 0; ; splits++ {
		began := time.Now()
		status, split, err := e.step(ctx, want)
		if !split || !want.Try || splits == maxSplits {
			return status, err
		}
		// If all who split the vote gave up, a free key would be busy for them all.
		if err := sleep(ctx, backoff(time.Since(began), splits)); err != nil {
			return core.Status{}, err
		}
	}
}

// backoff spreads rivals over more and more rounds, of which the last took so long.
func backoff(round time.Duration, failures int) time.Duration {
	return rand.N(min((round+time.Millisecond)<<min(failures, 6), round+100*time.Millisecond))
}

// step makes one attempt for a waiting entry, and renews one that holds.
func (e *entry) step(ctx context.Context, want core.Entry) (status core.Status, split bool, err error) {
	e.mu.Lock()
	for e.phase == trying || e.phase == writingBack {
		if e.decided == nil {
			e.decided = make(chan struct{})
		}
		decided := e.decided
		e.mu.Unlock()
		select {
		case <-decided:
		case <-ctx.Done():
			return status, false, ctx.Err()
		}
		e.mu.Lock()
	}
	if e.phase != waiting {
		e.mu.Unlock()
		status, err = e.renew(ctx, want)
		return status, false, err
	}
	defer e.mu.Unlock()

	s := e.store
	t, err := e.campaign(ctx)
	switch {
	case e.phase == released:
		return status, false, errGone
	case err == nil && t.count(yes) >= s.quorum:
		e.enter(holding, nil)
		return core.Status{Grant: e.Grant, Lease: e.TTL}, false, nil
	}
	e.Grant = 0
	e.enter(waiting, nil)
	if err != nil {
		return status, false, err
	}
	paused := t.count(yes)+t.count(no) < s.quorum
	return core.Status{Lease: e.TTL, Retry: e.retry(t), Paused: paused}, !paused && !e.taken(t), nil
}

// propose returns a grant that the servers are likely to accept. This process's
// clock only decides whether a round trip is saved.
func (s *store) propose() int64 {
	least := max(time.Now().Add(lead).UnixMicro(), s.panel.Floor()+1)
	for {
		last, next := s.proposal.Load(), least
		if last >= least && last-least < lead.Microseconds() { // any more, and the clock has been set back
			next = last + 1
		}
		if s.proposal.CompareAndSwap(last, next) {
			return next
		}
	}
}

// campaign asks for votes and, if a majority gives them with different grants,
// writes the highest back. It returns the last tally. e.mu is held, but not while
// the servers answer.
func (e *entry) campaign(ctx context.Context) (tally, error) {
	s := e.store
	patience := patient
	e.attempt, e.proposal = redisx.Attempt{Number: e.attempt.Number + 1}, s.propose()
	if !e.Try {
		patience = brief
		if !s.cutOff.Load() {
			e.attempt.Rank = e.rank
		}
	}
	p := s.newPoll(patience)
	p.expected, e.freed = e.freed, 0
	t, err := e.run(ctx, trying, p)
	if e.phase == released {
		return t, errGone
	}
	if err == nil || ctx.Err() == nil || time.Since(p.began) > patient { // a caller who leaves early proves nothing
		s.cutOff.Store(err != nil)
	}
	if err != nil || t.count(yes) < s.quorum {
		return t, err
	}

	// The next holder's majority will overlap the one that confirms this grant, at
	// a server whose counter passed it while the key was still ours.
	for i := range t.votes[yes].each {
		e.Grant = max(e.Grant, e.seats[i].grant)
	}
	s.panel.RaiseFloor(e.Grant)
	t = p.current()
	var agreed servers
	for i := range t.votes[yes].each {
		if e.seats[i].grant == e.Grant {
			agreed |= 1 << i
		}
	}
	if agreed.len() >= s.quorum {
		return t, nil
	}
	p = s.newPoll(patient + 2*time.Since(p.began))
	p.tally = t // refusals stand, and a yes to another grant must be given again
	p.tally.votes[yes], p.tally.pending = 0, t.pending|t.votes[yes]
	for i := range agreed.each {
		p.cast(i, yes, nil)
	}
	return e.run(ctx, writingBack, p)
}

// run enters a phase and awaits its poll, without e.mu meanwhile.
func (e *entry) run(ctx context.Context, next phase, p *poll) (tally, error) {
	e.enter(next, p)
	e.mu.Unlock()
	defer e.mu.Lock()
	return p.await(ctx)
}

// taken reports whether the refusals come from a holder, and not from other
// attempts that have failed too. Those do not last, and have no majority.
func (e *entry) taken(t tally) bool {
	for i := range t.votes[no].each {
		alike := 0
		for j := range t.votes[no].each {
			if e.seats[j].rival == e.seats[i].rival {
				alike++
			}
		}
		if e.seats[i].sameRival || alike >= e.store.quorum {
			return true
		}
	}
	return false
}

// retry returns when to make the next attempt, if no message comes first.
func (e *entry) retry(t tally) time.Duration {
	if e.freed.len() >= e.store.quorum {
		return time.Nanosecond // the messages came during this one
	}
	wait := e.store.pollInterval()
	for i := range (t.votes[no] | t.votes[abstained]).each {
		wait = min(wait, e.seats[i].lasts+time.Millisecond+rand.N(time.Millisecond))
	}
	return wait
}

func (s *store) pollInterval() time.Duration {
	listening := 0
	for _, voter := range s.panel.Voters {
		if voter.Listening() {
			listening++
		}
	}
	interval := slowPoll
	if listening < s.quorum {
		s.mu.Lock()
		defer s.mu.Unlock()
		interval = min(interval, fastPoll+time.Duration(len(s.entries))*100*time.Microsecond)
	}
	return interval + rand.N(interval)
}
