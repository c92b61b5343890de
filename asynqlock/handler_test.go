package asynqlock_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hibiken/asynq"

	"github.com/pawl-go/pawl/asynqlock"
	"github.com/pawl-go/pawl/core"
	"github.com/pawl-go/pawl/core/memstore"
)

// A desk delivers tasks by hand, on a fake clock.
type desk struct {
	*testing.T
	store    *memstore.Store
	locks    *core.Locker
	cfg      asynq.Config
	calls    int
	outcomes []string
}

func atDesk(t *testing.T, test func(d *desk)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		d := &desk{T: t, store: memstore.New(), cfg: asynqlock.Config(asynq.Config{Concurrency: 10})}
		d.locks = core.New(d.store, core.Observe(core.ObserverFunc(func(_ context.Context, e core.Event) {
			if e.Kind == core.EventRan || e.Kind == core.EventSkipped {
				d.outcomes = append(d.outcomes, strings.TrimSpace(string(e.Kind)+" "+e.Reason))
			}
		})))
		test(d)
	})
}

func (d *desk) deliver(key string, timeout time.Duration, do func(context.Context) error, middleware ...asynq.MiddlewareFunc) error {
	mux := asynq.NewServeMux()
	mux.Use(middleware...)
	mux.HandleFunc("task", func(ctx context.Context, _ *asynq.Task) error {
		d.calls++
		return do(ctx)
	})
	ctx, cancel := context.WithTimeout(d.cfg.BaseContext(), timeout)
	defer cancel()
	return mux.ProcessTask(ctx, asynq.NewTask("task", []byte(key)))
}

func (d *desk) hold(key string) func() error {
	_, unlock, err := core.New(d.store).Lock(d.Context(), core.Key(key))
	if err != nil {
		d.Fatal(err)
	}
	d.Cleanup(func() { _ = unlock() })
	return unlock
}

func (d *desk) want(err, wantErr error, calls int) {
	d.Helper()
	if !errors.Is(err, wantErr) || d.calls != calls {
		d.Errorf("got %v after %d calls of the handler, want %v after %d", err, d.calls, wantErr, calls)
	}
}

// both returns Middleware and Once, outermost first.
func (d *desk) both(claim func(*asynq.Task) (core.Claim, error), onceFirst bool) []asynq.MiddlewareFunc {
	both := []asynq.MiddlewareFunc{asynqlock.Middleware(d.locks, claim), asynqlock.Once(d.locks, keyOf, core.Forever)}
	if onceFirst {
		slices.Reverse(both)
	}
	return both
}

func succeed(context.Context) error { return nil }

func TestWaitingTakesLittleOfATasksTimeout(t *testing.T) {
	atDesk(t, func(d *desk) {
		d.hold("A")
		forever := asynqlock.Middleware(d.locks, claimOf, asynqlock.With(core.Wait(core.Forever)))
		for _, c := range []struct {
			middleware    asynq.MiddlewareFunc
			timeout, wait time.Duration
		}{
			{asynqlock.Middleware(d.locks, claimOf), time.Hour, time.Second},
			{asynqlock.Middleware(d.locks, claimOf, noWait), time.Hour, 0},
			{forever, time.Minute, 6 * time.Second},
			{forever, 2 * time.Second, 0},
		} {
			began := time.Now()
			err := d.deliver("A", c.timeout, succeed, c.middleware)
			d.want(err, core.ErrBusy, 0)
			if waited := time.Since(began); waited != c.wait || d.cfg.IsFailure(err) {
				d.Errorf("with a timeout of %v: waited %v, want %v; counts as a failure: %v", c.timeout, waited, c.wait, d.cfg.IsFailure(err))
			}
		}
	})
}

// silent is a store that never answers a request for a lock.
type silent struct{ *memstore.Store }

func (silent) Acquire(ctx context.Context, _ core.Entry, _ func(core.Notice)) (core.Status, error) {
	<-ctx.Done()
	return core.Status{}, ctx.Err()
}

