package asynqlock

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/hibiken/asynq"

	"github.com/pawl-go/pawl/core"
)

// ErrExempt is returned by the key function of [Once] to let a task run with no
// key, as [core.None] does for [Middleware].
var ErrExempt = errors.New("asynqlock: the task is exempt")

// Once lets each business key succeed once in a window, which runs from that
// success and may be [core.Forever]. Later tasks with the key, of any type,
// complete without reaching the handler. A failure leaves the key free.
//
// The handler runs holding [core.Key] of the business key, as under
// [Middleware], so it can fence its writes with that. The two compose in either
// order, on one key or on two.
//
// The key is marked once the handler has returned nil. If the process dies just
// before that, or the store stays down, the work is done and may be done again.
//
// Once panics if l or key is nil, or window is not positive.
func Once(l *core.Locker, key func(*asynq.Task) (string, error), window time.Duration, opts ...Option) asynq.MiddlewareFunc {
	if l == nil || key == nil {
		panic("asynqlock: Once needs a Locker and a key function")
	}
	if window <= 0 {
		panic(fmt.Sprintf("asynqlock: the window of Once is %v, and must be more than 0", window))
	}
	claim := func(t *asynq.Task) (core.Claim, error) {
		name, err := key(t)
		if errors.Is(err, ErrExempt) {
			return core.None(), nil
		}
		return core.Key(name), err
	}
	return (&layer{config: newConfig(defaultWait, opts), locker: l, claimOf: claim, window: window}).wrap
}

func (a *attempt) doneMark() string { return nameIn("asynq/done", a.claim.Keys()[0]) }

// isDone is asked under the lock, where no success can be on its way to the mark.
func (a *attempt) isDone(held context.Context) (bool, error) {
	value, err := a.locker.Mark(held, a.doneMark())
	if err == nil && value == 0 {
		err = core.Lost(held)
	}
	return value != 0, err
}

// markDone outlives the task's timeout and the hold, since the work stands in
// either case. Its failure is not the task's: a retry would repeat the work.
func (a *attempt) markDone(held context.Context) {
	ctx, name := context.WithoutCancel(held), a.doneMark()
	err := persist(ctx, func() error {
		_, err := a.locker.RaiseMark(ctx, name, 1, a.window)
		return err
	})
	if err != nil {
		slog.ErrorContext(ctx, "asynq task succeeded but was not marked, so a duplicate would run", "type", a.task.Type(), "error", err)
	}
}
