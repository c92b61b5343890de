package cronlock_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/pawl-go/pawl/core"
	"github.com/pawl-go/pawl/core/memstore"
	"github.com/pawl-go/pawl/cronlock"
)

func (f *fleet) trio(work func(context.Context) error, opts ...cronlock.Option) {
	for range 3 {
		f.replica(0).start("job", "* * * * *", work, opts...)
	}
}

func (f *fleet) lastRunner() *replica {
	runs := f.allRuns()
	return runs[len(runs)-1].by
}

func TestNextTickRunsElsewhereWhenTheRunnerDies(t *testing.T) {
	// The second death leaves a lease that is still running at the next tick.
	for _, death := range []time.Duration{65 * second, 119 * second} {
		for _, ttl := range []time.Duration{core.DefaultTTL, 40 * second} {
			simulate(t, func(f *fleet) {
				f.trio(lasting(59*second+second/2), cronlock.With(core.TTL(ttl)))
				f.until(death)
				dead := f.lastRunner()
				dead.die()
				f.until(179 * second)
				f.wantTicks(minute, 2*minute)
				if f.lastRunner() == dead {
					f.t.Error("the dead replica ran the tick")
				}
			})
		}
	}
}

func TestFailuresAreReportedAndTheNextTickRuns(t *testing.T) {
	inEveryMode(t, func(f *fleet, opts ...cronlock.Option) {
		// An error from one of the job's own locks must not pass for contention.
		failure := &core.Error{Key: "inner", Err: core.ErrBusy}
		f.trio(func(ctx context.Context) error {
			switch cronlock.Tick(ctx).Minute() {
			case 1:
				panic("out of cheese")
			case 2:
				return failure
			}
			return nil
		}, opts...)
		f.until(3*minute + 30*second)

		f.wantTicks(multiples(minute, 3)...)
		ran := f.outcomes(core.EventRan, "")
		if len(ran) != 3 || ran[0].Err == nil || !errors.Is(ran[1].Err, failure) || ran[2].Err != nil {
			f.t.Fatalf("got %v, want a panic, a failure and a success", ran)
		}
		if text := ran[0].Err.Error(); !strings.Contains(text, "out of cheese") || !strings.Contains(text, "fault_test.go") {
			f.t.Errorf("the panic's error lacks its value or stack: %s", text)
		}
		if e := ran[2]; e.Name != "job" || !e.tick.Equal(f.began.Add(3*minute)) {
			f.t.Errorf("the event names %q at %v", e.Name, e.tick)
		}
	})
}

func TestLossEndsTheJobAndIsReported(t *testing.T) {
	simulate(t, func(f *fleet) {
		var cause error
		f.trio(func(ctx context.Context) error {
			<-ctx.Done()
			cause = context.Cause(ctx)
			return nil
		})
		f.until(65 * second)
		f.store.Lose(cronlock.Key("job"))
		f.until(110 * second)
		f.wantTicks(minute)
		if ran := f.outcomes(core.EventRan, ""); !errors.Is(cause, core.ErrLost) || !errors.Is(ran[0].Err, core.ErrLost) {
			f.t.Errorf("the job saw %v and observers %v, want ErrLost", cause, ran)
		}
	})
}

// losing loses a job's lock just as its tick is taken.
type losing struct{ *memstore.Store }

func (s losing) Raise(ctx context.Context, m core.Mark) (int64, error) {
	if m.Value > 0 {
		s.Lose(m.Name)
	}
	return s.Store.Raise(ctx, m)
}

func TestJobDoesNotStartOnceItsLockIsLost(t *testing.T) {
	simulate(t, func(f *fleet) {
		f.replicaOn(losing{f.store}).start("job", "* * * * *", lasting(0))
		f.until(90 * second)
		f.wantTicks()
		f.wantSkips(cronlock.ReasonLost, 1)
	})
}

func TestOutageSkipsTheTickUnlessAnOptionSaysToKeepIt(t *testing.T) {
	inEveryMode(t, func(f *fleet, opts ...cronlock.Option) {
		r := f.replica(0).start("job", "* * * * *", lasting(0), opts...)
		f.until(90 * second)
		r.link.SetDown(true)
		f.until(3*minute + 20*second)
		r.link.SetDown(false)
		f.until(4*minute + second)
		if len(opts) == 0 {
			f.wantTicks(minute, 4*minute)
			f.wantSkips(cronlock.ReasonUnavailable, 2)
		} else {
			f.wantTicks(minute, 3*minute, 4*minute)
			f.wantSkips(cronlock.ReasonUnavailable, 1)
		}
	})
}

