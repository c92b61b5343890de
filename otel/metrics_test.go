package otel_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.opentelemetry.io/otel/attribute"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.uber.org/goleak"

	"github.com/pawl-go/pawl/core"
	"github.com/pawl-go/pawl/core/memstore"
	"github.com/pawl-go/pawl/otel"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var key = core.Key("k")

// A world is an observed Locker, and what it has exported.
type world struct {
	*testing.T
	store  *memstore.Store
	locks  *core.Locker
	reader *sdkmetric.ManualReader
	meters *sdkmetric.MeterProvider
	spans  *tracetest.SpanRecorder
	traces *sdktrace.TracerProvider
}

func newWorld(t *testing.T) *world {
	w := &world{T: t, store: memstore.New(), reader: sdkmetric.NewManualReader(), spans: tracetest.NewSpanRecorder()}
	w.meters = sdkmetric.NewMeterProvider(sdkmetric.WithReader(w.reader))
	w.traces = sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(w.spans))
	w.locks = core.New(w.store, core.Name("n"), otel.Observe(otel.WithMeterProvider(w.meters), otel.WithTracerProvider(w.traces)))
	return w
}

func inBubble(t *testing.T, test func(*world)) {
	synctest.Test(t, func(t *testing.T) { test(newWorld(t)) })
}

// series returns each value by "metric label...". A histogram's is its sum.
func (w *world) series() map[string]float64 {
	var all metricdata.ResourceMetrics
	w.must(w.reader.Collect(w.Context(), &all))
	found := make(map[string]float64)
	for _, m := range all.ScopeMetrics[0].Metrics {
		put := func(attrs attribute.Set, value float64) {
			id := []string{strings.TrimPrefix(m.Name, "pawl.")}
			for _, attr := range attrs.ToSlice() {
				id = append(id, attr.Value.AsString())
			}
			found[strings.Join(id, " ")] = value
		}
		switch data := m.Data.(type) {
		case metricdata.Sum[int64]:
			for _, p := range data.DataPoints {
				put(p.Attributes, float64(p.Value))
			}
		case metricdata.Gauge[float64]:
			for _, p := range data.DataPoints {
				put(p.Attributes, p.Value)
			}
		case metricdata.Histogram[float64]:
			for _, p := range data.DataPoints {
				put(p.Attributes, p.Sum)
			}
		}
	}
	return found
}

// want checks the given series, and that all others are 0.
func (w *world) want(want map[string]float64) {
	w.Helper()
	synctest.Wait()
	got := w.series()
	for id := range want {
		got[id] += 0
	}
	for id, value := range got {
		if value != want[id] {
			w.Errorf("%s is %v, want %v", id, value, want[id])
		}
	}
}

func (w *world) must(err error) {
	w.Helper()
	if err != nil {
		w.Fatal(err)
	}
}

func (w *world) hold(l *core.Locker, c core.Claim, opts ...core.Option) func() error {
	_, unlock, err := l.Lock(w.Context(), c, opts...)
	w.must(err)
	return unlock
}

func lasting(d time.Duration) func(context.Context) error {
	return func(context.Context) error {
		time.Sleep(d)
		return nil
	}
}

func TestTheWaitTheHoldAndTheOutcomeAreRecorded(t *testing.T) {
	inBubble(t, func(w *world) {
		unlock := w.hold(core.New(w.store), key)
		_ = w.locks.Do(w.Context(), key, lasting(0), core.Wait(50*time.Millisecond))
		time.AfterFunc(200*time.Millisecond, func() { _ = unlock() })
		w.must(w.locks.Do(w.Context(), key, lasting(100*time.Millisecond)))
		w.want(map[string]float64{
			"lock.acquisitions n busy": 1, "lock.wait.duration n busy": 0.05,
			"lock.acquisitions n acquired": 1, "lock.wait.duration n acquired": 0.2, "lock.hold.duration n": 0.1,
		})
	})
}

func TestNeitherKeysNorRunawayNamesAddSeries(t *testing.T) {
	w := newWorld(t)
	w.locks = core.New(w.store, otel.Observe(otel.WithMeterProvider(w.meters)))
	growth := func(from, to int, name func(int) string) int {
		before := len(w.series())
		for i := from; i < to; i++ {
			w.must(w.locks.Do(w.Context(), core.Key(fmt.Sprint(i)), lasting(0), core.Name(name(i))))
		}
		return len(w.series()) - before
	}
	w.must(w.locks.Do(w.Context(), key, lasting(0)))
	if n := growth(0, 10_000, func(int) string { return "" }); n != 0 {
		t.Errorf("10,000 keys added %d series", n)
	}
	own := func(i int) string { return fmt.Sprint("\xff", i) }
	growth(0, 400, own)
	if n := growth(400, 800, own); n != 0 || w.series()["lock.acquisitions _OTHER acquired"] != 501 {
		t.Errorf("names past the limit added %d series, or were not counted", n)
	}
}

