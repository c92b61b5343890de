package storetest

import (
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/pawl-go/pawl/core"
)

var inspectCases = []testCase{
	brokenEntryIsNotRenewedAndLastsItsLease,
	inspectDescribesHolderAndWaiters,
	ageCountsFromTheGrant,
	labelsAreKeptByteForByte,
	breakNeedsTheCurrentToken,
	listFindsEachKeyWithThePrefixOnce,
	listTakesItsPrefixLiterally,
}

func (c *client) breakToken(key string, token int64) bool {
	c.s.t.Helper()
	found, err := c.Store.Break(c.s.ctx, key, token)
	c.s.must("Break", err)
	return found
}

// wantListed compares all but the times.
func (s *scene) wantListed(what string, infos []core.EntryInfo, entries []*entry) {
	s.t.Helper()
	equal(s, "the number of "+what, len(infos), len(entries))
	for i, e := range entries {
		got := infos[i]
		if got.Age < 0 || got.Lease < 0 {
			s.failf("%s: negative time in %+v", what, got)
		}
		got.Age, got.Lease = 0, 0
		equal(s, what, got, core.EntryInfo{Holder: e.Holder, Limit: e.Limit, Token: e.token(), Queued: e.Queued})
	}
}

// awaitList waits until List gives just the wanted keys.
func (c *client) awaitList(prefix string, want ...string) {
	c.s.t.Helper()
	want = slices.Sorted(slices.Values(want))
	c.s.eventually(func() string {
		var got []string
		for info, err := range c.Store.List(c.s.ctx, prefix) {
			c.s.must("List", err)
			if slices.Contains(got, info.Key) || info.Holding+info.Waiting == 0 || len(info.Holders) != info.Holding {
				c.s.failf("List repeats or misdescribes a key: %+v", info)
			}
			got = append(got, info.Key)
		}
		slices.Sort(got)
		return unless(slices.Equal(got, want), "List(%q): got %q, want %q", prefix, got, want)
	})
}

func inspectDescribesHolderAndWaiters(s *scene) {
	a, b, operator := s.client(), s.client(), s.client()
	s.wantListed("holders of a free key", operator.awaitQueue(s.key, 0, 0).Holders, nil)
	holder := a.hold(s.key, 1)
	var waiters []*entry
	if !s.NoQueue {
		waiters = []*entry{b.wait(s.key, core.Unlimited), a.wait(s.key, 1), b.wait(s.key, 7)}
		waiters[1].Queued = 2
		waiters[1].renew()
	}

	// Queued follows each renewal, and Place never falls.
	for _, step := range []struct{ place, queued, shown int }{{0, 0, 0}, {5, 3, 5}, {2, 1, 5}, {core.TurnSize - 1, 0, core.TurnSize - 1}} {
		holder.Place, holder.Queued = step.place, step.queued
		holder.renew().Place = step.shown
		var info core.KeyInfo
		s.eventually(func() string {
			info = operator.awaitQueue(s.key, 1, len(waiters))
			got := info.Holders[0]
			return unless(got.Token == holder.token() && got.Queued == step.queued, "after %+v, Inspect gives %+v", step, got)
		})
		s.wantListed("holders", info.Holders, []*entry{holder})
		s.wantListed("waiters", info.Waiters, waiters)
		// A backend may count in whole seconds.
		left, most := info.Holders[0].Lease, max(holder.status.Lease, holder.TTL)+time.Second
		if least := time.Until(holder.trustEnd()) - time.Second; left < least || left > most {
			s.failf("the lease left is %v, and should be from %v to %v", left, least, most)
		}
	}
}

func ageCountsFromTheGrant(s *scene) {
	const pause, slack = 400 * time.Millisecond, 100 * time.Millisecond
	wantAge := func(info core.EntryInfo, least time.Duration, since time.Time) {
		s.t.Helper()
		if most := time.Since(since); info.Age < least-slack || info.Age > most+slack {
			s.failf("the age of %s is %v, and should be from %v to %v", info.Holder, info.Age, least, most)
		}
	}
	a, began := s.client(), time.Now()
	holder, waiter := a.hold(s.key, 1), a.wait(s.key, 1)
	time.Sleep(pause)
	holder.renew()
	waiter.renew()
	info := a.awaitQueue(s.key, 1, 1)
	for _, e := range slices.Concat(info.Holders, info.Waiters) {
		wantAge(e, pause, began)
	}

	began = time.Now()
	holder.release()
	waiter.awaitGrant()
	wantAge(a.awaitQueue(s.key, 1, 0).Holders[0], 0, began)
}

