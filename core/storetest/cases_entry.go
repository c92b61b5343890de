package storetest

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/pawl-go/pawl/core"
)

var entryCases = []testCase{
	expiredEntryIsNeverRecreated,
	failedAcquireLeavesNothing,
	failedReleaseStillEndsTheEntry,
	renewalRestartsTheLease,
	closeTellsEntriesAndFreesNothing,
	releasePassesTheKeyOn,
	grantsRiseWhenAKeyIsUsedAgain,
	repeatedAcquireFindsItsEntry,
	repeatedReleaseLeavesTheSuccessor,
	renewNeverAddsAnEntry,
	renewalsMayOverlapTheRelease,
	tryHoldsAtOnceOrLeavesNothing,
	clientsWithOneIDAreToldApart,
	differentKeysNeverBlockEachOther,
	callsEndWithTheirContext,
}

func releasePassesTheKeyOn(s *scene) {
	a, b := s.client(), s.client()
	holder := a.hold(s.key, 1)
	for _, c := range []*client{b, b, a} {
		next := c.wait(s.key, 1)
		holder.renew()
		next.renew().wantWaiting()
		holder.release()
		next.awaitGrant().wantAfter(holder)
		holder = next
	}
}

func grantsRiseWhenAKeyIsUsedAgain(s *scene) {
	clients := []*client{s.client(), s.client()}
	earlier := clients[0].hold(s.key, 1)
	for i := range 10 {
		earlier.release()
		e := clients[i%2].hold(s.key, 1)
		e.wantAfter(earlier)
		earlier = e
	}
	earlier.release()
	s.client().hold(s.key, 1).wantAfter(earlier)
}

func repeatedAcquireFindsItsEntry(s *scene) {
	a, b := s.client(), s.client()
	holder := a.hold(s.key, 1)
	waiter := b.wait(s.key, 1)
	waiter.acquire().wantWaiting()
	// The repeat is of the call as it was first sent.
	first := holder.Entry
	first.Grant = 0
	status, err := a.Store.Acquire(s.ctx, first, holder.notify)
	s.must("the repeated Acquire", err)
	equal(s, "the grant on a repeat", status.Grant, holder.Grant)
	a.awaitQueue(s.key, 1, 1)

	holder.release()
	waiter.awaitGrant().acquire().release()
	a.awaitQueue(s.key, 0, 0)
}

func repeatedReleaseLeavesTheSuccessor(s *scene) {
	a, b := s.client(), s.client()
	for _, c := range []*client{a, b} {
		old := a.hold(s.key, 1)
		old.release()
		successor := c.hold(s.key, 1)
		old.releaseGone()
		a.entry(s.key, 1).releaseGone()
		successor.renew()
		b.wantTaken(s.key)
		successor.release()
	}
}

func renewNeverAddsAnEntry(s *scene) {
	a := s.client()
	s.wantErr("Renew of an unknown entry", a.entry(s.key, 1).tryRenew(), core.ErrLost)
	holder, waiter := a.hold(s.key, 1), a.wait(s.key, 1)
	waiter.release()
	holder.release()
	s.wantErr("Renew of a released waiter", waiter.tryRenew(), core.ErrLost)
	s.wantErr("Renew of a released holder", holder.tryRenew(), core.ErrLost)
	a.awaitQueue(s.key, 0, 0)
}

func renewalsMayOverlapTheRelease(s *scene) {
	a := s.client()
	for range 10 {
		e := a.hold(s.key, 1)
		var renewals sync.WaitGroup
		for range 4 {
			renewals.Go(func() { _, _ = a.Store.Renew(s.ctx, e.Entry) }) // either answer is right
		}
		err := a.Store.Release(s.ctx, e.Entry)
		renewals.Wait()
		s.must("Release", err)
		e.finished = true
		a.awaitQueue(s.key, 0, 0)
	}
}

func renewalRestartsTheLease(s *scene) {
	a, b := s.mortal(), s.client()
	holder := a.hold(s.key, 1)
	for end := time.Now().Add(holder.status.Lease * 3 / 2); time.Now().Before(end); {
		time.Sleep(holder.status.Lease / 5)
		b.wantTaken(s.key)
		holder.renew()
	}
}

