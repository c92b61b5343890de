package core

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"
)

// lastID numbers the entries and marks of all Lockers, which may share a store.
var lastID atomic.Uint64

// A Locker takes locks from a [Store]. It is safe for concurrent use. Share one
// across a process: its goroutines pass a contended key among themselves with
// no round trip.
type Locker struct {
	store    Store
	defaults *config

	closing context.Context // ends when Shutdown begins
	close   context.CancelCauseFunc
	drained chan struct{} // closed when active reaches 0 after that

	// mu guards the fields below, and every line and entry. It is taken before
	// a hold's mutex, and never held across a call to the store or an observer.
	mu     sync.Mutex
	lines  map[lineKey]*line
	active int // tickets that have not left, and entries not yet released
	closed bool
}

// New returns a Locker on store, whose calls all start from the given defaults.
// It starts no goroutine.
func New(store Store, defaults ...Option) *Locker {
	l := &Locker{
		store:    store,
		defaults: defaultConfig().with(defaults),
		drained:  make(chan struct{}),
		lines:    make(map[lineKey]*line),
	}
	l.closing, l.close = context.WithCancelCause(context.Background())
	return l
}

// Do runs fn while holding c, and unlocks when fn returns or panics. The
// context given to fn is as for [Locker.Lock].
//
// If the lock is not taken, fn does not run. If the hold is lost, the error
// matches [ErrLost] as well as anything that fn returned. Otherwise Do returns
// what fn did.
func (l *Locker) Do(ctx context.Context, c Claim, fn func(context.Context) error, opts ...Option) (err error) {
	held, unlock, err := l.Lock(ctx, c, opts...)
	if err != nil {
		return err
	}
	defer func() { err = withLoss(err, unlock()) }()
	return fn(held)
}

// withLoss joins the work's error to the loss that its unlock reported.
func withLoss(err, loss error) error {
	if loss == nil {
		return err
	}
	lossErr, ok := errors.AsType[*Error](loss)
	if !ok || err == nil || errors.Is(loss, err) {
		return loss
	}
	return &Error{Key: lossErr.Key, Ran: true, Err: fmt.Errorf("%w; the work returned: %w", lossErr.Err, err)}
}

// Lock waits for every key of c, and holds them until unlock is called. On
// failure it holds nothing, and the error is an [*Error].
//
// The held context ends when ctx does, at unlock, or when the hold is lost: then
// its cause matches [ErrLost], and is set before the lock can pass to another.
// The end of ctx only asks the work to stop; renewal runs until unlock.
//
// Locking a key again with the held context skips the store and keeps the
// token. Such nested holds exclude each other, readers apart, so goroutines that
// share the context still go one at a time.
//
// Unlock returns an error matching [ErrLost] if the hold was lost, and otherwise
// nil, even if the store could not be told. Nested holds that are still open are
// lost. It may be called again, and from any goroutine, with the same result.
func (l *Locker) Lock(ctx context.Context, c Claim, opts ...Option) (held context.Context, unlock func() error, err error) {
	if c.none {
		return ctx, func() error { return nil }, nil
	}
	cfg, began := l.defaults.with(opts), time.Now()
	h := newHold(ctx, l, cfg, c)
	ctx = h.report(ctx, Event{Kind: EventWaiting})
	for {
		err = h.take(ctx, began)
		if err == nil {
			h.start(ctx, began)
			return h, h.unlock, nil
		}
		if !errors.Is(err, errStartOver) {
			h.report(ctx, Event{Kind: EventFailed, Waited: time.Since(began), Err: err, Reason: failureReason(err)})
			return nil, nil, err
		}
		h = newHold(ctx, l, cfg, c)
	}
}

// Shutdown refuses new holds with [ErrUnavailable], wakes waiters with the same,
// and asks the work under [Locker.Lead] to stop. It returns once every hold has
// been unlocked and its entry released, so that no successor has a lease to wait
// out. Other work is not interrupted, and may still lock the keys that it holds.
//
// If ctx ends first, Shutdown returns its error, and the holds that remain are
// still renewed. The store is left open.
func (l *Locker) Shutdown(ctx context.Context) error {
	l.mu.Lock()
	if !l.closed {
		l.closed = true
		l.close(ErrClosed)
		if l.active == 0 {
			close(l.drained)
		}
	}
	idle := l.active == 0
	l.mu.Unlock()
	if idle {
		return nil
	}
	select {
	case <-l.drained:
		return nil
	case <-ctx.Done():
		return &Error{Err: fmt.Errorf("shutting down with locks still held: %w", ended(ctx))}
	}
}

// finish counts off one ticket or entry. l.mu is held.
func (l *Locker) finish() {
	l.active--
	if l.closed && l.active == 0 {
		close(l.drained)
	}
}
