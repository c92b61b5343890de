package core

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// The kinds of failure, for use with [errors.Is]. A call whose context ended
// matches [context.Canceled] or [context.DeadlineExceeded] instead.
var (
	// ErrBusy means that the store answered, and the key was not free in time.
	ErrBusy = errors.New("lock is busy")
	// ErrLost means that a hold ended before its unlock. Another holder may
	// have run beside the last of the work.
	ErrLost = errors.New("lock was lost")
	// ErrUnavailable means that the store could not say who holds the key.
	ErrUnavailable = errors.New("lock store is unavailable")
	// ErrUpgrade means that the context holds the key under a weaker claim, so
	// that the call would wait for itself.
	ErrUpgrade = errors.New("key is already held under a weaker claim")
	// ErrInvalid means that a claim or an option is malformed.
	ErrInvalid = errors.New("invalid lock request")
)

// Details that accompany one of the kinds above.
var (
	// ErrBroken accompanies [ErrLost] after [Locker.Break].
	ErrBroken = errors.New("broken by an operator")
	// ErrMaxHold accompanies [ErrLost] once [MaxHold] has passed.
	ErrMaxHold = errors.New("held for longer than MaxHold")
	// ErrClosed accompanies [ErrUnavailable] after [Locker.Shutdown] or the
	// store's Close, and [ErrLost] for the holds that Close ended.
	ErrClosed = errors.New("shut down")
)

var (
	errExpired  = errors.New("the lease ran out before the store confirmed a renewal")
	errUnlocked = errors.New("the outer hold was unlocked")
	errSilent   = errors.New("it did not answer in time")
	errPaused   = errors.New("it has lost data, and grants nothing until earlier leases have run out")
)

// Error is the type of every error that a [Locker] itself reports.
type Error struct {
	Key string // the key at fault, or else the claim's first
	Ran bool   // the work had started, so its effects may stand
	Err error
}

// Error names the key and the cause.
func (e *Error) Error() string {
	if e.Key == "" {
		return "pawl: " + e.Err.Error()
	}
	return fmt.Sprintf("pawl: %.*q: %v", MaxKeyLen, e.Key, e.Err)
}

// Unwrap returns the cause.
func (e *Error) Unwrap() error { return e.Err }

func invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrInvalid, fmt.Sprintf(format, args...))
}

// lost makes reason match ErrLost.
func lost(reason error) error {
	if errors.Is(reason, ErrLost) {
		return reason
	}
	return fmt.Errorf("%w: %w", ErrLost, reason)
}

// endsEntry reports whether a store's error says that an entry is finished,
// rather than that the store could not be asked.
func endsEntry(err error) bool {
	return errors.Is(err, ErrLost) || errors.Is(err, ErrBroken)
}

// refused reports whether a store would give the same error if asked again.
func refused(err error) bool {
	return errors.Is(err, ErrClosed) || errors.Is(err, ErrInvalid) || errors.Is(err, errors.ErrUnsupported)
}

// unavailable translates a store's error for callers.
func unavailable(err error) error {
	switch {
	case errors.Is(err, context.DeadlineExceeded), errors.Is(err, context.Canceled):
		// Not wrapped: the store's timeout must not pass for the caller's.
		return fmt.Errorf("%w: %s", ErrUnavailable, err.Error())
	case errors.Is(err, ErrUnavailable), errors.Is(err, ErrInvalid), errors.Is(err, errors.ErrUnsupported):
		return err
	}
	return fmt.Errorf("%w: %w", ErrUnavailable, err)
}

// over reports whether ctx has ended. A client that copies the deadline to its
// socket can fail just before the context's own timer fires, so over waits for
// a timer that is due.
func over(ctx context.Context) bool {
	if deadline, ok := ctx.Deadline(); ok && ctx.Done() != nil && !time.Now().Before(deadline) {
		<-ctx.Done()
	}
	return ctx.Err() != nil
}

// ended says why ctx is done, matching both its error and its cause.
func ended(ctx context.Context) error {
	err, cause := ctx.Err(), context.Cause(ctx)
	if errors.Is(cause, err) {
		return cause
	}
	return fmt.Errorf("%w: %w", err, cause)
}

// storeError translates the failure of a store call that was made on ctx.
func storeError(ctx context.Context, key string, err error) error {
	switch {
	case err == nil:
		return nil
	case over(ctx):
		return &Error{Key: key, Err: ended(ctx)}
	}
	return &Error{Key: key, Err: unavailable(err)}
}
