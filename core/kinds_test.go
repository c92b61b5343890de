package core_test

import (
	"context"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/pawl-go/pawl/core"
)

func TestFairCallersGoInOrderOfArrivalAcrossProcesses(t *testing.T) {
	simulate(t, func(w *world) {
		processes := []*process{w.process(core.Fair()), w.process(core.Fair())}
		var callers []*attempt
		for _, i := range []int{0, 1, 0, 1, 1, 0, 0, 1} {
			callers = append(callers, processes[i].start(key))
		}
		for _, a := range callers {
			a.holds().release()
		}
	})
}

func TestStoreIsToldWhoNeedsFairness(t *testing.T) {
	simulate(t, func(w *world) {
		p := w.process()
		p.hold(key)
		equal(w, "Fair", p.newest().Fair, false)
		p.start(key, core.Fair())
		equal(w, "Fair", p.newest().Fair, true)
	})
}

func TestReadersHoldTogetherAndDoNotStarveAWriter(t *testing.T) {
	simulate(t, func(w *world) {
		p := w.process()
		first, second := p.hold(key.Shared()), w.process().hold(key.Shared())
		writer, late := p.start(key).waits(), p.start(key.Shared()).waits()
		token := second.token()
		first.release()
		writer.waits()
		second.release()
		equal(w, "the writer's token is greater", writer.holds().token() > token, true)
		late.waits()
		token = writer.token()
		writer.release()
		equal(w, "the reader's token is greater", late.holds().token() > token, true)
	})
}

func TestPermitsAreRenewedAndComeBackFromTheDead(t *testing.T) {
	simulate(t, func(w *world) {
		p, dying := w.process(core.TTL(sec)), w.process(core.TTL(sec))
		a := p.hold(key.Limit(2))
		dying.hold(key.Limit(2))
		equal(w, "kind", w.queue("k").Holders[0].Kind(), "counted")
		third, fourth := p.start(key.Limit(2)), p.start(key.Limit(2))
		w.sleep(10 * sec)
		third.waits()
		dying.cut()
		w.between("takeover", third.wait().holds().at, 10*sec, 11*sec)
		fourth.waits()
		a.holds().release()
		fourth.holds()
	})
}

func TestDifferentKeysNeverBlockEachOther(t *testing.T) {
	simulate(t, func(w *world) {
		p := w.process()
		p.once(acquire, dropped)
		p.start(core.Key("stuck"))
		for _, name := range []string{"k", "K", "k ", "k\x00", "{k}", "\xff", "é", strings.Repeat("k", core.MaxKeyLen)} {
			p.hold(core.Key(name))
			p.start(core.Key(name), core.Wait(0)).fails(core.ErrBusy)
		}
	})
}

func TestSeveralKeysAreTakenInSortedOrder(t *testing.T) {
	simulate(t, func(w *world) {
		blocker := w.process().hold(core.Key("b"))
		a := w.process().start(core.Key("c", "b", "a")).waits()
		w.wantQueue("a", 1, 0)
		w.wantQueue("c", 0, 0)
		blocker.release()
		tokens := core.Tokens(a.holds().held)
		for _, name := range []string{"a", "b", "c"} {
			equal(w, "token", tokens[name], w.queue(name).Holders[0].Token)
		}
	})
}

func TestClaimsInOppositeOrdersDoNotDeadlock(t *testing.T) {
	simulate(t, func(w *world) {
		a, b, c := core.Key("a"), core.Key("b"), core.Key("c")
		var wg sync.WaitGroup
		for range 2 {
			p := w.process(core.Wait(time.Minute))
			p.always(fault{request: ms})
			for _, claim := range []core.Claim{core.Key("a", "b"), core.Key("b", "a"), c.And(a.Shared()), b.Limit(2).And(c)} {
				wg.Go(func() {
					for range 20 {
						if err := p.Do(bg, claim, nothing); err != nil {
							w.Error(err)
						}
					}
				})
			}
		}
		wg.Wait()
	})
}

func TestWaitCoversAllKeysAndFailureReturnsThem(t *testing.T) {
	simulate(t, func(w *world) {
		other := w.process()
		first := other.hold(core.Key("a"))
		other.hold(core.Key("b"))
		a := w.process().start(core.Key("a", "b"), core.Wait(sec))
		w.sleep(600 * ms)
		first.release()
		equal(w, "refusal", a.fails(core.ErrBusy).at, sec)
		w.blames(a.err, "b", false)
		w.wantQueue("a", 0, 0)
	})
}

func TestKeyLostWhileWaitingForTheNextIsTakenAgain(t *testing.T) {
	simulate(t, func(w *world) {
		other := w.process()
		blocker := other.hold(core.Key("b"))
		a := w.process().start(core.Key("a", "b"))
		w.store.Lose("a")
		thief := other.hold(core.Key("a"))
		blocker.release()
		a.waits()
		w.wantQueue("b", 0, 0)
		thief.release()
		a.holds().release()
	})
}

func TestKeyThatLapsesWhileTheNextIsOnItsWayIsTakenAgain(t *testing.T) {
	simulate(t, func(w *world) {
		p := w.process(core.TTL(sec))
		p.once(acquire, fault{}, fault{reply: 500 * ms})
		other := w.process()
		blocker := other.hold(core.Key("a"))
		p.always(dropped, renew)
		a := p.start(core.Key("a", "b"))
		w.sleep(450 * ms)
		blocker.release()
		w.sleep(500 * ms) // "b" is granted now, and trust in "a" ended at 900 ms
		p.heal()
		a.wait().holds()
		equal(w, "acquires", p.count(acquire), 4)
	})
}

func TestLosingOneKeyLosesAll(t *testing.T) {
	simulate(t, func(w *world) {
		a := w.process().hold(core.Key("a", "b"), core.TTL(sec))
		next := w.process().start(core.Key("a"))
		w.store.Lose("b")
		w.blames(context.Cause(a.lost().held), "b", true)
		equal(w, "takeover of the other key, with no unlock", next.waits().wait().holds().at, sec)
	})
}

func TestOutageCostsAnUnlockOfManyKeysOneTimeout(t *testing.T) {
	simulate(t, func(w *world) {
		p := w.process()
		a := p.hold(manyKeys("k", core.MaxKeys))
		equal(w, "tokens", len(core.Tokens(a.held)), core.MaxKeys)
		p.cut()
		a.release()
		equal(w, "time taken", w.now(), core.StoreTimeout)
	})
}