func expiredEntryIsNeverRecreated(s *scene) {
	a, b := s.mortal(), s.client()
	alone, old := a.hold(s.prefix+"alone", 1), a.hold(s.key, 1)
	successor := b.wait(s.key, 1)
	a.cut()
	alone.finished, old.finished = true, true
	successor.awaitGrant().wantAfter(old)
	if !old.lapsed() {
		s.failf("the key passed on %v into a lease of %v", time.Since(old.sent), old.status.Lease)
	}
	b.awaitQueue(alone.Key, 0, 0)

	a.heal()
	for _, e := range []*entry{alone, old} {
		s.eventually(func() string {
			err := e.tryRenew()
			if err == nil {
				s.failf("%s was renewed after it had expired", e.Holder)
			}
			return unless(errors.Is(err, core.ErrLost), "Renew of an expired entry: got %v, want ErrLost", err)
		})
		e.releaseGone()
	}
	successor.renew()
	b.wantTaken(s.key)
	b.hold(alone.Key, 1).wantAfter(alone)
}

// The request is held up in the network, and may land after the Release.
func failedAcquireLeavesNothing(s *scene) {
	a, b := s.mortal(), s.client()
	a.hold(s.key, 1).release() // so that a connection is open
	e := a.entry(s.key, 1)
	a.cut()
	_, err := a.Store.Acquire(s.briefly(), e.Entry, e.notify)
	if err == nil {
		s.failf("Acquire succeeded with the client cut off")
	}
	_ = a.Store.Release(s.briefly(), e.Entry) // the outcome must not matter
	a.heal()
	time.Sleep(s.short / 4)
	b.join(s.key, 1).awaitGrant()
}

// The cut is short, so a session survives it.
func failedReleaseStillEndsTheEntry(s *scene) {
	a, b := s.mortal(), s.client()
	holder, waiter := a.hold(s.key, 1), b.wait(s.key, 1)
	a.cut()
	if err := a.Store.Release(s.briefly(), holder.Entry); errors.Is(err, core.ErrLost) {
		s.failf("Release gave %v without reaching the backend", err)
	}
	holder.finished = true
	a.heal()
	waiter.awaitGrant()
}

// briefly returns a context for a call that is not expected to succeed.
func (s *scene) briefly() context.Context {
	ctx, cancel := context.WithTimeout(s.ctx, 100*time.Millisecond)
	s.atEnd(cancel)
	return ctx
}

func tryHoldsAtOnceOrLeavesNothing(s *scene) {
	a, b := s.client(), s.client()
	holder := a.try(s.key, 1).wantHolding()
	holder.acquire().renew()
	refused := b.try(s.key, 1).wantWaiting()
	refused.acquire().wantWaiting()
	a.wantTaken(s.key)
	b.awaitQueue(s.key, 1, 0)

	holder.release()
	b.awaitQueue(s.key, 0, 0)
	s.wantErr("Renew of a refused try", refused.tryRenew(), core.ErrLost)
	refused.wantWaiting()
}

func clientsWithOneIDAreToldApart(s *scene) {
	a, b := s.client(), s.client()
	holder, twin := a.hold(s.key, 1), b.entry(s.key, 1)
	twin.ID, twin.Holder = holder.ID, holder.Holder
	twin.acquire().wantWaiting().release()
	holder.renew()
	b.wantTaken(s.key)
}

// awkwardNames are names that some encoding, pattern or path would confuse.
var awkwardNames = []string{
	"a", "A", "a/", "a/b", "a//b", "a%2Fb", "a%2fb", "a:b", "a ", "a\x00", "a\x00b", "a\n", "a/.", "a/..", ".", "..", "/",
	"{a}", "{a}b", "{}", "}", "a*", "a?", "[a]", `a\`, `"'`, "%s", "7", "07", "é", "e\u0301", "🔒", "\xff", "\xfe",
}

func (s *scene) awkwardKeys() []string {
	var keys []string
	for _, name := range awkwardNames {
		keys = append(keys, s.prefix+name)
	}
	longest := s.prefix + strings.Repeat("\xff", core.MaxKeyLen-len(s.prefix)-1)
	return append(keys, longest, longest+"a", longest+"b")
}

