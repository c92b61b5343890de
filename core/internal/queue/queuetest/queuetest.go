// Package queuetest has the tests that etcd and ZooKeeper need beyond those of
// package storetest: of sessions that entries share, and of ensembles.
package queuetest

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/pawl-go/pawl/core"
	"github.com/pawl-go/pawl/internal/rig"
)

const (
	// Long is a TTL that outlasts a test.
	Long = 10 * time.Minute
	// patience bounds what should happen soon, on however loaded a machine.
	patience = 60 * time.Second
)

// A Harness connects the tests to one kind of server.
type Harness struct {
	// Server returns the address of a server that the tests share.
	Server func(rig.TB) string
	// Ensemble starts three servers.
	Ensemble func(rig.TB) *rig.Ensemble
	// Open returns a new client's store, which tb's cleanup closes.
	Open func(tb testing.TB, prefix string, addrs ...string) core.Store
	// Remove deletes a node of the shared server behind its owner's back.
	Remove func(tb testing.TB, path string)
	// Entries returns the paths of the nodes in dir, in order of creation.
	Entries func(tb testing.TB, dir string) []string
}

// Run runs the tests as parallel subtests of t.
func Run(t *testing.T, h Harness) {
	for name, test := range map[string]func(*testing.T){
		"WaiterWhoseEntryWentIsNeverToldThatItWon": h.waiterWhoseEntryWentIsNeverToldThatItWon,
		"HolderIsToldOfARemovalWithNoRenewal":      h.holderIsToldOfARemovalWithNoRenewal,
		"AbandonedEntryGoesThoughItsSessionLives":  h.abandonedEntryGoesThoughItsSessionLives,
		"UnrenewedEntryGoesThoughItsSessionLives":  h.unrenewedEntryGoesThoughItsSessionLives,
		"PrefixesAreApartHoweverTheyAreSpelled":    h.prefixesAreApartHoweverTheyAreSpelled,
		"OneProcessKeepsTenThousandLocks":          h.oneProcessKeepsTenThousandLocks,
		"Ensemble":                                 h.ensemble,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t)
		})
	}
}

// NewPrefix returns a prefix that no other test uses.
func NewPrefix() string { return "/" + rand.Text() }

// Must fails the test if err is not nil.
func Must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

// AwaitCount waits until count returns want.
func AwaitCount(tb testing.TB, what string, want int, count func() int) {
	tb.Helper()
	rig.Await(tb, what, func() error {
		if got := count(); got != want {
			return fmt.Errorf("got %d, want %d", got, want)
		}
		return nil
	})
}

var lastID atomic.Uint64

// An Entry is one that a test drives without a Locker, so nothing renews it.
type Entry struct {
	core.Entry
	Status  core.Status // that Acquire returned
	tb      testing.TB
	store   core.Store
	notices chan core.Notice
}

// NewEntry prepares an entry, which tb's cleanup releases.
func NewEntry(tb testing.TB, store core.Store, key string, limit int, ttl time.Duration) *Entry {
	e := &Entry{
		Entry: core.Entry{Key: key, ID: lastID.Add(1), Limit: limit, TTL: ttl},
		tb:    tb, store: store, notices: make(chan core.Notice, 16),
	}
	tb.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		_ = store.Release(ctx, e.Entry)
	})
	return e
}

// Join adds an entry to its queue. One with a short TTL may lose its first
// sessions on a slow machine.
func Join(tb testing.TB, store core.Store, key string, limit int, ttl time.Duration) (e *Entry) {
	tb.Helper()
	rig.Await(tb, "an entry to join", func() error {
		e = NewEntry(tb, store, key, limit, ttl)
		err := e.Acquire(tb.Context())
		if err != nil {
			_ = store.Release(tb.Context(), e.Entry)
		}
		return err
	})
	return e
}

// Acquire calls the store's.
func (e *Entry) Acquire(ctx context.Context) (err error) {
	e.Status, err = e.store.Acquire(ctx, e.Entry, func(n core.Notice) { e.notices <- n })
	return err
}

// Release calls the store's, and expects no error.
func (e *Entry) Release() {
	e.tb.Helper()
	Must(e.tb, e.store.Release(e.tb.Context(), e.Entry))
}

// AwaitGrant returns the entry's grant, and fails on any other news.
func (e *Entry) AwaitGrant() int64 {
	e.tb.Helper()
	if e.Status.Grant == 0 {
		n := e.next()
		Must(e.tb, n.Err)
		e.Status.Grant = n.Grant
	}
	return e.Status.Grant
}

func (e *Entry) awaitLoss() {
	e.tb.Helper()
	if n := e.next(); !errors.Is(n.Err, core.ErrLost) {
		e.tb.Fatalf("got the notice %+v, want a loss", n)
	}
}

func (e *Entry) next() (n core.Notice) {
	e.tb.Helper()
	select {
	case n = <-e.notices:
	case <-time.After(patience):
		e.tb.Fatal("no notice came")
	}
	return n
}
