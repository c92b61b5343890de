// Package otel reports a Locker's work to OpenTelemetry, as spans and metrics.
//
// Keys go on spans only. Metrics carry [core.Name], so their number does not
// grow with the keys. The files alerts.yml and dashboard.json in this folder
// hold Prometheus alert rules and a Grafana dashboard for them.
package otel

import (
	"context"
	"strings"
	"time"

	global "go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/pawl-go/pawl/core"
)

// ScopeName is the instrumentation scope of the spans and metrics.
const ScopeName = "github.com/pawl-go/pawl/otel"

const (
	nameKey    = attribute.Key("pawl.name")
	outcomeKey = attribute.Key("pawl.outcome")
	reasonKey  = attribute.Key("pawl.reason")
)

// An Option adjusts [Observe].
type Option func(*config)

type config struct {
	traces  trace.TracerProvider
	metrics metric.MeterProvider
}

// WithTracerProvider sends spans to p. The default, also for nil, is the global
// provider.
func WithTracerProvider(p trace.TracerProvider) Option {
	return func(c *config) { c.traces = p }
}

// WithMeterProvider sends metrics to p. The default, also for nil, is the global
// provider.
func WithMeterProvider(p metric.MeterProvider) Option {
	return func(c *config) { c.metrics = p }
}

// Observe returns the option that traces and measures locks. Give it to
// [core.New], and it covers the adapters and fences on that Locker too. Lockers
// that share a meter provider add up in its metrics.
func Observe(opts ...Option) core.Option {
	var c config
	for _, opt := range opts {
		opt(&c)
	}
	if c.traces == nil {
		c.traces = global.GetTracerProvider()
	}
	if c.metrics == nil {
		c.metrics = global.GetMeterProvider()
	}
	return core.Observe(&observer{tracer: c.traces.Tracer(ScopeName), metrics: metricsOf(c.metrics)})
}

type observer struct {
	tracer  trace.Tracer
	metrics *metrics
}

// A call is one call that locks, and the context that leads its later events
// back to it. Its observer is the context key.
type call struct {
	context.Context
	observer *observer
	group    *group

	caller context.Context // the parent of both spans
	span   trace.Span      // of the wait and then of the hold; nil if not recorded

	// The group's mutex guards the rest.
	holding      bool
	since        time.Time
	older, newer *call
}

func (c *call) Value(key any) any {
	if o, ok := key.(*observer); ok && o == c.observer {
		return c
	}
	return c.Context.Value(key)
}

func (o *observer) Observe(ctx context.Context, e core.Event) context.Context {
	switch e.Kind {
	case core.EventWaiting:
		c := &call{Context: ctx, caller: ctx, observer: o, group: o.metrics.group(e.Name)}
		c.group.queue(&e).Add(1)
		c.startWait(&e)
		return c
	case core.EventAcquired, core.EventFailed, core.EventLost, core.EventReleased:
		if c, ok := ctx.Value(o).(*call); ok {
			return c.advance(ctx, &e)
		}
	default:
		o.metrics.group(e.Name).count(ctx, &e)
		annotate(ctx, &e)
	}
	return ctx
}

func (c *call) advance(ctx context.Context, e *core.Event) context.Context {
	switch e.Kind {
	case core.EventAcquired:
		c.group.acquired(ctx, c, e)
		return c.startHold(ctx, e)
	case core.EventFailed:
		c.group.failed(ctx, e)
		c.failWait(e)
	case core.EventLost:
		c.group.lost(ctx, c, e)
		c.loseHold(e)
	default:
		c.group.released(ctx, c, e)
		c.endHold()
	}
	return ctx
}

// validText makes s fit to export. A key may be any bytes, and one bad string
// fails a whole OTLP batch.
func validText(s string) string { return strings.ToValidUTF8(s, "\uFFFD") }