func TestSilentStoreIsNeverBusyWhateverTheTimeout(t *testing.T) {
	for _, timeout := range []time.Duration{2 * time.Second, 15 * time.Second, time.Hour} {
		atDesk(t, func(d *desk) {
			err := d.deliver("A", timeout, succeed, asynqlock.Middleware(core.New(silent{d.store}), claimOf))
			d.want(err, core.ErrUnavailable, 0)
			if d.cfg.IsFailure(err) {
				d.Errorf("with a timeout of %v the outage used a retry", timeout)
			}
			time.Sleep(time.Minute) // for the abandoned calls to end
		})
	}
}

func TestBacklogReturnsAtABoundedPace(t *testing.T) {
	atDesk(t, func(d *desk) {
		d.hold("A")
		middleware := asynqlock.Middleware(d.locks, claimOf, noWait)
		var delays []time.Duration
		for range 6100 {
			delays = append(delays, d.cfg.RetryDelayFunc(0, d.deliver("A", time.Hour, succeed, middleware), nil))
		}
		if delays[0] != 5*time.Millisecond || delays[999] != 5*time.Second || slices.Max(delays) != 30*time.Second {
			d.Errorf("the delays start at %v, reach %v after 1,000 tasks and peak at %v", delays[0], delays[999], slices.Max(delays))
		}
	})
}

func TestConfigKeepsTheUsersFunctions(t *testing.T) {
	type name struct{}
	var handled error
	cfg := asynqlock.Config(asynq.Config{
		TaskCheckInterval: time.Hour,
		BaseContext:       func() context.Context { return context.WithValue(t.Context(), name{}, "mine") },
		IsFailure:         func(err error) bool { return !errors.Is(err, errBroken) },
		RetryDelayFunc:    func(n int, _ error, _ *asynq.Task) time.Duration { return time.Duration(n) },
		ErrorHandler:      asynq.ErrorHandlerFunc(func(_ context.Context, _ *asynq.Task, err error) { handled = err }),
	})
	cfg.ErrorHandler.HandleError(t.Context(), nil, core.ErrBusy)
	if cfg.BaseContext().Value(name{}) != "mine" || cfg.IsFailure(errBroken) || !cfg.IsFailure(core.ErrBusy) ||
		cfg.RetryDelayFunc(7, core.ErrBusy, nil) != 7 || !errors.Is(handled, core.ErrBusy) || cfg.TaskCheckInterval != time.Hour {
		t.Error("Config dropped one of the user's settings")
	}
}

func TestLossFailsTheTask(t *testing.T) {
	atDesk(t, func(d *desk) {
		err := d.deliver("A", time.Hour, func(ctx context.Context) error {
			d.store.Lose("A")
			<-ctx.Done()
			return nil
		}, asynqlock.Middleware(d.locks, claimOf))
		d.want(err, core.ErrLost, 1)
		if !d.cfg.IsFailure(err) {
			d.Error("the loss does not count as a failure")
		}
	})
}

func TestBadKeysNeverReachTheHandler(t *testing.T) {
	atDesk(t, func(d *desk) {
		unparsable := func(*asynq.Task) (string, error) { return "", errBroken }
		for _, c := range []struct {
			key        string
			middleware asynq.MiddlewareFunc
			want       error
			archive    bool
		}{
			{"", asynqlock.Middleware(d.locks, claimOf), core.ErrInvalid, true},
			{"", asynqlock.Once(d.locks, keyOf, time.Hour), core.ErrInvalid, true},
			{strings.Repeat("k", 256), asynqlock.Once(d.locks, keyOf, time.Hour), core.ErrInvalid, true},
			{"A", asynqlock.Once(d.locks, unparsable, time.Hour), errBroken, false},
			{"A", asynqlock.Middleware(d.locks, claimOf, asynqlock.With(core.TTL(0))), core.ErrInvalid, false},
		} {
			err := d.deliver(c.key, time.Hour, succeed, c.middleware)
			d.want(err, c.want, 0)
			if errors.Is(err, asynq.SkipRetry) != c.archive || !d.cfg.IsFailure(err) {
				d.Errorf("%v: want a failure, and archived at once: %v", err, c.archive)
			}
		}
	})
}

