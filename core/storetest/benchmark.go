package storetest

import (
	"context"
	"crypto/rand"
	"fmt"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/pawl-go/pawl/core"
)

// BenchmarkQueue shows whether a store's calls cost more in a long queue. It
// times them among 100 and 10,000 fair waiters, and among as many readers. The
// entries are not renewed, so h.LongLease must outlast a sub-benchmark.
func BenchmarkQueue(b *testing.B, h Harness) {
	if h.NoQueue {
		b.Skip("the store has no queue")
	}
	for _, kind := range []struct {
		name  string
		limit int
	}{{"waiters", 1}, {"readers", core.Unlimited}} {
		for _, n := range []int{100, 10_000} {
			b.Run(fmt.Sprintf("%s=%d", kind.name, n), func(b *testing.B) {
				q := fillQueue(b, h, kind.limit, n)
				b.Run("Renew", q.renew)
				b.Run("JoinAndLeave", q.joinAndLeave)
				b.Run("HandOver", q.handOver)
			})
		}
	}
}

// A longQueue is a key with many entries of one limit.
type longQueue struct {
	store    core.Store
	template core.Entry
	entries  []core.Entry // in the queue's order
}

func fillQueue(b *testing.B, h Harness, limit, n int) *longQueue {
	_, lease := h.leases()
	store := h.Open(b, lease).Store
	q := &longQueue{store: store, template: core.Entry{Key: rand.Text(), Limit: limit, TTL: lease}}
	b.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
		defer cancel()
		var releases errgroup.Group
		releases.SetLimit(32)
		for i := range q.entries {
			// From the back, so that nothing is granted on the way.
			releases.Go(func() error { return store.Release(ctx, q.entries[len(q.entries)-1-i]) })
		}
		check(b, releases.Wait())
		check(b, store.Close())
	})
	for range n {
		q.entries = append(q.entries, q.join(b))
	}
	return q
}

func (q *longQueue) join(b *testing.B) core.Entry {
	e := q.template
	e.ID = newID()
	status, err := q.store.Acquire(b.Context(), e, func(core.Notice) {})
	check(b, err)
	e.Grant = status.Grant
	return e
}

func (q *longQueue) renew(b *testing.B) {
	for i := 0; b.Loop(); i++ {
		_, err := q.store.Renew(b.Context(), q.entries[i%len(q.entries)])
		check(b, err)
	}
}

func (q *longQueue) joinAndLeave(b *testing.B) {
	for b.Loop() {
		check(b, q.store.Release(b.Context(), q.join(b)))
	}
}

// handOver releases the front entry, sees that the next one holds, and adds one
// at the back.
func (q *longQueue) handOver(b *testing.B) {
	for b.Loop() {
		check(b, q.store.Release(b.Context(), q.entries[0]))
		q.entries = append(q.entries[1:], q.join(b))
		for next := &q.entries[0]; next.Grant == 0; {
			status, err := q.store.Renew(b.Context(), *next)
			check(b, err)
			next.Grant = status.Grant
		}
	}
}

func check(b *testing.B, err error) {
	if err != nil {
		b.Helper()
		b.Fatal(err)
	}
}
