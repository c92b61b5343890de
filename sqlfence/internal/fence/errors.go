package fence

import (
	"context"
	"errors"
	"fmt"

	"github.com/pawl-go/pawl/core"
)

// Package sqlfence documents these.
var (
	ErrStale   = errors.New("sqlfence: stale token")
	ErrNoToken = errors.New("sqlfence: no token")
)

// StaleError says which token a fence refused. It matches ErrStale.
type StaleError struct {
	Key   string
	Token int64 // the caller's
	Fence int64 // the highest that the database has seen
}

// Error gives the key and both tokens.
func (e *StaleError) Error() string {
	return fmt.Sprintf("%v: %q has token %d, and its fence is at %d", ErrStale, e.Key, e.Token, e.Fence)
}

// Unwrap returns ErrStale.
func (e *StaleError) Unwrap() error { return ErrStale }

// Invalid returns an error that matches core.ErrInvalid.
func Invalid(format string, args ...any) error {
	return fmt.Errorf("sqlfence: %w: %s", core.ErrInvalid, fmt.Sprintf(format, args...))
}

func notExclusive(what string) error {
	return fmt.Errorf("%w: %w: %s is shared or counted, and only an exclusive hold can be fenced", ErrNoToken, core.ErrInvalid, what)
}

// withCause adds to err the loss of a hold in ctx, and why ctx has ended. Drivers
// say only "canceled" or "bad connection" when the reason is a lost lock.
func withCause(ctx context.Context, err error) error {
	for _, cause := range []error{core.Lost(ctx), context.Cause(ctx)} {
		if cause != nil && !errors.Is(err, cause) {
			err = fmt.Errorf("%w (%w)", err, cause)
		}
	}
	return err
}
