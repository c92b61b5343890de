package otel

import (
	"context"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"

	"github.com/pawl-go/pawl/core"
)

// maxSpanKeys bounds a span's size, since a claim may have a thousand keys.
const maxSpanKeys = 32

const errorTypeKey = attribute.Key("error.type")

// startWait decides for both spans: a wait that is not recorded leaves the
// context as it was, and gets no hold span.
func (c *call) startWait(e *core.Event) {
	ctx, span := c.observer.tracer.Start(c.caller, "pawl.wait")
	if span.IsRecording() {
		c.Context, c.span = ctx, span
	}
}

// failWait marks the span as an error unless the caller was turned away or left,
// which is what a lock is for.
func (c *call) failWait(e *core.Event) {
	if c.span == nil {
		return
	}
	c.span.SetAttributes(describe(e, e.Reason)...)
	if e.Reason != outcomeBusy && e.Reason != outcomeCancelled {
		c.fail(e)
	}
	c.span.End()
}

// startHold ends the wait, and returns the work's context.
func (c *call) startHold(ctx context.Context, e *core.Event) context.Context {
	wait := c.span
	if wait == nil {
		return ctx
	}
	attrs := describe(e, outcomeAcquired)
	wait.SetAttributes(attrs...)
	wait.End()
	var opts []trace.SpanStartOption
	if !trace.SpanContextFromContext(c.caller).IsValid() {
		// With no parent the two are separate traces.
		opts = append(opts, trace.WithLinks(trace.Link{SpanContext: wait.SpanContext()}))
	}
	_, c.span = c.observer.tracer.Start(c.caller, "pawl.hold", opts...) //nolint:spancheck // endHold ends it
	c.span.SetAttributes(attrs[1:]...)
	return trace.ContextWithSpan(ctx, c.span)
}

func (c *call) loseHold(e *core.Event) {
	if c.span != nil {
		c.span.AddEvent("pawl.lost", trace.WithAttributes(reasonKey.String(e.Reason)))
		c.fail(e)
	}
}

func (c *call) endHold() {
	if c.span != nil {
		c.span.End()
	}
}

func (c *call) fail(e *core.Event) {
	c.span.SetAttributes(errorTypeKey.String(e.Reason))
	c.span.SetStatus(codes.Error, validText(e.Err.Error()))
}

// describe returns a wait's outcome, and then the attributes that it shares with
// its hold. A span gets them all in one call, since a second would copy the first.
func describe(e *core.Event, outcome string) []attribute.KeyValue {
	keys := e.Claim.Keys()
	shown := keys[:min(len(keys), maxSpanKeys)]
	for i, key := range shown {
		shown[i] = validText(key)
	}
	return []attribute.KeyValue{
		outcomeKey.String(outcome),
		nameKey.String(displayName(e.Name)),
		attribute.StringSlice("pawl.keys", shown),
		attribute.Int("pawl.key_count", len(keys)),
		attribute.Bool("pawl.exclusive", e.Claim.Exclusive()),
		attribute.Bool("pawl.nested", e.Nested),
		attribute.Bool("pawl.standby", e.Standby),
	}
}

// annotate notes on the current span what a fence or an adapter reported.
func annotate(ctx context.Context, e *core.Event) {
	span := trace.SpanFromContext(ctx)
	if !span.IsRecording() {
		return
	}
	var attrs []attribute.KeyValue
	if e.Reason != "" {
		attrs = append(attrs, reasonKey.String(validText(e.Reason)))
	}
	if e.Err != nil {
		attrs = append(attrs, attribute.String("exception.message", validText(e.Err.Error())))
	}
	span.AddEvent("pawl."+string(e.Kind), trace.WithAttributes(attrs...))
}
