package core_test

import (
	"context"
	"testing"
	"time"

	"github.com/pawl-go/pawl/core"
)

// turnOf queues n callers in p, and then lets their turn begin.
func (p *process) turnOf(n int) []*attempt {
	p.w.Helper()
	before := p.w.process().hold(key)
	callers := make([]*attempt, n)
	for i := range callers {
		callers[i] = p.start(key)
	}
	p.w.wantQueue("k", 1, 1)
	before.release()
	return callers
}

func TestTurnServesItsCallersInOrderWithNoRoundTrip(t *testing.T) {
	simulate(t, func(w *world) {
		p := w.process()
		callers := p.turnOf(5)
		grant := w.queue("k").Holders[0].Token
		for place, a := range callers {
			equal(w, "token", a.holds().token(), grant+int64(place))
			equal(w, "calls", p.total(), 1)
			a.release()
		}
		equal(w, "calls", p.total(), 2)
	})
}

func TestLastUnlockOfATurnReleasesBeforeItReturns(t *testing.T) {
	simulate(t, func(w *world) {
		p := w.process()
		p.always(fault{request: 5 * ms}, release)
		for _, a := range p.turnOf(2) {
			w.ok(a.holds().unlock())
		}
		w.wantQueue("k", 0, 0)
	})
}

func TestLatecomerGoesBehindOtherProcesses(t *testing.T) {
	simulate(t, func(w *world) {
		p := w.process()
		callers := p.turnOf(2)
		late, other := p.start(key), w.process().start(key)
		for _, a := range append(callers, other, late) {
			a.holds().release()
		}
	})
}

func TestTurnEndsWhenItsTimeIsUp(t *testing.T) {
	simulate(t, func(w *world) {
		callers, other := w.process().turnOf(3), w.process().start(key)
		w.sleep(core.TurnTime - 1)
		callers[0].holds().release()
		w.sleep(1)
		for _, a := range []*attempt{callers[1], other, callers[2]} {
			a.holds().release()
		}
	})
}

func TestTurnEndsWhenItsTokensRunOut(t *testing.T) {
	simulate(t, func(w *world) {
		callers, other := w.process().turnOf(core.TurnSize+1), w.process().start(key)
		var last int64
		for _, a := range append(callers[:core.TurnSize:core.TurnSize], other, callers[core.TurnSize]) {
			equal(w, "the token rose", a.holds().token() > last, true)
			last = a.token()
			a.release()
		}
	})
}

func TestTurnEndsWhenTheLeaseIsInDoubt(t *testing.T) {
	for name, doubt := range map[string]func(*process){
		"a renewal failed": func(p *process) {
			p.once(renew, refused)
			p.push(core.Notice{})
			p.w.sleep(0)
		},
		"half of it has passed": func(p *process) {
			p.once(renew, dropped)
			p.w.sleep(15 * ms)
		},
		"the entry is lost": func(p *process) { p.push(core.Notice{Err: core.ErrLost}) },
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(w *world) {
				p := w.process()
				p.once(acquire, fault{edit: func(s *core.Status) { s.Lease = 30 * ms }})
				callers := p.turnOf(2)
				grant := callers[0].holds().grant()
				doubt(p)
				callers[1].waits()
				_ = callers[0].unlock() // lost in one case
				equal(w, "a new grant", callers[1].holds().grant() > grant, true)
			})
		})
	}
}

func TestOnlyCallersWithOneLeaseAndLabelShareAnEntry(t *testing.T) {
	simulate(t, func(w *world) {
		w.process().hold(key)
		p := w.process()
		p.start(key)
		p.start(key, core.Name("other"), core.Wait(time.Hour), core.MaxHold(sec))
		w.wantQueue("k", 1, 1)
		p.start(key, core.TTL(sec))
		p.start(key, core.Holder("other"))
		p.start(key, core.Fair())
		p.start(key, core.Fair())
		w.wantQueue("k", 1, 5)
	})
}

func TestTryNeverJoinsATurn(t *testing.T) {
	simulate(t, func(w *world) {
		p := w.process()
		callers := p.turnOf(2)
		p.start(key, core.Wait(0)).fails(core.ErrBusy)
		equal(w, "the try went to the store", p.newest().Try, true)
		equal(w, "releases", p.count(release), 0)
		callers[0].holds().release()
		callers[1].holds()
	})
}

func TestCallerWhoLeavesDoesNotCostTheLineItsPlace(t *testing.T) {
	simulate(t, func(w *world) {
		p := w.process()
		a, first, second := w.process().hold(key), p.start(key), p.start(key)
		other := w.process().start(key)
		first.cancel()
		first.fails(context.Canceled)
		a.release()
		second.holds()
		other.waits()
	})
}

func TestLossInATurnSparesTheOtherHolds(t *testing.T) {
	simulate(t, func(w *world) {
		callers := w.process().turnOf(3)
		callers[0].holds().release()
		w.store.Lose("k")
		callers[1].lost()
		callers[0].release()
		equal(w, "the token rose", callers[2].holds().token() > callers[1].token(), true)
		w.is(callers[1].unlock(), core.ErrLost)
		callers[2].holds()
		w.wantQueue("k", 1, 0)
	})
}

func TestCallerWhoArrivesDuringAReleaseIsServed(t *testing.T) {
	simulate(t, func(w *world) {
		p := w.process()
		p.once(release, fault{request: 10 * ms})
		a, early := p.hold(key), p.start(key)
		go func() { _ = a.unlock() }()
		w.sleep(ms)
		late := p.start(key)
		early.wait().holds().release()
		late.holds()
	})
}