func TestGaugesCountMemoryWaitersAndTheOldestHoldOfAllLockers(t *testing.T) {
	inBubble(t, func(w *world) {
		second := core.New(w.store, core.Name("n"), otel.Observe(otel.WithMeterProvider(w.meters)))
		var unlocks []func() error
		for i, l := range []*core.Locker{w.locks, second, w.locks, second} {
			unlocks = append(unlocks, w.hold(l, core.Key(fmt.Sprint(i))))
			time.Sleep(time.Second)
		}
		var waiters sync.WaitGroup
		for range 5 {
			waiters.Go(func() { _ = w.locks.Do(w.Context(), core.Key("2"), lasting(0)) })
		}
		for _, step := range []struct{ holders, waiters, oldest, unlock int }{{4, 5, 4, 1}, {3, 5, 4, 0}, {2, 5, 2, 3}, {1, 5, 2, 2}, {0, 0, 0, 2}} {
			synctest.Wait()
			s := w.series()
			got := [3]float64{s["lock.holders n"], s["lock.waiters n"], s["lock.oldest_hold.age n"]}
			if want := [3]float64{float64(step.holders), float64(step.waiters), float64(step.oldest)}; got != want {
				w.Errorf("holders, waiters and age are %v, want %v", got, want)
			}
			w.must(unlocks[step.unlock]())
		}
		waiters.Wait()
	})
}

func TestStandbysAreNotContentionAndLeadersAreNotStuck(t *testing.T) {
	inBubble(t, func(w *world) {
		ctx, stop := context.WithCancel(w.Context())
		var replicas sync.WaitGroup
		for range 3 {
			replicas.Go(func() {
				_ = w.locks.Lead(ctx, "k", func(ctx context.Context) error {
					<-ctx.Done()
					time.Sleep(time.Second)
					return nil
				})
			})
		}
		time.Sleep(time.Minute)
		w.want(map[string]float64{"lock.acquisitions n acquired": 1, "lock.holders n": 1, "lock.standbys n": 2})
		stop()
		replicas.Wait()
		w.want(map[string]float64{"lock.acquisitions n acquired": 1})
	})
}

func TestALossCountsOnceHoweverDeepTheNesting(t *testing.T) {
	inBubble(t, func(w *world) {
		_ = w.locks.Do(w.Context(), key, func(ctx context.Context) error {
			return w.locks.Do(ctx, key, func(ctx context.Context) error {
				w.want(map[string]float64{"lock.acquisitions n acquired": 1, "lock.holders n": 1})
				<-ctx.Done()
				w.want(map[string]float64{"lock.acquisitions n acquired": 1, "lock.losses n max_hold": 1})
				return nil
			})
		}, core.MaxHold(time.Second))
		w.want(map[string]float64{"lock.acquisitions n acquired": 1, "lock.losses n max_hold": 1, "lock.hold.duration n": 1})
	})
}

func TestAnOutageShowsInRenewalsReleasesLossesAndOutcomes(t *testing.T) {
	inBubble(t, func(w *world) {
		brief, long := w.hold(w.locks, core.Key("brief")), w.hold(w.locks, core.Key("long"))
		w.store.SetDown(true)
		_ = brief()
		_ = w.locks.Do(w.Context(), key, lasting(0), core.Wait(0))
		time.Sleep(time.Minute)
		_ = long()
		w.store.SetDown(false)
		w.must(w.locks.Shutdown(w.Context()))
		got := w.series()
		for _, id := range []string{"lock.renewal.failures n", "lock.release.failures n", "lock.losses n expired", "lock.acquisitions n unavailable"} {
			if got[id] == 0 {
				w.Errorf("%s is 0", id)
			}
		}
	})
}

func TestRunsSkipsAndRefusalsAreCounted(t *testing.T) {
	inBubble(t, func(w *world) {
		failure := errors.New("no")
		for _, e := range []core.Event{
			{Kind: core.EventRan}, {Kind: core.EventRan}, {Kind: core.EventRan, Err: failure},
			{Kind: core.EventSkipped, Reason: "taken"}, {Kind: core.EventFenced, Err: failure},
		} {
			w.locks.Report(w.Context(), e)
		}
		w.want(map[string]float64{"job.runs n succeeded": 2, "job.runs n failed": 1, "job.skips n taken": 1, "fence.refusals n": 1})
		if _, ok := w.series()["lock.losses n expired"]; !ok {
			w.Error("losses do not start at 0, so Prometheus would miss the first")
		}
	})
}

// BenchmarkCycle shows what observing adds to a lock and unlock in memory.
func BenchmarkCycle(b *testing.B) {
	meters := otel.WithMeterProvider(sdkmetric.NewMeterProvider(sdkmetric.WithReader(sdkmetric.NewManualReader())))
	sampled := func(s sdktrace.Sampler) core.Option {
		return otel.Observe(meters, otel.WithTracerProvider(sdktrace.NewTracerProvider(sdktrace.WithSampler(s))))
	}
	run := func(name string, opts ...core.Option) {
		b.Run(name, func(b *testing.B) {
			locks, work := core.New(memstore.New(), opts...), lasting(0)
			for b.Loop() {
				if err := locks.Do(context.Background(), key, work); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
	run("bare")
	run("metrics", otel.Observe(meters))
	run("unsampled", sampled(sdktrace.NeverSample()))
	run("sampled", sampled(sdktrace.AlwaysSample()))
}
