package core_test

import (
	"context"
	"testing"

	"github.com/pawl-go/pawl/core"
	"github.com/pawl-go/pawl/core/memstore"
)

func TestRecursionSkipsTheStoreAndKeepsTheToken(t *testing.T) {
	simulate(t, func(w *world) {
		p := w.process()
		outer := p.hold(key)
		middle := p.startIn(outer.held, key, core.Wait(0)).holds()
		inner := p.startIn(core.Detach(middle.held), key).holds()
		equal(w, "token", inner.token(), outer.token())
		inner.release()
		middle.holds().release()
		outer.holds()
		equal(w, "calls", p.total(), 1)
	})
}

func TestReentrancyGoesByContextAndStore(t *testing.T) {
	simulate(t, func(w *world) {
		p := w.process()
		a := p.hold(key)
		p.start(key, core.Wait(0)).fails(core.ErrBusy)
		w.ok(core.New(p.link).Do(a.held, key, nothing, core.Wait(0)))

		elsewhere := core.New(memstore.New())
		w.ok(elsewhere.Do(bg, key, func(context.Context) error {
			w.is(elsewhere.Do(a.held, key, nothing, core.Wait(0)), core.ErrBusy)
			return nil
		}))
	})
}

func TestSiblingsGoOneAtATimeInOrder(t *testing.T) {
	for name, claim := range map[string]core.Claim{"exclusive": key, "counted": key.Limit(3)} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(w *world) {
				p := w.process()
				ctx := p.hold(claim).held
				first, second, third := p.startIn(ctx, claim), p.startIn(ctx, claim), p.startIn(ctx, claim)
				second.waits()
				p.startIn(first.holds().held, claim).holds().release() // recursion passes those who wait
				first.release()
				third.waits()
				second.holds().release()
				third.holds()
			})
		})
	}
}

func TestSiblingReadersGoTogetherWithoutStarvingAWriter(t *testing.T) {
	simulate(t, func(w *world) {
		p := w.process()
		ctx := p.hold(key).held
		first, second := p.startIn(ctx, key.Shared()).holds(), p.startIn(ctx, key.Shared()).holds()
		writer, late := p.startIn(ctx, key).waits(), p.startIn(ctx, key.Shared()).waits()
		first.release()
		writer.waits()
		second.release()
		late.waits()
		writer.holds().release()
		late.holds()
	})
}

func TestSiblingWhoGivesUpLetsThoseBehindItIn(t *testing.T) {
	simulate(t, func(w *world) {
		p := w.process()
		ctx := p.hold(key).held
		p.startIn(ctx, key.Shared()).holds()
		p.startIn(ctx, key, core.Wait(0)).fails(core.ErrBusy)
		impatient, cancelled := p.startIn(ctx, key, core.Wait(sec)), p.startIn(ctx, key)
		reader := p.startIn(ctx, key.Shared())
		equal(w, "refusal", impatient.fails(core.ErrBusy).at, sec)
		reader.waits()
		cancelled.cancel()
		cancelled.fails(context.Canceled)
		reader.holds()
	})
}

func TestStricterKindIsAnUpgrade(t *testing.T) {
	simulate(t, func(w *world) {
		p := w.process()
		kinds := []core.Claim{key, key.Limit(2), key.Limit(3), key.Shared()} // strictest first
		for i, held := range kinds {
			outer := p.hold(held)
			for j, asked := range kinds {
				if err := p.Do(outer.held, asked.And(core.Key("a")), nothing); j < i {
					w.is(err, core.ErrUpgrade)
					w.blames(err, "k", false)
				} else {
					w.ok(err)
				}
			}
			outer.release()
		}
	})
}

func TestClaimMayMixHeldKeysAndNewOnes(t *testing.T) {
	simulate(t, func(w *world) {
		p := w.process()
		outer := p.hold(key)
		inner := p.startIn(outer.held, core.Key("a", "k")).holds()
		equal(w, "token", inner.token(), outer.token())
		w.wantQueue("a", 1, 0)
		w.store.Lose("a")
		w.is(inner.lost().unlock(), core.ErrLost)
		outer.holds()
		w.wantQueue("k", 1, 0)
	})
}

func TestUnlockEndsNestedHoldsBeforeTheKeyPasses(t *testing.T) {
	simulate(t, func(w *world) {
		p := w.process()
		outer := p.hold(key)
		middle := p.startIn(context.WithoutCancel(outer.held), key).holds()
		inner := p.startIn(context.WithoutCancel(middle.held), key).holds()
		sibling := p.startIn(outer.held, key)
		var atRelease error
		p.once(release, fault{edit: func(*core.Status) { atRelease = context.Cause(inner.held) }})

		outer.release()
		w.is(atRelease, core.ErrLost)
		w.is(middle.unlock(), core.ErrLost)
		sibling.fails(context.Canceled)
	})
}

func TestSiblingWhoOutlivesTheHoldGoesToTheStore(t *testing.T) {
	simulate(t, func(w *world) {
		p := w.process()
		outer := p.hold(key)
		token, ctx := outer.token(), context.WithoutCancel(outer.held)
		p.startIn(ctx, key).holds()
		sibling, other := p.startIn(ctx, key), w.process().start(key)
		outer.release()
		sibling.waits()
		other.holds().release()
		equal(w, "the token rose", sibling.holds().token() > token, true)
	})
}

func TestReleasedHoldInAContextIsIgnored(t *testing.T) {
	simulate(t, func(w *world) {
		p := w.process()
		a := p.hold(key)
		w.store.Lose("k")
		w.is(a.unlock(), core.ErrLost)

		again := p.startIn(context.WithoutCancel(a.held), key).holds()
		w.wantQueue("k", 1, 0)
		equal(w, "the token rose", again.token() > a.token(), true)
		w.ok(core.Lost(again.held))
		w.ok(core.Detach(again.held).Err())
	})
}

func TestLostHoldInAContextIsErrLost(t *testing.T) {
	simulate(t, func(w *world) {
		p := w.process()
		outer := p.hold(key)
		inner, sibling := p.startIn(context.WithoutCancel(outer.held), key).holds(), p.startIn(outer.held, key)
		w.store.Lose("k")
		inner.lost()
		w.blames(sibling.fails(core.ErrLost).err, "k", false)
		p.startIn(outer.held, key).fails(core.ErrLost)
		p.startIn(context.WithoutCancel(outer.held), key).fails(core.ErrLost)
	})
}

func TestNestedMaxHoldEndsOnlyTheNestedHold(t *testing.T) {
	simulate(t, func(w *world) {
		p := w.process()
		outer := p.hold(key)
		inner, sibling := p.startIn(outer.held, key, core.MaxHold(sec)), p.startIn(outer.held, key)
		equal(w, "loss", inner.ends(), sec)
		sibling.waits()
		w.is(inner.unlock(), core.ErrLost, core.ErrMaxHold)
		sibling.holds()
		outer.holds()
	})
}
