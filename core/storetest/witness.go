package storetest

import (
	"context"
	"crypto/rand"
	"sync"
	"testing"
	"time"

	"github.com/pawl-go/pawl/core"
)

const witnessPause = 50 * time.Millisecond

// A witness tells a stall of the machine or the backend from a fault that one
// case has met. It writes a mark again and again, through a client that no case
// touches, and notes each answer that is late. It is safe for concurrent use.
type witness struct {
	tolerance time.Duration

	mu        sync.Mutex
	due       time.Time     // when the current call should start
	lastStall time.Duration // how late the last late answer was
	lastEnded time.Time     // and when it came
}

func newWitness(tolerance time.Duration) *witness {
	return &witness{tolerance: tolerance, due: time.Now()}
}

// startWitness starts one that lasts until t's cleanup.
func startWitness(t *testing.T, h Harness) *witness {
	short, long := h.leases()
	store, w := h.Open(t, long).Store, newWitness(short/10)
	var watching sync.WaitGroup
	watching.Go(func() { w.watch(t.Context(), store) })
	t.Cleanup(func() {
		watching.Wait()
		if err := store.Close(); err != nil {
			t.Errorf("Close: %v", err)
		}
	})
	return w
}

// watch returns when ctx ends.
func (w *witness) watch(ctx context.Context, store core.Store) {
	name := rand.Text()
	for value := int64(1); ctx.Err() == nil; value++ {
		_, _ = store.Raise(ctx, newMark(name, value, time.Minute)) // only its duration matters
		w.mu.Lock()
		now := time.Now()
		if late := now.Sub(w.due); late > w.tolerance {
			w.lastStall, w.lastEnded = late, now
		}
		w.due = now.Add(witnessPause)
		w.mu.Unlock()
		time.Sleep(witnessPause)
	}
}

// stallSince returns the length of the latest stall that lasted past start, or
// 0 if there was none.
func (w *witness) stallSince(start time.Time) time.Duration {
	w.mu.Lock()
	defer w.mu.Unlock()
	// After a stall, a case may wake before the witness does.
	if late := time.Since(w.due); late > w.tolerance {
		return late
	}
	if w.lastEnded.After(start) {
		return w.lastStall
	}
	return 0
}
