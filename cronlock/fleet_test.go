package cronlock_test

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/robfig/cron/v3"
	"go.uber.org/goleak"

	"github.com/pawl-go/pawl/core"
	"github.com/pawl-go/pawl/core/memstore"
	"github.com/pawl-go/pawl/cronlock"
	"github.com/pawl-go/pawl/internal/rig"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(rig.Main(m)) }

// A fleet is the replicas of one service, and a record of what they did.
type fleet struct {
	t     *testing.T
	store *memstore.Store // nil on real servers
	began time.Time

	mu      sync.Mutex
	runs    []run
	events  []event
	running int
}

type run struct {
	by    *replica
	tick  time.Time
	at    time.Time
	token int64
}

type event struct {
	core.Event
	tick time.Time
}

type replica struct {
	*cronlock.Cron
	fleet     *fleet
	scheduler *cron.Cron
	locks     *core.Locker
	link      *memstore.Store
	skew      time.Duration
}

// simulate runs test on a fake clock, which starts at midnight UTC.
func simulate(t *testing.T, test func(f *fleet)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		test(&fleet{t: t, store: memstore.New(), began: time.Now()})
	})
}

func (f *fleet) replica(skew time.Duration, opts ...cron.Option) *replica {
	link := f.store.Peer()
	r := f.replicaOn(link, opts...)
	r.link, r.skew = link, skew
	r.Skew(skew)
	f.t.Cleanup(func() {
		<-r.Stop().Done()
		link.Close()
		time.Sleep(2 * core.DefaultTTL) // for the entries of a dead replica to be given up
	})
	return r
}

func (f *fleet) replicaOn(store core.Store, opts ...cron.Option) *replica {
	r := &replica{fleet: f, scheduler: cron.New(append([]cron.Option{cron.WithLocation(time.UTC)}, opts...)...)}
	r.locks = core.New(store, core.Observe(core.ObserverFunc(func(ctx context.Context, e core.Event) {
		if e.Kind == core.EventRan || e.Kind == core.EventSkipped {
			f.mu.Lock()
			defer f.mu.Unlock()
			f.events = append(f.events, event{e, cronlock.Tick(ctx)})
		}
	})))
	r.Cron = cronlock.New(r.scheduler, r.locks, cronlock.Logger(slog.New(slog.DiscardHandler)))
	f.t.Cleanup(func() { <-r.Stop().Done() })
	return r
}

// start adds a job that records its runs, and starts the scheduler.
func (r *replica) start(name, spec string, work func(context.Context) error, opts ...cronlock.Option) *replica {
	f := r.fleet
	f.t.Helper()
	id, err := r.AddFunc(name, spec, func(ctx context.Context) error {
		token, _ := core.Token(ctx, cronlock.Key(name))
		f.mu.Lock()
		f.runs = append(f.runs, run{r, cronlock.Tick(ctx), time.Now(), token})
		if f.running++; f.running > 1 {
			f.t.Errorf("the run for %v overlaps another", cronlock.Tick(ctx))
		}
		f.mu.Unlock()
		defer func() {
			f.mu.Lock()
			defer f.mu.Unlock()
			f.running--
		}()
		return work(ctx)
	}, opts...)
	if err != nil {
		f.t.Fatal(err)
	}
	if r.skew != 0 {
		entry := r.scheduler.Entry(id)
		r.scheduler.Remove(id)
		r.scheduler.Schedule(skewed{entry.Schedule, r.skew}, entry.Job)
	}
	r.Start()
	return r
}

// die cuts the replica off without a word to the store, as a crash does.
func (r *replica) die() {
	r.link.SetDown(true)
	r.Stop()
}

// skewed fires as a scheduler would whose clock is ahead by some time.
type skewed struct {
	cron.Schedule
	by time.Duration
}

func (s skewed) Next(t time.Time) time.Time { return s.Schedule.Next(t.Add(s.by)).Add(-s.by) }

// lasting returns work that takes d, unless its context ends first.
func lasting(d time.Duration) func(context.Context) error {
	return func(ctx context.Context) error {
		select {
		case <-time.After(d):
			return nil
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// until lets the fake clock run to d after the start.
func (f *fleet) until(d time.Duration) {
	time.Sleep(time.Until(f.began.Add(d)))
	synctest.Wait()
}

func (f *fleet) allRuns() []run {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Clone(f.runs)
}

// wantTicks checks the ticks that ran, in order, as times since the start.
func (f *fleet) wantTicks(want ...time.Duration) {
	f.t.Helper()
	var got []time.Duration
	for _, r := range f.allRuns() {
		got = append(got, r.tick.Sub(f.began))
	}
	if !slices.Equal(got, want) {
		f.t.Fatalf("these ticks ran: %v\nwant: %v", got, want)
	}
}

// outcomes returns the events of one kind, and of one reason if they are skips.
func (f *fleet) outcomes(kind core.EventKind, reason string) []event {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(f.events), func(e event) bool { return e.Kind != kind || e.Reason != reason })
}

func (f *fleet) wantSkips(reason string, want int) {
	f.t.Helper()
	if got := len(f.outcomes(core.EventSkipped, reason)); got != want {
		f.t.Errorf("%d skips as %q, want %d; all events: %v", got, reason, want, f.events)
	}
}

func multiples(step time.Duration, n int) []time.Duration {
	all := make([]time.Duration, n)
	for i := range all {
		all[i] = time.Duration(i+1) * step
	}
	return all
}
