package cronlock_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"testing"
	"time"
	_ "time/tzdata"

	"github.com/robfig/cron/v3"

	"github.com/pawl-go/pawl/core"
	"github.com/pawl-go/pawl/core/memstore"
	"github.com/pawl-go/pawl/cronlock"
)

const (
	second = time.Second
	minute = time.Minute
)

var modes = map[string][]cronlock.Option{
	"at most once":  nil,
	"at least once": {cronlock.AtLeastOnce()},
	"catching up":   {cronlock.CatchUp(time.Hour)},
}

func inEveryMode(t *testing.T, test func(f *fleet, opts ...cronlock.Option)) {
	for name, opts := range modes {
		t.Run(name, func(t *testing.T) { simulate(t, func(f *fleet) { test(f, opts...) }) })
	}
}

func TestSkewedReplicasRunEachTickOnce(t *testing.T) {
	inEveryMode(t, func(f *fleet, opts ...cronlock.Option) {
		f.until(10 * second)
		for _, skew := range []time.Duration{-2 * second, 0, 2 * second} {
			f.replica(skew).start("job", "* * * * *", lasting(5*time.Millisecond), opts...)
		}
		f.until(100*minute + 30*second)

		f.wantTicks(multiples(minute, 100)...)
		f.wantSkips(cronlock.ReasonTaken, 200)
		var last int64
		for _, r := range f.allRuns() {
			if r.token <= last {
				f.t.Fatalf("token %d follows %d", r.token, last)
			}
			last = r.token
		}
	})
}

func TestReplicasThatWakeTogetherRunEachTickOnce(t *testing.T) {
	inEveryMode(t, func(f *fleet, opts ...cronlock.Option) {
		for range 5 {
			f.replica(0, cron.WithSeconds()).start("job", "* * * * * *", lasting(time.Millisecond), opts...)
		}
		f.until(100*second + second/2)
		f.wantTicks(multiples(second, 100)...)
		f.wantSkips(cronlock.ReasonTaken, 400)
	})
}

func TestSlowClockTakesOverWithoutRepeatingTicks(t *testing.T) {
	simulate(t, func(f *fleet) {
		fast := f.replica(0, cron.WithSeconds()).start("job", "* * * * * *", lasting(time.Millisecond))
		f.until(3 * second)
		f.replica(-2500*time.Millisecond, cron.WithSeconds()).start("job", "* * * * * *", lasting(time.Millisecond))
		f.until(10*second + second/4)
		fast.Stop()
		f.until(23 * second)
		f.wantTicks(multiples(second, 20)...)
		f.wantSkips(cronlock.ReasonLate, 9)
	})
}

func TestEveryIsAlignedToTheEpoch(t *testing.T) {
	simulate(t, func(f *fleet) {
		for i := range 3 {
			f.until(time.Duration(i)*20*second + 7*second)
			f.replica(time.Duration(i-1)*2*second).start("job", "@every 1m", lasting(5*time.Millisecond))
		}
		f.until(100*minute + 30*second)
		f.wantTicks(multiples(minute, 100)...)
	})
	simulate(t, func(f *fleet) {
		// 11 s divides neither a day nor the time from Go's zero time to the epoch.
		f.replica(0).start("job", "@every 11s", lasting(0))
		f.until(110 * second)
		runs := f.allRuns()
		if len(runs) != 10 || slices.ContainsFunc(runs, func(r run) bool { return r.tick.Unix()%11 != 0 }) {
			f.t.Errorf("got %v, want 10 ticks at multiples of 11 s", runs)
		}
	})
}

func TestLongJobNeverOverlapsItself(t *testing.T) {
	inEveryMode(t, func(f *fleet, opts ...cronlock.Option) {
		f.until(10 * second)
		for _, skew := range []time.Duration{-2 * second, 0, 2 * second} {
			f.replica(skew).start("job", "* * * * *", lasting(150*second), opts...)
		}
		f.until(9*minute + 45*second)
		f.wantTicks(1*minute, 4*minute, 7*minute)
		f.wantSkips(cronlock.ReasonOverlap, 6*3)
	})
}

func TestTicksFollowTheZoneThroughDaylightSaving(t *testing.T) {
	york, err := time.LoadLocation("America/New_York")
	if err != nil {
		t.Fatal(err)
	}
	spring, autumn := time.Date(2000, 4, 1, 0, 0, 0, 0, york), time.Date(2000, 10, 28, 0, 0, 0, 0, york)
	for _, c := range []struct {
		spec string
		zone *time.Location
		from time.Time
		want string
	}{
		{"0 9 * * *", york, spring, "[1 09:00 EST 2 09:00 EDT 3 09:00 EDT]"},
		{"CRON_TZ=America/New_York 0 9 * * *", time.UTC, autumn, "[28 09:00 EDT 29 09:00 EST 30 09:00 EST]"},
		{"30 2 * * *", york, spring, "[1 02:30 EST 3 02:30 EDT]"},
		{"30 1 * * *", york, autumn, "[28 01:30 EDT 29 01:30 EDT 29 01:30 EST 30 01:30 EST]"},
		{"0,30 0-2 29 * *", york, autumn, "[29 00:00 EDT 29 00:30 EDT 29 01:00 EDT 29 01:30 EDT 29 01:00 EST 29 01:30 EST 29 02:00 EST 29 02:30 EST]"},
	} {
		simulate(t, func(f *fleet) {
			time.Sleep(time.Until(c.from))
			for _, skew := range []time.Duration{-2 * second, 0, 2 * second} {
				f.replica(skew, cron.WithLocation(c.zone)).start("job", c.spec, lasting(time.Millisecond))
			}
			time.Sleep(70 * time.Hour)
			var got []string
			for _, r := range f.allRuns() {
				if r.tick.Location() != c.zone {
					f.t.Errorf("%s: the tick is in %v, want %v", c.spec, r.tick.Location(), c.zone)
				}
				got = append(got, r.tick.In(york).Format("2 15:04 MST"))
			}
			if fmt.Sprint(got) != c.want {
				f.t.Errorf("%s ran at %v, want %s", c.spec, got, c.want)
			}
		})
	}
}