func TestBadSetUpPanicsBeforeAnyTaskCanFail(t *testing.T) {
	locks := core.New(memstore.New())
	for cause, setUp := range map[string]func(){
		"Middleware needs a Locker": func() { asynqlock.Middleware(nil, claimOf) },
		"Once needs a Locker":       func() { asynqlock.Once(nil, keyOf, time.Hour) },
		"key function":              func() { asynqlock.Once(locks, nil, time.Hour) },
		"window of Once is 0s":      func() { asynqlock.Once(locks, keyOf, 0) },
		"Redis client":              func() { asynqlock.NewClient(nil, locks) },
	} {
		t.Run(cause, func(t *testing.T) {
			defer func() {
				if message, _ := recover().(string); !strings.Contains(message, cause) {
					t.Errorf("the panic is %q", message)
				}
			}()
			setUp()
		})
	}
}

func TestExemptTasksRunWithoutTheStore(t *testing.T) {
	atDesk(t, func(d *desk) {
		d.store.SetDown(true)
		none := asynqlock.Middleware(d.locks, func(*asynq.Task) (core.Claim, error) { return core.None(), nil })
		exempt := asynqlock.Once(d.locks, func(*asynq.Task) (string, error) { return "", asynqlock.ErrExempt }, time.Hour)
		d.want(d.deliver("A", time.Hour, succeed, none, exempt), nil, 1)
		d.want(d.deliver("A", time.Hour, succeed, none, exempt), nil, 2)
	})
}

func TestDefaultKeyTellsTypesAndPayloadsApart(t *testing.T) {
	long, seen := strings.Repeat("t", 300), map[string]bool{}
	for _, task := range [][2]string{{"a", "bc"}, {"ab", "c"}, {"a", "bd"}, {"a", ""}, {long + "1", ""}, {long + "2", ""}} {
		claim, _ := asynqlock.ByPayload(asynq.NewTask(task[0], []byte(task[1])))
		if claim.Err() != nil || seen[claim.Keys()[0]] {
			t.Fatalf("%q has the claim %v", task, claim)
		}
		seen[claim.Keys()[0]] = true
	}
	atDesk(t, func(d *desk) {
		d.hold("asynq/task/task/ba7816bf8f01cfea414140de5dae2223")
		d.want(d.deliver("abc", time.Hour, succeed, asynqlock.Middleware(d.locks, nil)), core.ErrBusy, 0)
	})
}

func TestOnceMarksOnlySuccessAndOnlyForItsWindow(t *testing.T) {
	for _, key := range []string{"A", strings.Repeat("k", core.MaxKeyLen)} {
		atDesk(t, func(d *desk) {
			once := asynqlock.Once(d.locks, keyOf, time.Hour)
			d.want(d.deliver(key, time.Hour, func(context.Context) error { return errBroken }, once), errBroken, 1)
			d.want(d.deliver(key, time.Hour, succeed, once), nil, 2)
			time.Sleep(time.Hour - time.Second)
			d.want(d.deliver(key, time.Hour, succeed, once), nil, 2)
			d.want(d.deliver(key[1:]+"B", time.Hour, succeed, once), nil, 3)
			time.Sleep(time.Second)
			d.want(d.deliver(key, time.Hour, succeed, once), nil, 4)
		})
	}
}

func TestOnceComposesWithMiddleware(t *testing.T) {
	other := func(*asynq.Task) (core.Claim, error) { return core.Key("other"), nil }
	for key, claim := range map[string]func(*asynq.Task) (core.Claim, error){"A": claimOf, "other": other} {
		for _, onceFirst := range []bool{false, true} {
			t.Run(fmt.Sprint(key, onceFirst), func(t *testing.T) {
				atDesk(t, func(d *desk) {
					both, unlock := d.both(claim, onceFirst), d.hold(key)
					d.want(d.deliver("A", time.Hour, succeed, both...), core.ErrBusy, 0)
					_ = unlock()
					d.want(d.deliver("A", time.Hour, succeed, both...), nil, 1)
					d.want(d.deliver("A", time.Hour, succeed, both...), nil, 1)
					if want := []string{"skipped busy", "ran", "skipped done"}; !slices.Equal(d.outcomes, want) {
						d.Errorf("observers were told %q, want %q", d.outcomes, want)
					}
					if mark, err := d.locks.Mark(d.Context(), "asynq/done/A"); mark != 1 {
						d.Errorf("the mark is %d (%v), want 1", mark, err)
					}
				})
			})
		}
	}
}

