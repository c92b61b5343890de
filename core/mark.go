package core

import (
	"context"
	"time"
)

// Mark returns the value of the named mark, or 0 if it was never raised or has
// expired. Marks are numbers that only rise, such as the last tick that a job
// ran for. They are named like keys, and are separate from them.
func (l *Locker) Mark(ctx context.Context, name string) (int64, error) {
	return l.raise(ctx, Mark{Name: name})
}

// RaiseMark sets the named mark to value, which must be positive, if that is
// greater than its current value. It returns the value before the call, so of
// all who raise a mark to one value, exactly one sees a smaller one.
//
// A call that raises the mark makes it expire after ttl, or never if ttl is 0
// or [Forever]. After an error the mark may or may not have been raised. Marks
// still work after [Locker.Shutdown], for the holders who are finishing.
func (l *Locker) RaiseMark(ctx context.Context, name string, value int64, ttl time.Duration) (previous int64, err error) {
	switch {
	case value < 1:
		return 0, &Error{Key: name, Err: invalid("the mark's value is %d, and must be at least 1", value)}
	case ttl < 0:
		return 0, &Error{Key: name, Err: invalid("the mark's ttl is %v, and must be at least 0", ttl)}
	case ttl == Forever:
		ttl = 0
	}
	return l.raise(ctx, Mark{Name: name, Value: value, TTL: ttl, ID: lastID.Add(1)})
}

func (l *Locker) raise(ctx context.Context, m Mark) (int64, error) {
	return askStore(ctx, m.Name, func(ctx context.Context) (int64, error) { return l.store.Raise(ctx, m) })
}

// askStore makes one bounded store call about a key or mark.
func askStore[T any](ctx context.Context, name string, ask func(context.Context) (T, error)) (result T, err error) {
	if err := checkKey(name); err != nil {
		return result, err
	}
	if err = ctx.Err(); err == nil {
		bounded, cancel := context.WithTimeout(ctx, storeTimeout)
		defer cancel()
		result, err = ask(bounded)
	}
	return result, storeError(ctx, name, err)
}
