package core_test

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/pawl-go/pawl/core"
)

func TestCrowdOnOneKeyGoesOneAtATimeWithRisingTokens(t *testing.T) {
	for _, processes := range []int{1, 5} {
		t.Run(fmt.Sprint(processes, " processes"), func(t *testing.T) {
			simulate(t, func(w *world) {
				var inside, last, holds atomic.Int64
				work := func(ctx context.Context) error {
					token, _ := core.Token(ctx, "k")
					if n, before := inside.Add(1), last.Swap(token); n != 1 || token <= before {
						w.Errorf("%d inside, with token %d after %d", n, token, before)
					}
					time.Sleep(ms)
					inside.Add(-1)
					holds.Add(1)
					return nil
				}
				var wg sync.WaitGroup
				for range processes {
					p := w.process()
					for range 50 / processes {
						wg.Go(func() {
							for range 10 {
								if err := p.Do(bg, key, work); err != nil {
									w.Error(err)
								}
							}
						})
					}
				}
				wg.Wait()
				equal(w, "holds", holds.Load(), 500)
				equal(w, "time taken, with the key never idle", w.now(), 500*ms)
			})
		})
	}
}

func TestDoReturnsWhatTheWorkDid(t *testing.T) {
	simulate(t, func(w *world) {
		p := w.process()
		w.ok(p.Do(bg, key, nothing))
		equal(w, "error", p.Do(bg, key, func(context.Context) error { return errWork }), errWork)
		w.wantQueue("k", 0, 0)
	})
}

func TestPanicUnlocksAndPassesOn(t *testing.T) {
	simulate(t, func(w *world) {
		defer func() {
			equal[any](w, "panic", recover(), errWork)
			w.wantQueue("k", 0, 0)
		}()
		_ = w.process().Do(bg, key, func(context.Context) error { panic(errWork) })
	})
}

func TestUnlockEndsTheContextAndIsIdempotent(t *testing.T) {
	simulate(t, func(w *world) {
		p := w.process()
		a := p.hold(key)
		var wg sync.WaitGroup
		for range 4 {
			wg.Go(func() {
				if err := a.unlock(); err != nil {
					w.Error(err)
				}
			})
		}
		wg.Wait()
		w.is(context.Cause(a.held), context.Canceled)

		b := p.hold(key)
		a.release()
		b.holds()
		equal(w, "releases", p.count(release), 1)
	})
}

func TestCancellingTheParentDoesNotRelease(t *testing.T) {
	simulate(t, func(w *world) {
		a := w.process().hold(key, core.TTL(30*sec))
		b := w.process().start(key)
		a.cancel()
		w.is(context.Cause(a.held), context.Canceled)
		w.sleep(5 * time.Minute)
		b.waits()
		a.release()
		b.holds()
	})
}

func TestCancelledWaiterLeavesNothingWhenLockReturns(t *testing.T) {
	simulate(t, func(w *world) {
		w.process().hold(key)
		p := w.process()
		p.always(fault{request: 10 * ms}, release)
		_, _, err := p.Lock(w.timeout(sec), key)
		w.is(err, context.DeadlineExceeded)
		w.wantQueue("k", 1, 0)
	})
}

func TestEndedContextTakesNothing(t *testing.T) {
	simulate(t, func(w *world) {
		p := w.process()
		ctx, cancel := context.WithCancelCause(bg)
		cancel(errWork)
		_, _, err := p.Lock(ctx, key)
		w.is(err, context.Canceled, errWork)
		equal(w, "calls", p.total(), 0)
	})
}

func TestGrantThatRacesWithCancellationIsPassedOn(t *testing.T) {
	simulate(t, func(w *world) {
		p, other := w.process(), w.process()
		for range 100 {
			a, b, c := other.hold(key), p.start(key), p.start(key)
			go b.cancel()
			a.release()
			if b.wait().err == nil {
				b.release()
			}
			c.holds().release()
		}
	})
}

func TestCancellationDuringAcquireRemovesTheEntry(t *testing.T) {
	simulate(t, func(w *world) {
		p := w.process()
		p.once(acquire, replyLost)
		a := p.start(key)
		w.wantQueue("k", 1, 0)
		a.cancel()
		a.fails(context.Canceled)
		w.wantQueue("k", 0, 0)
	})
}

func TestAcquireThatLandsAfterItsReleaseLastsOneLease(t *testing.T) {
	simulate(t, func(w *world) {
		p := w.process(core.TTL(sec))
		p.once(acquire, fault{request: 100 * ms})
		p.startIn(w.timeout(10*ms), key).fails(context.DeadlineExceeded)
		w.sleep(90 * ms)
		w.wantQueue("k", 1, 0)
		w.sleep(sec)
		w.wantQueue("k", 0, 0)
	})
}

func TestNoneRunsTheWorkWithoutTheStore(t *testing.T) {
	simulate(t, func(w *world) {
		p := w.process()
		p.always(refused)
		ctx := w.timeout(sec)
		w.is(p.Do(ctx, core.None(), func(got context.Context) error {
			equal(w, "context", got, ctx)
			return errWork
		}), errWork)
		equal(w, "calls", p.total(), 0)
	})
}

func TestManyCyclesLeaveNothing(t *testing.T) {
	simulate(t, func(w *world) { // which fails on any goroutine that is left
		p := w.process(core.MaxHold(time.Hour))
		for i := range 10_000 {
			w.ok(p.Do(bg, core.Key(fmt.Sprint(i%100)), nothing))
		}
		p.wantIdle()
		w.sleep(2 * time.Hour)
		equal(w, "calls, at two for a free key", p.total(), 20_000)
	})
}

func TestUnlockStopsEveryTimer(t *testing.T) {
	simulate(t, func(w *world) {
		p := w.process()
		a := p.hold(core.Key("a", "b"), core.MaxHold(time.Hour))
		w.process().hold(key)
		waiter := p.start(key)
		timers := core.Timers(p.Locker, a.held)
		equal(w, "timers", len(timers), 4)

		a.release()
		waiter.cancel()
		waiter.fails(context.Canceled)
		for _, timer := range timers {
			equal(w, "a timer is still set", timer.Stop(), false)
		}
	})
}
