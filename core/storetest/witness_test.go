package storetest

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pawl-go/pawl/core"
)

// A laggard takes as long over a Raise as it is told to, and then fails it.
type laggard struct {
	core.Store
	lag chan time.Duration
}

func (l laggard) Raise(context.Context, core.Mark) (int64, error) {
	select {
	case lag := <-l.lag:
		time.Sleep(lag)
	default:
	}
	return 0, core.ErrUnavailable
}

func TestOnlyAStallDuringAnAttemptExcusesIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		defer time.Sleep(witnessPause)
		defer cancel()
		store, w, began := laggard{lag: make(chan time.Duration, 1)}, newWitness(time.Second), time.Now()
		go w.watch(ctx, store)
		want := func(when string, since time.Time, stalled bool) {
			t.Helper()
			if stall := w.stallSince(since); (stall > 0) != stalled {
				t.Errorf("%s, the witness reports a stall of %v", when, stall)
			}
		}

		store.lag <- time.Second
		time.Sleep(5 * time.Second)
		want("after errors and a tolerable delay", began, false)

		store.lag <- 3 * time.Second
		time.Sleep(2 * time.Second)
		want("during a stall", began, true)
		time.Sleep(2 * time.Second)
		want("after a stall", began, true)
		want("for a later attempt", time.Now(), false)
	})
}