func TestOnceRecordsASuccessWhateverHappenedAroundIt(t *testing.T) {
	for name, mishap := range map[string]func(*desk){
		"the task timed out": func(*desk) { time.Sleep(time.Hour) },
		"the lock was lost":  func(d *desk) { d.store.Lose("A") },
		"the store was down": func(d *desk) {
			d.store.SetDown(true)
			time.AfterFunc(5*time.Second, func() { d.store.SetDown(false) })
		},
	} {
		for _, onceFirst := range []bool{false, true} {
			t.Run(fmt.Sprint(name, " ", onceFirst), func(t *testing.T) {
				atDesk(t, func(d *desk) {
					both := d.both(claimOf, onceFirst)
					d.want(d.deliver("A", time.Minute, func(context.Context) error {
						mishap(d)
						return nil
					}, both...), nil, 1)
					d.want(d.deliver("A", time.Minute, succeed, both...), nil, 1)
				})
			})
		}
	}
}

// markless is a store whose locks work while its marks do not.
type markless struct{ *memstore.Store }

func (markless) Raise(context.Context, core.Mark) (int64, error) { return 0, errBroken }

func TestOnceDoesNotRunWhenItCannotReadTheMark(t *testing.T) {
	atDesk(t, func(d *desk) {
		err := d.deliver("A", time.Hour, succeed, asynqlock.Once(core.New(markless{d.store}), keyOf, time.Hour))
		d.want(err, core.ErrUnavailable, 0)
		if d.cfg.IsFailure(err) {
			d.Error("the outage used a retry")
		}
	})
}

func BenchmarkHandler(b *testing.B) {
	locks, task := core.New(memstore.New()), asynq.NewTask("task", []byte("A"))
	ctx, cancel := context.WithTimeout(asynqlock.Config(asynq.Config{Concurrency: 10}).BaseContext(), time.Hour)
	defer cancel()
	for name, handler := range map[string]asynq.Handler{
		"Do": asynq.HandlerFunc(func(ctx context.Context, _ *asynq.Task) error { return locks.Do(ctx, core.Key("A"), succeed) }),
		"Middleware": asynqlock.Middleware(locks, claimOf)(
			asynq.HandlerFunc(func(context.Context, *asynq.Task) error { return nil })),
	} {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				if err := handler.ProcessTask(ctx, task); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}

func TestAWorkerThatCannotBeSparedWaitsOnlyForAKeyThatFlows(t *testing.T) {
	atDesk(t, func(d *desk) {
		d.cfg = asynqlock.Config(asynq.Config{Concurrency: 1})
		layer := asynqlock.Middleware(d.locks, claimOf)
		unlock := d.hold("A")
		time.AfterFunc(5*time.Millisecond, func() { _ = unlock() })
		d.want(d.deliver("A", time.Hour, succeed, layer), nil, 1)

		d.hold("A")
		for _, step := range []struct {
			key         string
			after, wait time.Duration
		}{
			{"that was flowing", 0, 20 * time.Millisecond},
			{"that had just jammed", 0, 0},
			{"that jammed a while ago", 2 * time.Second, 20 * time.Millisecond},
		} {
			time.Sleep(step.after)
			began := time.Now()
			d.want(d.deliver("A", time.Hour, succeed, layer), core.ErrBusy, 1)
			if waited := time.Since(began); waited != step.wait {
				d.Errorf("waited %v for a key %s, want %v", waited, step.key, step.wait)
			}
		}
	})
}
