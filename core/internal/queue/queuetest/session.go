package queuetest

import (
	"context"
	"errors"
	"strconv"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/pawl-go/pawl/core"
	"github.com/pawl-go/pawl/internal/rig"
)

func (h Harness) waiterWhoseEntryWentIsNeverToldThatItWon(t *testing.T) {
	prefix := NewPrefix()
	join := func() *Entry { return Join(t, h.Open(t, prefix, h.Server(t)), "key", 1, Long) }
	a, b, c := join(), join(), join()
	h.Remove(t, h.Entries(t, prefix+"/v1/keys/key")[1])
	a.Release()
	if c.AwaitGrant() <= a.AwaitGrant() {
		t.Error("the grant did not rise")
	}
	b.awaitLoss()
}

func (h Harness) holderIsToldOfARemovalWithNoRenewal(t *testing.T) {
	prefix := NewPrefix()
	a := Join(t, h.Open(t, prefix, h.Server(t)), "key", 1, Long)
	h.Remove(t, h.Entries(t, prefix+"/v1/keys/key")[0])
	a.awaitLoss()
}

func (h Harness) abandonedEntryGoesThoughItsSessionLives(t *testing.T) {
	prefix, proxy := NewPrefix(), rig.StartProxy(t, h.Server(t))
	store := h.Open(t, prefix, proxy.Addr)
	witness := Join(t, store, "other", 1, Long)

	// The node is created, the reply is lost, and the client is out of reach for
	// its only release.
	proxy.StallReplies()
	abandoned := NewEntry(t, store, "key", 1, Long)
	ctx, giveUp := context.WithCancel(t.Context())
	failed := make(chan error)
	go func() { failed <- abandoned.Acquire(ctx) }()
	AwaitCount(t, "the node", 1, func() int { return len(h.Entries(t, prefix+"/v1/keys/key")) })
	proxy.Refuse()
	giveUp()
	if <-failed == nil || store.Release(ctx, abandoned.Entry) == nil {
		t.Fatal("a call succeeded without its reply")
	}
	c := Join(t, h.Open(t, prefix, h.Server(t)), "key", 1, Long)

	proxy.Resume()
	c.AwaitGrant()
	_, err := store.Renew(t.Context(), witness.Entry)
	Must(t, err)
}

func (h Harness) unrenewedEntryGoesThoughItsSessionLives(t *testing.T) {
	prefix := NewPrefix()
	store, rival := h.Open(t, prefix, h.Server(t)), h.Open(t, prefix, h.Server(t))
	start := time.Now()
	a := Join(t, store, "key", 1, 2*time.Second)
	Join(t, rival, "key", 1, Long).AwaitGrant()
	if lasted := time.Since(start); lasted < a.Status.Lease {
		t.Errorf("a lease of %v lasted %v", a.Status.Lease, lasted)
	}
	a.awaitLoss()
}

func (h Harness) prefixesAreApartHoweverTheyAreSpelled(t *testing.T) {
	root := NewPrefix()
	for _, c := range []struct {
		prefix string
		holds  bool
	}{{"/a", true}, {"/a/", false}, {"/ab", true}, {"/a/b", true}} {
		e := Join(t, h.Open(t, root+c.prefix, h.Server(t)), "key", 1, Long)
		if holds := e.Status.Grant != 0; holds != c.holds {
			t.Errorf("under %q the entry holds: got %v, want %v", c.prefix, holds, c.holds)
		}
	}
}

func (h Harness) oneProcessKeepsTenThousandLocks(t *testing.T) {
	const locks = 10_000
	prefix := NewPrefix()
	store := h.Open(t, prefix, h.Server(t))
	entry := func(i int) core.Entry {
		return core.Entry{Key: strconv.Itoa(i), ID: uint64(i), Limit: 1, TTL: Long} //nolint:gosec // not negative
	}
	forAll := func(call func(core.Entry) error) {
		var calls errgroup.Group
		calls.SetLimit(64)
		for i := range locks {
			calls.Go(func() error { return call(entry(i)) })
		}
		Must(t, calls.Wait())
	}
	forAll(func(e core.Entry) error {
		status, err := store.Acquire(t.Context(), e, func(n core.Notice) { t.Errorf("key %s: %+v", e.Key, n) })
		if err == nil && status.Grant == 0 {
			return core.ErrBusy
		}
		return err
	})
	listed := 0
	for _, err := range store.List(t.Context(), "1") { // more than one page
		Must(t, err)
		listed++
	}
	if listed != 1111 {
		t.Errorf("listed %d keys, want 1111", listed)
	}
	forAll(func(e core.Entry) error { return store.Release(t.Context(), e) })
	if left := h.Entries(t, prefix+"/v1/keys"); len(left) > 0 {
		t.Errorf("%d nodes are left, such as %s", len(left), left[0])
	}
}

// UseEveryCall makes each kind of request that a store has, to check its rights.
func UseEveryCall(t *testing.T, store core.Store) {
	t.Helper()
	ctx := t.Context()
	a, b := Join(t, store, "key", 1, Long), Join(t, store, "key", 1, Long)
	a.Release()
	grant := b.AwaitGrant()
	b.Queued = 1
	_, err := store.Renew(ctx, b.Entry)
	Must(t, err)
	for _, err := range store.List(ctx, "") {
		Must(t, err)
	}
	if found, err := store.Break(ctx, "key", grant*core.TurnSize); !found {
		t.Fatalf("Break found nothing: %v", err)
	}
	if n := b.next(); !errors.Is(n.Err, core.ErrBroken) {
		t.Errorf("got the notice %+v, want a break", n)
	}
	for value := range int64(3) {
		_, err = store.Raise(ctx, core.Mark{Name: "mark", Value: value, TTL: Long, ID: lastID.Add(1)})
		Must(t, err)
	}
}
