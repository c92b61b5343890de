package core

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"
)

const (
	minLeadBackoff = 50 * time.Millisecond
	maxLeadBackoff = 2 * time.Second
)

// Lead runs fn in one process at a time, as the leader for key; the others
// stand by. When leadership is lost, fn's context ends, and once fn has returned
// Lead campaigns again. It also outlasts outages, with backoff. The Locker's
// default [Wait] and [MaxHold] do not apply, though those in opts do.
//
// Lead returns fn's result when fn returns as the leader. When ctx ends or
// [Locker.Shutdown] is called, it waits for fn and steps down; the error then
// matches that of ctx, or [ErrClosed], unless fn had a failure of its own.
func (l *Locker) Lead(ctx context.Context, key string, fn func(context.Context) error, opts ...Option) error {
	caller := ctx
	ctx, cancel := context.WithCancelCause(caller)
	defer cancel(nil)
	defer context.AfterFunc(l.closing, func() { cancel(ErrClosed) })()
	opts = append([]Option{Wait(Forever), MaxHold(Forever), func(c *config) { c.standby = true }}, opts...)
	ran := false
	lead := func(held context.Context) error {
		ran = true
		return fn(held)
	}
	stopped := func() error {
		if caller.Err() == nil { // so Shutdown ended ctx, and nothing was cancelled
			return &Error{Key: key, Ran: ran, Err: unavailable(ErrClosed)}
		}
		return &Error{Key: key, Ran: ran, Err: ended(ctx)}
	}

	for backoff := minLeadBackoff; ; backoff = min(2*backoff, maxLeadBackoff) {
		began := time.Now()
		again, err := l.term(ctx, key, lead, opts)
		if ctx.Err() != nil && (err == nil || errors.Is(err, ctx.Err()) || errors.Is(err, context.Cause(ctx))) {
			return stopped()
		}
		if !again {
			return err
		}
		if time.Since(began) > 2*maxLeadBackoff {
			backoff = minLeadBackoff
		}
		select {
		case <-time.After(backoff/2 + rand.N(backoff/2)):
		case <-ctx.Done():
			return stopped()
		}
	}
}

// term campaigns once, leads if it wins, and reports whether to campaign again.
// It goes by its own lock's fate, since fn's error may tell of other locks.
func (l *Locker) term(ctx context.Context, key string, fn func(context.Context) error, opts []Option) (again bool, err error) {
	held, unlock, err := l.Lock(ctx, Key(key), opts...)
	if err != nil {
		return errors.Is(err, ErrUnavailable) && !errors.Is(err, ErrClosed), err
	}
	defer func() { again = unlock() != nil }()
	return false, fn(held)
}
