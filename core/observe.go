package core

import (
	"context"
	"errors"
	"time"
)

// An Observer is told of each [Event]. It must be quick, and safe for
// concurrent use.
//
// A call that locks reports EventWaiting and then EventFailed, or else
// EventWaiting, EventAcquired, perhaps EventLost, and EventReleased. The context
// returned for EventWaiting and EventAcquired is passed to the later events of
// that call, and the work's context descends from it, so it must be ctx or
// derive from it. For other events the result is ignored.
type Observer interface {
	Observe(ctx context.Context, e Event) context.Context
}

// ObserverFunc makes an [Observer] of a function that only listens.
type ObserverFunc func(ctx context.Context, e Event)

// Observe calls f, and returns ctx.
func (f ObserverFunc) Observe(ctx context.Context, e Event) context.Context {
	f(ctx, e)
	return ctx
}

// An EventKind says what happened.
type EventKind string

// The kinds of event, with the fields that each sets beside Claim and Name.
const (
	EventWaiting       EventKind = "waiting"        // a call began
	EventAcquired      EventKind = "acquired"       // Waited
	EventFailed        EventKind = "failed"         // Waited, Err, Reason
	EventLost          EventKind = "lost"           // Held, Err, Reason
	EventReleased      EventKind = "released"       // Held; Err and Reason after a loss
	EventRenewFailed   EventKind = "renew_failed"   // Err
	EventReleaseFailed EventKind = "release_failed" // Err
	EventFenced        EventKind = "fenced"         // a stale write was refused: Err
	EventRan           EventKind = "ran"            // a job or task ran: Err if it failed
	EventSkipped       EventKind = "skipped"        // a job or task did not run: Reason
)

// An Event is one step in the life of a lock.
type Event struct {
	Kind    EventKind
	Claim   Claim
	Name    string // see the Name option
	Standby bool   // the caller is in Lead, so its wait is not contention
	Nested  bool   // the context already held every key
	Waited  time.Duration
	Held    time.Duration
	Err     error
	// Reason is one word from a small set, fit for a metric's label. A failure
	// is busy, unavailable, cancelled, lost or invalid. A loss is expired,
	// gone, broken, max_hold, closed or unlocked.
	Reason string
}

// Report tells the observers of the innermost hold in ctx of an event that
// happened under it, such as [EventFenced]. Without a hold it does nothing.
func Report(ctx context.Context, e Event) {
	if h := holdIn(ctx); h != nil {
		h.cfg.report(ctx, e)
	}
}

// Report tells the observers of l, and any in opts, of an event that an adapter
// saw outside a hold, such as [EventSkipped].
func (l *Locker) Report(ctx context.Context, e Event, opts ...Option) {
	l.defaults.with(opts).report(ctx, e)
}

func (c *config) report(ctx context.Context, e Event) context.Context {
	e.Name, e.Standby = c.name, c.standby
	for _, o := range c.observers {
		if o == nil {
			continue
		}
		if derived := o.Observe(ctx, e); e.Kind == EventWaiting || e.Kind == EventAcquired {
			ctx = derived
		}
	}
	return ctx
}

func failureReason(err error) string {
	switch {
	case errors.Is(err, ErrUnavailable):
		return "unavailable"
	case errors.Is(err, context.Canceled), errors.Is(err, context.DeadlineExceeded):
		return "cancelled"
	case errors.Is(err, ErrBusy):
		return "busy"
	case errors.Is(err, ErrLost):
		return "lost"
	}
	return "invalid"
}

func lossReason(err error) string {
	switch {
	case err == nil:
		return ""
	case errors.Is(err, errExpired):
		return "expired"
	case errors.Is(err, ErrBroken):
		return "broken"
	case errors.Is(err, ErrMaxHold):
		return "max_hold"
	case errors.Is(err, ErrClosed):
		return "closed"
	case errors.Is(err, errUnlocked):
		return "unlocked"
	}
	return "gone"
}