func TestReplicaWhoseLockerIsShutDownTakesNoTick(t *testing.T) {
	inEveryMode(t, func(f *fleet, opts ...cronlock.Option) {
		f.until(10 * second)
		first := f.replica(2*second).start("job", "* * * * *", lasting(0), opts...)
		f.replica(0).start("job", "* * * * *", lasting(0), opts...)
		if err := first.locks.Shutdown(f.t.Context()); err != nil {
			f.t.Fatal(err)
		}
		f.until(150 * second)
		f.wantTicks(minute, 2*minute)
		f.wantSkips(cronlock.ReasonStopped, 2)
	})
}

func TestStandbyRepeatsATickWhoseRunnerIsGone(t *testing.T) {
	for name, end := range map[string]func(*replica){"dies": (*replica).die, "stops": func(r *replica) { r.Stop() }} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(f *fleet) {
				f.trio(lasting(110*second), cronlock.AtLeastOnce())
				f.until(150 * second)
				end(f.lastRunner())
				f.until(150*second + core.DefaultTTL)
				f.wantTicks(minute, minute)
				f.until(5*minute + second)
				f.wantTicks(minute, minute, 5*minute)
			})
		})
	}
}

func TestLoneReplicaRepeatsATickThatLostItsLease(t *testing.T) {
	simulate(t, func(f *fleet) {
		r := f.replica(0).start("job", "@hourly", lasting(minute), cronlock.AtLeastOnce())
		f.until(61*minute - 30*second)
		r.link.SetDown(true)
		f.until(65 * minute)
		r.link.SetDown(false)
		f.until(70 * minute)
		f.wantTicks(time.Hour, time.Hour)
	})
}

func TestOpenTickIsFinishedAtTheNextStart(t *testing.T) {
	simulate(t, func(f *fleet) {
		r := f.replica(0).start("job", "* * * * *", lasting(10*second), cronlock.AtLeastOnce())
		f.until(65 * second)
		r.die()
		f.until(5*minute + 10*second)
		f.trio(lasting(10*second), cronlock.AtLeastOnce())
		f.until(5*minute + 50*second)
		f.wantTicks(minute, minute)
	})
}

func TestOpenTickRunsBeforeALaterOne(t *testing.T) {
	simulate(t, func(f *fleet) {
		runner := f.replica(0).start("job", "* * * * *", lasting(10*second), cronlock.AtLeastOnce())
		other := f.replica(0).start("job", "* * * * *", lasting(10*second), cronlock.AtLeastOnce())
		f.until(30 * second)
		other.scheduler.Stop() // so that it does not stand by
		f.until(65 * second)
		runner.die()
		f.until(100 * second)
		other.scheduler.Start()
		f.until(170 * second)
		f.wantTicks(minute, minute, 2*minute)
	})
}

func TestTickThatOutlastsMaxHoldIsNotRepeated(t *testing.T) {
	simulate(t, func(f *fleet) {
		f.trio(lasting(time.Hour), cronlock.AtLeastOnce(), cronlock.With(core.MaxHold(5*second)))
		f.until(110 * second)
		f.wantTicks(minute)
	})
}

func TestCatchUpRunsTheLatestMissedTickOnce(t *testing.T) {
	for _, c := range []struct {
		name     string
		down, up time.Duration
		opts     []cronlock.Option
		want     []time.Duration
		tooOld   int
	}{
		{"several missed", 90 * second, 270 * second, modes["catching up"], []time.Duration{minute, 4 * minute}, 0},
		{"the first ever missed", 30 * second, 90 * second, modes["catching up"], []time.Duration{minute}, 0},
		{"none missed", 70 * second, 90 * second, modes["catching up"], []time.Duration{minute}, 0},
		{"a new job", 20 * second, 30 * second, modes["catching up"], nil, 0},
		{"too old", 90 * second, 270 * second, []cronlock.Option{cronlock.CatchUp(20 * second)}, []time.Duration{minute}, 3},
		{"not asked for", 90 * second, 270 * second, nil, []time.Duration{minute}, 0},
	} {
		t.Run(c.name, func(t *testing.T) {
			simulate(t, func(f *fleet) {
				f.until(10 * second)
				r := f.replica(0).start("job", "* * * * *", lasting(0), c.opts...)
				f.until(c.down)
				r.Stop()
				f.until(c.up)
				f.trio(lasting(time.Millisecond), c.opts...)
				f.until(c.up + 20*second)
				f.wantTicks(c.want...)
				f.wantSkips(cronlock.ReasonMissed, c.tooOld)
			})
		})
	}
}
