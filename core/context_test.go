package core_test

import (
	"context"
	"fmt"
	"maps"
	"testing"

	"github.com/pawl-go/pawl/core"
)

type valueKey struct{}

func (w *world) wantTokens(ctx context.Context, want map[string]int64) {
	w.Helper()
	if got := core.Tokens(ctx); !maps.Equal(got, want) {
		w.Fatalf("Tokens = %v, want %v", got, want)
	}
	for key, token := range want {
		got, _ := core.Token(ctx, key)
		equal(w, "Token", got, token)
	}
}

func TestTokenAnswersAfterALossButNotAfterACleanUnlock(t *testing.T) {
	simulate(t, func(w *world) {
		p := w.process()
		a := p.hold(key)
		a.release()
		_, ok := core.Token(a.held, "k")
		equal(w, "a token after unlock", ok, false)
		w.wantTokens(a.held, nil)

		b := p.hold(key)
		want := map[string]int64{"k": b.token()}
		w.store.Lose("k")
		w.wantTokens(b.held, want)
		w.is(b.unlock(), core.ErrLost)
		w.wantTokens(b.held, want)
	})
}

func TestTokensAreThoseThatCanFence(t *testing.T) {
	simulate(t, func(w *world) {
		p := w.process()
		outer := p.hold(key.And(core.Key("read").Shared()).And(core.Key("pool").Limit(2)))
		inner := p.startIn(outer.held, core.Key("inner")).holds()
		token := w.queue("inner").Holders[0].Token
		w.wantTokens(inner.held, map[string]int64{"k": outer.token(), "inner": token})
		w.wantTokens(p.startIn(inner.held, key.Shared()).holds().held, map[string]int64{"inner": token})

		delete(core.Tokens(outer.held), "k")
		w.wantTokens(outer.held, map[string]int64{"k": outer.token()})
	})
}

func TestReceivedTokensAddUpAndYieldToHolds(t *testing.T) {
	simulate(t, func(w *world) {
		sent := map[string]int64{"a": 1, "k": 2, "zero": 0, "negative": -1}
		first := core.WithTokens(bg, sent)
		sent["a"] = 99
		second := core.WithTokens(first, map[string]int64{"k": 3, "b": 4})
		w.wantTokens(first, map[string]int64{"a": 1, "k": 2})
		w.wantTokens(second, map[string]int64{"a": 1, "k": 3, "b": 4})

		a := w.process().startIn(second, key).holds()
		w.wantTokens(a.held, map[string]int64{"a": 1, "k": w.queue("k").Holders[0].Token, "b": 4})
	})
}

func TestReceivedTokenGivesNoReentrancy(t *testing.T) {
	simulate(t, func(w *world) {
		p := w.process()
		ctx := core.WithTokens(bg, core.Tokens(p.hold(key).held))
		p.startIn(ctx, key, core.Wait(0)).fails(core.ErrBusy)
	})
}

func TestLeaseIsThatOfTheOutermostHold(t *testing.T) {
	simulate(t, func(w *world) {
		p, received := w.process(), core.WithTokens(bg, map[string]int64{"theirs": 1})
		outer := p.startIn(received, key, core.TTL(sec)).holds()
		inner := p.startIn(outer.held, core.Key("k", "new"), core.TTL(2*sec)).holds()
		for name, want := range map[string]string{"k": "1s true", "new": "2s true", "theirs": "0s false"} {
			equal(w, name, fmt.Sprint(core.Lease(inner.held, name)), want)
		}
	})
}

func TestDetachOutlivesTheParentAndStillShowsALoss(t *testing.T) {
	simulate(t, func(w *world) {
		a := w.process().startIn(context.WithValue(w.timeout(sec), valueKey{}, "v"), key).holds()
		w.sleep(sec)
		w.is(context.Cause(a.held), context.DeadlineExceeded)

		detached := core.Detach(a.held)
		child, cancel := context.WithCancel(detached)
		defer cancel()
		w.ok(context.Cause(detached))
		w.ok(core.Lost(a.held))
		_, bounded := detached.Deadline()
		equal(w, "a deadline", bounded, false)
		equal[any](w, "value", detached.Value(valueKey{}), "v")
		w.wantTokens(detached, map[string]int64{"k": a.token()})

		w.store.Lose("k")
		w.is(context.Cause(child), core.ErrLost)
		w.is(context.Cause(detached), core.ErrLost)
		w.is(core.Lost(a.held), core.ErrLost)
	})
}

func TestDetachEndsWithAnyOfItsHolds(t *testing.T) {
	for _, name := range []string{"outer", "inner"} {
		for _, early := range []bool{true, false} {
			t.Run(fmt.Sprint(name, " lost, detached before: ", early), func(t *testing.T) {
				simulate(t, func(w *world) {
					p := w.process()
					inner := p.startIn(p.hold(core.Key("outer")).held, core.Key("inner")).holds()
					if early {
						w.ok(core.Detach(inner.held).Err())
					}
					w.store.Lose(name)
					w.blames(context.Cause(core.Detach(inner.held)), name, true)
					w.blames(core.Lost(inner.held), name, true)
				})
			})
		}
	}
}

func TestDetachEndsAtUnlock(t *testing.T) {
	simulate(t, func(w *world) {
		a := w.process().hold(key)
		detached := core.Detach(a.held)
		a.release()
		w.is(context.Cause(detached), context.Canceled)
		w.ok(core.Lost(a.held))
	})
}

func TestContextWithNoHoldHasNothingToLose(t *testing.T) {
	simulate(t, func(w *world) {
		ctx := w.timeout(0)
		w.ok(core.Detach(ctx).Err())
		w.ok(core.Lost(ctx))
		w.wantTokens(ctx, nil)
	})
}

// stringKeyed is like a web framework's context, which has only string keys.
type stringKeyed struct {
	context.Context
	values map[string]any
}

func (c stringKeyed) Value(key any) any {
	name, _ := key.(string)
	return c.values[name]
}

func TestContextKeyCarriesAHoldIntoAnotherContext(t *testing.T) {
	simulate(t, func(w *world) {
		p := w.process()
		a := p.hold(key)
		ctx := stringKeyed{bg, map[string]any{core.ContextKey: a.held.Value(core.ContextKey)}}
		nested := p.startIn(ctx, key).holds()
		equal(w, "token", nested.token(), a.token())
		w.store.Lose("k")
		nested.lost()
	})
}

func TestHeldContextPrintsItsKeysAlone(t *testing.T) {
	simulate(t, func(w *world) {
		equal(w, "text", fmt.Sprint(w.process().hold(key).held), `pawl.Hold(["k"])`)
	})
}

func TestHeldIsTheClaimOfTheInnermostHold(t *testing.T) {
	simulate(t, func(w *world) {
		held := func(ctx context.Context) string { return fmt.Sprint(core.Held(ctx).Keys()) }
		w.is(core.Held(context.Background()).Err(), core.ErrInvalid)
		p := w.process()
		outer := p.hold(key)
		inner := p.startIn(outer.held, core.Key("b", "a")).holds()
		equal(w, "the claim", held(inner.held), "[a b]")
		inner.release()
		equal(w, "the claim after unlock", held(inner.held), "[k]")
		outer.release()
	})
}
