package core_test

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/pawl-go/pawl/core"
)

func (p *process) breakHold(token int64) bool {
	p.w.Helper()
	found, err := p.Break(bg, "k", token)
	p.w.ok(err)
	return found
}

func TestInspectShowsTheHolderAndThoseWhoWait(t *testing.T) {
	simulate(t, func(w *world) {
		p := w.process(core.Holder("a"), core.TTL(3*sec))
		a := p.hold(key)
		p.start(key)
		p.start(key)
		w.process().start(key.Shared())
		w.sleep(1500 * ms)

		info, err := w.process().Inspect(bg, "k")
		w.ok(err)
		equal(w, "holder", info.Holders[0], core.EntryInfo{
			Holder: "a", Limit: 1, Token: a.token(), Age: 1500 * ms, Lease: 2500 * ms, Queued: 2,
		})
		equal(w, "kinds", info.Holders[0].Kind()+" "+info.Waiters[0].Kind(), "exclusive shared")
		equal(w, "the default label has the pid", strings.HasSuffix(info.Waiters[0].Holder, fmt.Sprint(":", os.Getpid())), true)
	})
}

func TestBreakTellsTheHolderAndLetsNoOneInBesideIt(t *testing.T) {
	for _, unlocks := range []bool{true, false} {
		t.Run(fmt.Sprint("the holder unlocks: ", unlocks), func(t *testing.T) {
			simulate(t, func(w *world) {
				p := w.process()
				a, next := p.hold(key), p.start(key)
				equal(w, "found", w.process().breakHold(a.token()), true)
				a.lost(core.ErrBroken)
				w.sleep(core.DefaultTTL / 2)
				next.waits()
				want := core.DefaultTTL
				if unlocks {
					w.is(a.unlock(), core.ErrLost, core.ErrBroken)
					want = w.now()
				}
				equal(w, "takeover", next.wait().holds().at, want)
			})
		})
	}
}

func TestBreakReachesAHolderWhoMissesTheNotice(t *testing.T) {
	simulate(t, func(w *world) {
		p := w.process(core.TTL(3 * sec))
		a := p.hold(key)
		p.deafen()
		p.breakHold(a.token())
		equal(w, "loss", a.ends(), sec)
		a.lost(core.ErrBroken)
	})
}

func TestBreakOfAnOlderTokenDoesNothing(t *testing.T) {
	simulate(t, func(w *world) {
		p := w.process()
		callers := p.turnOf(2)
		older := callers[0].holds().token()
		callers[0].release()
		w.sleep(core.TurnTime)
		equal(w, "token shown", w.queue("k").Holders[0].Token, callers[1].holds().token())
		equal(w, "an earlier hold of the turn is found", p.breakHold(older), false)
		equal(w, "an earlier grant is found", p.breakHold(older-core.TurnSize), false)
		callers[1].holds()
	})
}

func TestListGoesByPrefixAndStopsWhenAsked(t *testing.T) {
	simulate(t, func(w *world) {
		p := w.process()
		p.hold(core.Key("a/1", "a/2", "b/1"))
		var keys []string
		for info, err := range p.List(bg, "a/") {
			w.ok(err)
			keys = append(keys, info.Key)
		}
		slices.Sort(keys)
		equal(w, "keys", strings.Join(keys, " "), "a/1 a/2")
		for _, err := range p.List(bg, "") {
			w.ok(err)
			break // an iterator that went on would panic
		}
	})
}

func TestOperatorsCallsReportBadInputAndOutages(t *testing.T) {
	simulate(t, func(w *world) {
		l := w.process().Locker
		_, err := l.Inspect(bg, "")
		w.invalid(err, "1 to 255")
		_, err = l.Break(bg, "k", 0)
		w.invalid(err, "at least 1")

		w.store.SetDown(true)
		_, err = l.Inspect(bg, "k")
		w.is(err, core.ErrUnavailable)
		_, err = l.Break(bg, "k", 1)
		w.is(err, core.ErrUnavailable)
		var listed []error
		for _, err := range l.List(bg, "") {
			listed = append(listed, err)
		}
		equal(w, "results", len(listed), 1)
		w.is(listed[0], core.ErrUnavailable)
	})
}
