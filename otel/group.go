package otel

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/pawl-go/pawl/core"
)

const (
	outcomeAcquired    = "acquired"
	outcomeBusy        = "busy"
	outcomeCancelled   = "cancelled"
	outcomeUnavailable = "unavailable"

	// reasonUnlocked is the one loss that a nested hold does not share with the
	// hold around it.
	reasonUnlocked = "unlocked"
)

var (
	outcomes    = []string{outcomeAcquired, outcomeBusy, outcomeCancelled, outcomeUnavailable, "lost", "invalid"}
	lossReasons = []string{"expired", "gone", "broken", "max_hold", "closed", reasonUnlocked}
)

// A group measures the calls that have one name.
type group struct {
	metrics *metrics
	name    attribute.KeyValue
	named   metric.MeasurementOption

	// Ready-made arguments, so that a lock cycle builds no attributes.
	byOutcome   map[string]outcomeOptions
	recordNamed []metric.RecordOption

	waiting, standingBy atomic.Int64

	mu             sync.Mutex
	holders        int64
	oldest, newest *call // the holders, leaders apart, in order of age
}

type outcomeOptions struct {
	add    []metric.AddOption
	record []metric.RecordOption
}

// newGroup starts the counters at 0: Prometheus sees no increase in a series
// that first appears as 1, and the first loss is the one that matters.
func newGroup(m *metrics, name string) *group {
	ctx := context.Background()
	g := &group{metrics: m, name: nameKey.String(name), byOutcome: make(map[string]outcomeOptions)}
	g.named = metric.WithAttributes(g.name)
	g.recordNamed = []metric.RecordOption{g.named}
	for _, outcome := range outcomes {
		attrs := g.with(outcomeKey, outcome)
		g.byOutcome[outcome] = outcomeOptions{[]metric.AddOption{attrs}, []metric.RecordOption{attrs}}
		m.acquisitions.Add(ctx, 0, attrs)
	}
	for _, reason := range lossReasons {
		m.losses.Add(ctx, 0, g.with(reasonKey, reason))
	}
	for _, counter := range []metric.Int64Counter{m.renewalFailures, m.releaseFailures, m.refusals} {
		counter.Add(ctx, 0, g.named)
	}
	return g
}

func (g *group) with(key attribute.Key, value string) metric.MeasurementOption {
	return metric.WithAttributes(g.name, key.String(validText(value)))
}

// queue returns the count that the caller of e is in while it waits.
func (g *group) queue(e *core.Event) *atomic.Int64 {
	if e.Standby {
		return &g.standingBy
	}
	return &g.waiting
}

func (g *group) acquired(ctx context.Context, c *call, e *core.Event) {
	g.queue(e).Add(-1)
	if e.Nested {
		return // the outer hold stands for it
	}
	g.enter(c, e.Standby)
	g.settle(ctx, outcomeAcquired, e)
}

func (g *group) failed(ctx context.Context, e *core.Event) {
	g.queue(e).Add(-1)
	if e.Standby && (e.Reason == outcomeBusy || e.Reason == outcomeCancelled) {
		return // never having led is no failure
	}
	g.settle(ctx, e.Reason, e)
}

func (g *group) settle(ctx context.Context, outcome string, e *core.Event) {
	opts := g.byOutcome[outcome]
	g.metrics.acquisitions.Add(ctx, 1, opts.add...)
	if !e.Standby {
		g.metrics.waitTime.Record(ctx, e.Waited.Seconds(), opts.record...)
	}
}

func (g *group) lost(ctx context.Context, c *call, e *core.Event) {
	g.leave(c)
	if !e.Nested || e.Reason == reasonUnlocked {
		g.metrics.losses.Add(ctx, 1, g.with(reasonKey, e.Reason))
	}
}

func (g *group) released(ctx context.Context, c *call, e *core.Event) {
	g.leave(c)
	if !e.Nested && !e.Standby {
		g.metrics.holdTime.Record(ctx, e.Held.Seconds(), g.recordNamed...)
	}
}

// count records an event that is no step of a call.
func (g *group) count(ctx context.Context, e *core.Event) {
	switch m := g.metrics; e.Kind {
	case core.EventRenewFailed:
		m.renewalFailures.Add(ctx, 1, g.named)
	case core.EventReleaseFailed:
		m.releaseFailures.Add(ctx, 1, g.named)
	case core.EventFenced:
		m.refusals.Add(ctx, 1, g.named)
	case core.EventSkipped:
		m.skips.Add(ctx, 1, g.with(reasonKey, e.Reason))
	case core.EventRan:
		var failures int64
		if e.Err != nil {
			failures = 1
		}
		m.runs.Add(ctx, 1-failures, g.with(outcomeKey, "succeeded"))
		m.runs.Add(ctx, failures, g.with(outcomeKey, "failed"))
	default:
	}
}

// enter counts c as a holder. A leader holds for as long as it can, so its age
// would only hide that of a stuck hold.
func (g *group) enter(c *call, leader bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.holders++
	c.holding = true
	if leader {
		return
	}
	c.since, c.older = time.Now(), g.newest
	if g.newest == nil {
		g.oldest = c
	} else {
		g.newest.newer = c
	}
	g.newest = c
}

// leave undoes enter, if c is a holder.
func (g *group) leave(c *call) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if !c.holding {
		return
	}
	g.holders--
	if c.older != nil {
		c.older.newer = c.newer
	} else if g.oldest == c {
		g.oldest = c.newer
	}
	if c.newer != nil {
		c.newer.older = c.older
	} else if g.newest == c {
		g.newest = c.older
	}
	c.holding, c.older, c.newer = false, nil, nil
}

func (g *group) holds() (holders int64, oldest time.Duration) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.oldest != nil {
		oldest = time.Since(g.oldest.since)
	}
	return g.holders, oldest
}
