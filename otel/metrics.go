package otel

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"sync"
	"sync/atomic"

	global "go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/metric"
)

const (
	// maxNames bounds the series when a name comes from a caller, as the method
	// does in a gRPC proxy. It keeps each instrument within the SDK's own limit.
	maxNames  = 300
	otherName = "_OTHER"
)

// buckets are those that the semantic conventions advise for a request's
// duration, extended down to a round trip and up to a long job.
var buckets = []float64{
	0.0005, 0.001, 0.0025,
	0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.25, 0.5, 0.75, 1, 2.5, 5, 7.5, 10,
	30, 60, 300,
}

// metrics are the instruments of one provider.
type metrics struct {
	acquisitions, losses, renewalFailures, releaseFailures, refusals, runs, skips metric.Int64Counter

	waitTime, holdTime         metric.Float64Histogram
	holders, waiters, standbys metric.Int64ObservableUpDownCounter
	oldestHold                 metric.Float64ObservableGauge

	adding sync.Mutex
	groups atomic.Pointer[map[string]*group] // replaced, never changed
}

// byProvider lets Lockers share instruments. Apart, each would report an oldest
// hold of its own, and the SDK would keep the last rather than the oldest.
var byProvider sync.Map

func metricsOf(p metric.MeterProvider) *metrics {
	get, _ := byProvider.LoadOrStore(p, sync.OnceValue(func() *metrics { return newMetrics(p.Meter(ScopeName)) }))
	return get.(func() *metrics)()
}

func newMetrics(meter metric.Meter) *metrics {
	var errs [14]error
	m := new(metrics)
	m.groups.Store(&map[string]*group{})
	about, unit, advice := metric.WithDescription, metric.WithUnit, metric.WithExplicitBucketBoundaries(buckets...)

	m.acquisitions, errs[0] = meter.Int64Counter("pawl.lock.acquisitions", unit("{call}"), about("Calls that asked for a lock, by outcome."))
	m.losses, errs[1] = meter.Int64Counter("pawl.lock.losses", unit("{hold}"), about("Holds that ended before their unlock, by reason."))
	m.renewalFailures, errs[2] = meter.Int64Counter("pawl.lock.renewal.failures", unit("{call}"), about("Renewals that the store did not confirm."))
	m.releaseFailures, errs[3] = meter.Int64Counter("pawl.lock.release.failures", unit("{call}"), about("Releases that the store did not confirm."))
	m.refusals, errs[4] = meter.Int64Counter("pawl.fence.refusals", unit("{write}"), about("Stale writes that a fence refused."))
	m.runs, errs[5] = meter.Int64Counter("pawl.job.runs", unit("{run}"), about("Cron jobs and asynq tasks that ran, by outcome."))
	m.skips, errs[6] = meter.Int64Counter("pawl.job.skips", unit("{run}"), about("Cron jobs and asynq tasks that did not run, by reason."))
	m.waitTime, errs[7] = meter.Float64Histogram("pawl.lock.wait.duration", unit("s"), advice, about("Time from asking for a lock to the outcome."))
	m.holdTime, errs[8] = meter.Float64Histogram("pawl.lock.hold.duration", unit("s"), advice, about("Time from gaining a lock to its unlock."))
	m.holders, errs[9] = meter.Int64ObservableUpDownCounter("pawl.lock.holders", unit("{call}"), about("Calls that hold a lock."))
	m.waiters, errs[10] = meter.Int64ObservableUpDownCounter("pawl.lock.waiters", unit("{call}"), about("Calls that wait for a lock, in the store or in memory."))
	m.standbys, errs[11] = meter.Int64ObservableUpDownCounter("pawl.lock.standbys", unit("{call}"), about("Calls that stand by to lead."))
	m.oldestHold, errs[12] = meter.Float64ObservableGauge("pawl.lock.oldest_hold.age", unit("s"), about("How long the oldest open hold has lasted, leaders apart."))
	_, errs[13] = meter.RegisterCallback(m.collect, m.holders, m.waiters, m.standbys, m.oldestHold)
	if err := errors.Join(errs[:]...); err != nil {
		global.Handle(err)
	}
	return m
}

func (m *metrics) collect(_ context.Context, o metric.Observer) error {
	for _, g := range *m.groups.Load() {
		holders, oldest := g.holds()
		o.ObserveInt64(m.holders, holders, g.named)
		o.ObserveInt64(m.waiters, g.waiting.Load(), g.named)
		o.ObserveInt64(m.standbys, g.standingBy.Load(), g.named)
		o.ObserveFloat64(m.oldestHold, oldest.Seconds(), g.named)
	}
	return nil
}

func displayName(name string) string { return validText(cmp.Or(name, "unnamed")) }

// group returns the group of a [core.Name].
func (m *metrics) group(name string) *group {
	name = displayName(name)
	if g := (*m.groups.Load())[name]; g != nil {
		return g
	}
	m.adding.Lock()
	defer m.adding.Unlock()
	groups := *m.groups.Load()
	if groups[name] == nil && len(groups) >= maxNames {
		name = otherName
	}
	if groups[name] == nil {
		groups = maps.Clone(groups)
		groups[name] = newGroup(m, name)
		m.groups.Store(&groups)
	}
	return groups[name]
}