func labelsAreKeptByteForByte(s *scene) {
	a := s.client()
	for _, label := range []string{"", strings.Join(awkwardNames, "|"), strings.Repeat("\xff", core.MaxKeyLen)} {
		e := a.entry(s.key, 1)
		e.Holder = label
		e.acquire().awaitGrant().renew()
		s.wantListed("holders", a.awaitQueue(s.key, 1, 0).Holders, []*entry{e})
		e.release()
	}
}

func breakNeedsTheCurrentToken(s *scene) {
	a, operator := s.client(), s.client()
	equal(s, "Break of a free key", operator.breakToken(s.key, core.TurnSize), false)
	old := a.hold(s.key, 1)
	old.release()
	holder, waiter := a.hold(s.key, 1), operator.wait(s.key, 1)
	holder.Place = 5
	token := holder.renew().token()
	for _, wrong := range []int64{1, old.token(), token - 1, token + core.TurnSize} {
		equal(s, "Break with another token", operator.breakToken(s.key, wrong), false)
	}
	equal(s, "Break of another key", operator.breakToken(s.key+"/b", token), false)
	holder.renew()

	// The holder may be further into its turn than the store has heard.
	equal(s, "Break with a later place", operator.breakToken(s.key, token+2), true)
	holder.awaitEnd(core.ErrBroken)
	equal(s, "a repeated Break", operator.breakToken(s.key, token), true)
	s.wantErr("Renew of a broken entry", holder.tryRenew(), core.ErrBroken)
	s.eventually(func() string {
		return unless(operator.awaitQueue(s.key, 1, 1).Holders[0].Broken, "Inspect does not show the break")
	})
	waiter.renew().wantWaiting()

	holder.release()
	waiter.awaitGrant().wantAfter(holder)
	equal(s, "Break after the release", operator.breakToken(s.key, token), false)
	waiter.renew()
}

func brokenEntryIsNotRenewedAndLastsItsLease(s *scene) {
	a, operator := s.mortal(), s.client()
	holder, waiter := a.hold(s.key, 1), operator.wait(s.key, 1)
	equal(s, "Break", operator.breakToken(s.key, holder.token()), true)
	holder.awaitEnd(core.ErrBroken)
	s.wantErr("Renew of a broken entry", holder.tryRenew(), core.ErrBroken)
	a.cut()
	holder.finished = true
	waiter.awaitGrant()
	if !holder.lapsed() {
		s.failf("a break passed the key on within the holder's lease")
	}
}

func listFindsEachKeyWithThePrefixOnce(s *scene) {
	a, operator := s.client(), s.client()
	var keys []string
	for i := range 70 {
		keys = append(keys, a.hold(s.prefix+"in/"+strconv.Itoa(i), 1).Key)
	}
	a.hold(s.prefix+"in/freed", 1).release()
	a.hold(s.prefix+"out", 1)
	a.wait(keys[0], 1)
	operator.awaitList(s.prefix+"in/", keys...)
	operator.awaitList(s.prefix+"in/6", append([]string{keys[6]}, keys[60:]...)...)
	operator.awaitList(s.prefix + "none")

	// The empty prefix matches all, and a caller may stop early.
	for info, err := range operator.Store.List(s.ctx, "") {
		s.must("List", err)
		if info.Key == keys[0] {
			return
		}
	}
	s.failf("List with no prefix left out %q", keys[0])
}

func listTakesItsPrefixLiterally(s *scene) {
	a := s.client()
	keys := s.awkwardKeys()
	for _, key := range keys {
		a.hold(key, 1)
	}
	for _, name := range []string{"", "a", "a/", "a*", "a?", "[", `a\`, "a%", "a\x00", "{a", "\xf0", "\xff"} {
		prefix := s.prefix + name
		a.awaitList(prefix, slices.DeleteFunc(slices.Clone(keys), func(key string) bool { return !strings.HasPrefix(key, prefix) })...)
	}
}