func TestJobThatStartsLateKnowsItsTick(t *testing.T) {
	simulate(t, func(f *fleet) {
		delay := func(j cron.Job) cron.Job {
			return cron.FuncJob(func() {
				time.Sleep(45 * second)
				j.Run()
			})
		}
		f.replica(0, cron.WithChain(delay)).start("job", "* * * * *", lasting(0))
		f.until(3*minute + 50*second)
		f.wantTicks(multiples(minute, 3)...)
	})
}

func TestLatestAgreesWithTheScheduler(t *testing.T) {
	parser := cron.NewParser(cron.Second | cron.Minute | cron.Hour | cron.Dom | cron.Month | cron.Dow)
	random := rand.New(rand.NewPCG(1, 2))
	for _, zone := range []string{"UTC", "America/New_York", "America/Santiago", "Asia/Kathmandu"} {
		for _, spec := range []string{"0 30 1 * * *", "0 0 0 * * 0", "*/7 59 2 1-3 * *", "0 0 12 29 2 *", "0 */20 * 1-7 4,9,11 *"} {
			schedule, err := parser.Parse("CRON_TZ=" + zone + " " + spec)
			if err != nil {
				t.Fatal(err)
			}
			tick := schedule.Next(time.Date(2024, 1, 1, 0, 0, 0, 0, time.UTC))
			for n := 0; n < 400 && tick.Year() < 2040; n++ {
				next := schedule.Next(tick)
				now := tick.Add(time.Duration(random.Int64N(int64(next.Sub(tick)))))
				if got := cronlock.Latest(schedule, now); !got.Equal(tick) {
					t.Fatalf("%s in %s: the latest tick at %v is %v, want %v", spec, zone, now, got, tick)
				}
				tick = next
			}
		}
	}
}

// counting counts the calls that a round trip stands behind.
type counting struct {
	*memstore.Store
	calls atomic.Int64
}

func (s *counting) Acquire(ctx context.Context, e core.Entry, notify func(core.Notice)) (core.Status, error) {
	s.calls.Add(1)
	return s.Store.Acquire(ctx, e, notify)
}

func (s *counting) Release(ctx context.Context, e core.Entry) error {
	s.calls.Add(1)
	return s.Store.Release(ctx, e)
}

func (s *counting) Raise(ctx context.Context, m core.Mark) (int64, error) {
	s.calls.Add(1)
	return s.Store.Raise(ctx, m)
}

func TestThousandJobsCostAFewCallsEach(t *testing.T) {
	simulate(t, func(f *fleet) {
		const jobs = 1000
		var ran atomic.Int64
		first, late := &counting{Store: f.store}, &counting{Store: f.store}
		delay := cron.WithChain(func(j cron.Job) cron.Job {
			return cron.FuncJob(func() {
				time.Sleep(10 * time.Millisecond)
				j.Run()
			})
		})
		for _, r := range []*replica{f.replicaOn(first), f.replicaOn(late, delay)} {
			for i := range jobs {
				if _, err := r.AddJob(fmt.Sprint("job", i), "* * * * *", cron.FuncJob(func() { ran.Add(1) })); err != nil {
					f.t.Fatal(err)
				}
			}
			r.Start()
		}
		f.until(minute + second)
		if ran.Load() != jobs || first.calls.Load() != 4*jobs || late.calls.Load() != jobs {
			f.t.Errorf("%d runs, for %d calls by the runner and %d by the other; want 1, 4 and 1 a job",
				ran.Load(), first.calls.Load(), late.calls.Load())
		}
	})
}

func TestMarkKeepsItsFormat(t *testing.T) {
	simulate(t, func(f *fleet) {
		r := f.replica(0).start("job", "* * * * *", lasting(5*second), cronlock.AtLeastOnce(), cronlock.CatchUp(time.Hour))
		want := func(name string, value int64) {
			if got, err := r.locks.Mark(f.t.Context(), name); got != value || err != nil {
				f.t.Errorf("mark %s is %d (%v), want %d", name, got, err, value)
			}
		}
		f.until(61 * second)
		want("cron-since/job", 946684800000)
		want("cron/job", 2*946684860000)
		if err := r.locks.Do(f.t.Context(), core.Key("cron/job"), lasting(0), core.Wait(0)); !errors.Is(err, core.ErrBusy) {
			f.t.Errorf("locking the job's key gave %v, want ErrBusy", err)
		}
		f.until(70 * second)
		want("cron/job", 2*946684860000+1)
	})
}
