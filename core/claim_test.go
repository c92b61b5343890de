package core_test

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/pawl-go/pawl/core"
)

func manyKeys(prefix string, n int) core.Claim {
	names := make([]string, n)
	for i := range names {
		names[i] = fmt.Sprint(prefix, i)
	}
	return core.Key(names...)
}

func (w *world) invalid(err error, message string) {
	w.Helper()
	if w.is(err, core.ErrInvalid); !strings.Contains(err.Error(), message) {
		w.Errorf("%q does not say %q", err, message)
	}
}

func TestBadClaimIsRefusedAtOnceWithTheLimit(t *testing.T) {
	simulate(t, func(w *world) {
		p := w.process()
		for _, bad := range []struct {
			claim   core.Claim
			message string
		}{
			{core.Claim{}, "at least 1"},
			{core.Key(), "at least 1"},
			{core.Key("a", ""), "has 0 bytes, and must have 1 to 255"},
			{core.Key(strings.Repeat("é", 128)), "has 256 bytes, and must have 1 to 255"},
			{key.Limit(0), "limit is 0, and must be at least 1"},
			{key.Limit(-1), "limit is -1, and must be at least 1"},
			{manyKeys("a", 1001), "1001 keys, and the limit is 1000"},
			{manyKeys("a", 600).And(manyKeys("b", 600)), "1200 keys, and the limit is 1000"},
		} {
			c := bad.claim
			for _, c := range []core.Claim{c, c.Shared(), c.Limit(2), c.And(key), key.And(c), c.And(core.None()), core.None().And(c)} {
				w.invalid(c.Err(), bad.message)
				w.invalid(p.Do(bg, c, func(context.Context) error { return errWork }), bad.message)
				equal(w, "keys", len(c.Keys()), 0)
			}
		}
		equal(w, "calls", p.total(), 0)
	})
}

func TestHugeKeyDoesNotMakeAHugeMessage(t *testing.T) {
	if n := len(core.Key(strings.Repeat("k", 1<<20)).Err().Error()); n > 400 {
		t.Errorf("the message has %d bytes", n)
	}
}

func TestBadOptionIsRefusedAtOnceWithTheLimit(t *testing.T) {
	simulate(t, func(w *world) {
		p := w.process()
		for message, opt := range map[string]core.Option{
			"TTL is 49ms, and must be from 50ms to 24h":    core.TTL(49 * ms),
			"TTL is 25h0m0s, and must be from 50ms to 24h": core.TTL(25 * time.Hour),
			"Wait is -1s, and must be at least 0":          core.Wait(-sec),
			"MaxHold is 0s, and must be more than 0":       core.MaxHold(0),
			"has 256 bytes, and the limit is 255":          core.Holder(strings.Repeat("h", 256)),
			"Observer is nil":                              core.Observe(nil),
		} {
			w.invalid(p.Do(bg, key, nothing, opt), message)
			w.invalid(core.New(p.link, opt).Do(bg, key, nothing), message)
		}
		equal(w, "calls", p.total(), 0)
	})
}

func TestValuesAtTheLimitsAreAccepted(t *testing.T) {
	simulate(t, func(w *world) {
		p := w.process()
		for _, opt := range []core.Option{
			core.TTL(50 * ms), core.TTL(24 * time.Hour), core.Wait(core.Forever - 1), core.MaxHold(core.Forever - 1),
			core.Holder(""), core.Holder(strings.Repeat("h", 255)),
		} {
			a := p.hold(key.Limit(math.MaxInt), opt)
			w.sleep(sec)
			a.holds().release()
		}
	})
}

func TestCallsOptionsOverrideTheDefaultsForThatCallOnly(t *testing.T) {
	simulate(t, func(w *world) {
		p := w.process(core.TTL(sec))
		w.ok(p.Do(bg, key, nothing, core.TTL(time.Minute)))
		equal(w, "TTL", p.newest().TTL, time.Minute)
		w.ok(p.Do(bg, key, nothing))
		equal(w, "TTL", p.newest().TTL, sec)
	})
}

func TestClaimIsAnImmutableSetOfKeys(t *testing.T) {
	c := core.Key("b", "a", "b")
	if c.Shared().Exclusive() || c.Limit(2).Exclusive() || !c.Limit(1).Exclusive() || !c.Exclusive() {
		t.Error("Exclusive is wrong, or the claim was changed")
	}
	c.Keys()[0] = "z"
	for _, same := range []core.Claim{c, c.And(c), c.And(core.None()), core.None().And(c), core.Key("b").And(core.Key("a"))} {
		if !slices.Equal(same.Keys(), []string{"a", "b"}) {
			t.Errorf("Keys = %q", same.Keys())
		}
	}
}

func TestKeyClaimedTwiceGetsTheStricterKind(t *testing.T) {
	simulate(t, func(w *world) {
		p := w.process()
		for limit, claim := range map[int]core.Claim{
			1: key.Shared().And(key),
			2: key.Limit(2).And(key.Limit(3)),
			3: key.Shared().And(key.Limit(3)),
		} {
			w.ok(p.Do(bg, claim, nothing))
			equal(w, "limit", p.newest().Limit, limit)
		}
	})
}