func differentKeysNeverBlockEachOther(s *scene) {
	a, b := s.client(), s.client()
	// Only this case uses names with no prefix, and each waits for any earlier run.
	var holders []*entry
	for _, key := range []string{".", "..", "/", "}", "{}", "\x00"} {
		holders = append(holders, a.join(key, 1).awaitGrant())
	}
	for _, key := range append(s.awkwardKeys(), "}"+s.prefix, "/"+s.prefix) {
		holders = append(holders, a.hold(key, 1))
	}
	for _, e := range holders {
		b.wantTaken(e.Key)
		e.renew().release()
	}
}

// calls makes each call but Release, about a holder and a new entry.
func (s *scene) calls(ctx context.Context, holder *entry) map[string]func() error {
	store, fresh := holder.Store, holder.entry(s.prefix+"other", 1)
	s.atEnd(fresh.discard)
	return map[string]func() error{
		"Acquire": func() error { _, err := store.Acquire(ctx, fresh.Entry, fresh.notify); return err },
		"Renew":   func() error { _, err := store.Renew(ctx, holder.Entry); return err },
		"Raise":   func() error { _, err := store.Raise(ctx, core.Mark{Name: s.key, ID: newID()}); return err },
		"Inspect": func() error { _, err := store.Inspect(ctx, s.key); return err },
		"Break":   func() error { _, err := store.Break(ctx, s.key, 1); return err },
		"List": func() (last error) {
			for _, err := range store.List(ctx, s.prefix) {
				last = err
			}
			return last
		},
	}
}

func callsEndWithTheirContext(s *scene) {
	a := s.client()
	holder, leaver := a.hold(s.key, 1), a.hold(s.prefix+"leaver", 1)
	ctx, cancel := context.WithCancel(s.ctx)
	defer cancel()
	calls := s.calls(ctx, holder)
	calls["Release"] = func() error {
		if err := a.Store.Release(ctx, leaver.Entry); err != nil {
			return err
		}
		return context.Canceled // nil is allowed when unsure
	}

	a.cut()
	complaints := make(chan string, len(calls))
	for name, call := range calls {
		go func() {
			err := call()
			complaints <- unless(err != nil && !errors.Is(err, core.ErrLost), "%s gave %v with the client cut off", name, err)
		}()
	}
	time.Sleep(100 * time.Millisecond)
	cancel()
	// Shorter than the timeouts that clients have of their own.
	limit := time.After(2 * time.Second)
	for range calls {
		select {
		case complaint := <-complaints:
			equal(s, "a call's outcome", complaint, "")
		case <-limit:
			s.retryf("a call has outlived its context")
		}
	}
}

func closeTellsEntriesAndFreesNothing(s *scene) {
	a, b := s.mortal(), s.client()
	b.hold(s.prefix+"taken", 1)
	holder, waiter := a.hold(s.key, 1), a.wait(s.prefix+"taken", 1)
	s.must("Close", a.Store.Close())
	for _, e := range []*entry{holder, waiter} {
		e.awaitEnd(core.ErrClosed)
	}
	// The work may not have heard yet.
	b.wantTaken(s.key)
	for name, call := range s.calls(s.ctx, holder) {
		s.wantErr(fmt.Sprintf("%s after Close", name), call(), core.ErrClosed)
	}

	waiter.release()
	holder.release()
	b.join(s.key, 1).awaitGrant()
	s.must("the second Close", a.Store.Close())
}

func freeKeyLeavesNoFootprint(s *scene) {
	a, b := s.client(), s.mortal()
	abandoned := b.hold(s.prefix+"abandoned", 1)
	b.wait(abandoned.Key, 1).finished = true
	abandoned.finished = true
	b.cut()

	holder, quitter, waiter := a.hold(s.key, 1), a.wait(s.key, 1), a.wait(s.key, 1)
	a.wantTaken(s.key)
	if s.Footprint(s.t, s.key) == 0 {
		s.failf("Footprint finds nothing of a key that is held")
	}
	quitter.release()
	holder.release()
	waiter.awaitGrant().release()
	a.inspect(s.key)
	for _, key := range []string{s.key, abandoned.Key} {
		s.eventually(func() string {
			n := s.Footprint(s.t, key)
			return unless(n == 0, "%q is free, and still has %d records", key, n)
		})
	}
}
