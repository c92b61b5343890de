package redlock

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/pawl-go/pawl/core"
	"github.com/pawl-go/pawl/core/internal/redisx"
)

// A mark is a Paxos register. If each server raised its own copy, rivals could
// split the vote so that the value rose and none of them had won. Here a text is
// written only under a ballot that a majority has promised to, and builds on the
// latest text which that majority has.

// maxRaises is how many raises a mark remembers. A rival may complete a raise and
// build on it before its own caller has heard, who must still learn that it won.
const maxRaises = 32

var errOvertaken = fmt.Errorf("%w: the mark rose too fast to tell whether this call raised it", core.ErrUnavailable)

// A raise is one step in a mark's history.
type raise struct {
	value, previous int64
	caller          string
}

// A history is the latest raises, newest first.
type history []raise

func parseHistory(text string) (h history, err error) {
	for line := range strings.Lines(text) {
		var r raise
		if _, err := fmt.Sscan(line, &r.value, &r.previous, &r.caller); err != nil {
			return nil, fmt.Errorf("the stored mark is malformed: %w", err)
		}
		h = append(h, r)
	}
	return h, nil
}

func (h history) String() string {
	var text strings.Builder
	for _, r := range h[:min(len(h), maxRaises)] {
		fmt.Fprintln(&text, r.value, r.previous, r.caller)
	}
	return text.String()
}

func (h history) value() int64 {
	if len(h) == 0 {
		return 0
	}
	return h[0].value
}

// A proposal is one call of Raise.
type proposal struct {
	core.Mark
	store   *store
	caller  string
	offered bool          // some server may have accepted its raise
	writing chan struct{} // set once it is this Store's writer of the mark
}

// Raise implements [core.Store].
func (s *store) Raise(ctx context.Context, m core.Mark) (int64, error) {
	p := proposal{Mark: m, store: s, caller: s.panel.Process() + "." + strconv.FormatUint(m.ID, 10)}
	defer p.stopWriting()
	for failures := 0; !s.closed.Load(); failures++ {
		began := time.Now()
		if previous, decided, err := p.round(ctx); decided || err != nil {
			return previous, err
		}
		if p.writing == nil {
			failures = -1 // it only waited for its turn
		} else if err := sleep(ctx, backoff(time.Since(began), failures)); err != nil {
			return 0, err
		}
	}
	return 0, core.ErrClosed
}

// round is undecided if another writer got in its way.
func (p *proposal) round(ctx context.Context) (previous int64, decided bool, err error) {
	// A text that a majority shares is settled, so most calls that raise nothing
	// write nothing.
	latest, shared, _, err := p.ask(ctx, redisx.Read, 0, redisx.Register{})
	if err != nil {
		return 0, false, err
	}
	if shared {
		if previous, next, err := p.apply(latest); err != nil || next == latest {
			return previous, true, err
		}
	}

	if ok, err := p.startWriting(ctx); !ok {
		return 0, false, err
	}
	ballot := latest.Promised + 1 + rand.Int64N(1000) // rivals with one ballot could both fail
	latest, _, promised, err := p.ask(ctx, redisx.Promise, ballot, redisx.Register{})
	if !promised {
		return 0, false, err
	}
	previous, next, err := p.apply(latest)
	if err != nil {
		return 0, false, err
	}
	// The latest text may be on a minority, so it is written even if unchanged.
	p.offered = p.offered || next != latest
	_, _, decided, err = p.ask(ctx, redisx.Accept, ballot, next)
	return previous, decided, err
}

// startWriting keeps this Store's calls from defeating each other's ballots. If
// another is writing, it waits for that one and reports false.
func (p *proposal) startWriting(ctx context.Context) (bool, error) {
	if p.writing != nil {
		return true, nil
	}
	writer, taken := p.store.writers.LoadOrStore(p.Name, make(chan struct{}))
	finished, _ := writer.(chan struct{})
	if !taken {
		p.writing = finished
		return true, nil
	}
	select {
	case <-finished:
		return false, nil
	case <-ctx.Done():
		return false, ctx.Err()
	}
}

func (p *proposal) stopWriting() {
	if p.writing != nil {
		p.store.writers.Delete(p.Name)
		close(p.writing)
	}
}

// apply returns the call's answer, and what it makes of the register.
func (p *proposal) apply(r redisx.Register) (previous int64, next redisx.Register, err error) {
	h, err := parseHistory(r.Text)
	if err != nil {
		return 0, r, err
	}
	own := slices.IndexFunc(h, func(step raise) bool { return step.caller == p.caller })
	switch {
	case own == 0, own > 0 && p.offered:
		return h[own].previous, r, nil
	case p.Value > h.value():
		r.Text, r.TTL = append(history{{p.Value, h.value(), p.caller}}, h...).String(), p.TTL
	case p.offered && h[len(h)-1].previous >= p.Value:
		err = errOvertaken
	}
	return h.value(), r, err
}

// ask polls the servers. Of those that agreed it returns the latest register,
// whether a majority has just that, and whether they are a majority at all.
func (p *proposal) ask(ctx context.Context, verb redisx.Verb, ballot int64, r redisx.Register) (latest redisx.Register, shared, agreed bool, err error) {
	s := p.store
	registers, poll := make([]redisx.Register, s.size), s.newPoll(brief)
	t, err := poll.ask(ctx, s.panel.MarkRequest(verb, p.Name, ballot, r.Text, r.TTL), func(server int, a redisx.Answer) {
		registers[server] = a.Register()
		poll.answered(server, voteOf(a), a.Err)
	})
	if err == nil && t.count(yes)+t.count(no) < s.quorum {
		err = errYoung
	}
	if err != nil {
		return latest, false, false, err
	}

	var promised int64
	for i := range t.votes[yes].each {
		if promised = max(promised, registers[i].Promised); registers[i].Accepted >= latest.Accepted {
			latest = registers[i]
		}
	}
	latest.Promised = promised
	alike := 0
	for i := range t.votes[yes].each {
		if registers[i].Text == latest.Text && (registers[i].Accepted == latest.Accepted || latest.Text == "") {
			alike++
		}
	}
	return latest, alike >= s.quorum, t.count(yes) >= s.quorum, nil
}
