package asynqlock

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/hibiken/asynq"

	"github.com/pawl-go/pawl/core"
)

// roomToWait is the least time that a task must have left to spend any of it
// queueing. Contention must not be what makes a handler time out.
const roomToWait = 10 * time.Second

// Middleware holds the task's claim while its handler runs. A nil claim function
// is [ByPayload], and [core.None] exempts a task. It panics if l is nil.
//
// If the key is busy or the store is down, the task is put back with no retry
// used, on its last attempt too. The handler's context carries the token and
// ends when the lock is lost; the task then fails with [core.ErrLost]. The lock
// is held until the handler returns, even after asynq has given up on it.
//
// An error from claim fails the task as a handler's would. A malformed claim
// archives it, since no retry could do better.
func Middleware(l *core.Locker, claim func(*asynq.Task) (core.Claim, error), opts ...Option) asynq.MiddlewareFunc {
	if l == nil {
		panic("asynqlock: Middleware needs a Locker")
	}
	if claim == nil {
		claim = ByPayload
	}
	return (&layer{config: newConfig(defaultWait, opts), locker: l, claimOf: claim}).wrap
}

// ByPayload claims one key for all tasks with the same type and the same bytes
// in their payloads. It never fails.
func ByPayload(t *asynq.Task) (core.Claim, error) {
	sum := sha256.Sum256(t.Payload())
	return core.Key(nameIn("asynq/task", t.Type()+"/"+hex.EncodeToString(sum[:16]))), nil
}

// A layer is one use of Middleware or Once around a handler.
type layer struct {
	config
	locker  *core.Locker
	claimOf func(*asynq.Task) (core.Claim, error)
	window  time.Duration // how long a success is remembered; 0 for Middleware
}

// A delivery is what the layers around one handler tell each other.
type delivery struct {
	outside   context.Context // as the first layer got it, so that no loss ends it
	reported  atomic.Bool     // so that one delivery is one run or one skip
	underOnce atomic.Bool     // so that no layer, further in or out, has a success retried
}

type deliveryKey struct{}

// An attempt is one layer's part in one delivery.
type attempt struct {
	*layer
	*delivery
	task  *asynq.Task
	claim core.Claim
	opts  []core.Option
}

func (l *layer) wrap(next asynq.Handler) asynq.Handler {
	return asynq.HandlerFunc(func(ctx context.Context, t *asynq.Task) error {
		claim, err := l.claimOf(t)
		if err == nil && claim.Err() == nil && len(claim.Keys()) == 0 {
			return next.ProcessTask(ctx, t)
		}
		d, ok := ctx.Value(deliveryKey{}).(*delivery)
		if !ok {
			d = &delivery{outside: ctx}
			ctx = context.WithValue(ctx, deliveryKey{}, d)
		}
		a := attempt{layer: l, delivery: d, task: t, claim: claim, opts: l.lockOptions(t.Type())}
		switch {
		case err != nil:
			return a.fail(ctx, err)
		case claim.Err() != nil:
			return a.fail(ctx, fmt.Errorf("%w: %w", claim.Err(), asynq.SkipRetry))
		}
		return a.process(ctx, next)
	})
}

func (a *attempt) process(ctx context.Context, next asynq.Handler) error {
	for {
		settled, err := a.try(ctx, next)
		// The loss of a layer further out ends ctx too, and is no fault of the task.
		if settled || ctx.Err() != nil && !errors.Is(context.Cause(ctx), core.ErrLost) {
			return err
		}
		reason := ReasonBusy
		switch {
		case errors.Is(err, core.ErrUnavailable), errors.Is(err, core.ErrLost):
			reason = ReasonUnavailable
		case !errors.Is(err, core.ErrBusy):
			return a.fail(ctx, err)
		}
		if outcome := putBack(a.outside, a.task, newPostponed(ctx, reason, err)); outcome != nil {
			a.report(ctx, core.Event{Kind: core.EventSkipped, Reason: reason, Err: err})
			return outcome
		}
		// There is no way back to the queue, so the task stays with this worker.
		if !pause(ctx) {
			return err
		}
	}
}

// try locks and calls on. Unless it settles the delivery, the handler has not
// run, and the error is this layer's own.
func (a *attempt) try(ctx context.Context, next asynq.Handler) (settled bool, err error) {
	held, unlock, err := a.lock(ctx)
	if err != nil {
		return false, err
	}
	defer unlock() //nolint:errcheck // for a panic or a skip; after a run it is checked

	if a.window > 0 {
		a.underOnce.Store(true)
		if done, err := a.isDone(held); err != nil {
			return false, err
		} else if done {
			a.report(ctx, core.Event{Kind: core.EventSkipped, Reason: ReasonDone})
			return true, nil
		}
	}

	run, began := core.Event{Kind: core.EventRan, Err: errPanicked}, time.Now()
	defer func() {
		run.Held = time.Since(began)
		a.report(ctx, run)
	}()
	err = next.ProcessTask(held, a.task)
	if err == nil && a.window > 0 {
		a.markDone(held)
	}
	run.Err = err
	if loss := unlock(); loss != nil && !errors.Is(err, loss) {
		run.Err = errors.Join(loss, err)
	}
	// A loss changes nothing for a task that was put back, or that Once marks done.
	if isPostponed(err) || err == nil && a.underOnce.Load() {
		return true, err
	}
	return true, run.Err
}

// errPanicked is what observers are told. The panic itself goes on to asynq.
var errPanicked = errors.New("the handler panicked")

// errImpatient ends a wait that has had its share of the task's time.
var errImpatient = errors.New("the task has no more time to queue")

// lock queues only if the server can spare the worker and the task the time. It
// gives up well before asynq would count a timeout.
func (a *attempt) lock(ctx context.Context) (held context.Context, unlock func() error, err error) {
	left := timeLeft(ctx)
	s, wait := serverIn(ctx), time.Duration(0)
	if left >= roomToWait && s.spareWorker() {
		held, unlock, err = a.lockWithin(ctx, left/10, errImpatient, a.opts)
		s.reclaimWorker()
		// A wait that was cut short does not tell a busy key from a silent store.
		if !errors.Is(err, errImpatient) {
			return held, unlock, err
		}
	} else if left >= roomToWait && s.flowing(a.claim.Keys()[0]) {
		wait = briefWait
	}
	held, unlock, err = a.lockWithin(ctx, left/2, core.ErrUnavailable, append(a.opts, core.Wait(wait)))
	if wait > 0 && errors.Is(err, core.ErrBusy) {
		s.jam(a.claim.Keys()[0])
	}
	return held, unlock, err
}

// lockWithin fails with verdict after patience. A deadline would not do, since
// the handler would inherit it.
func (a *attempt) lockWithin(ctx context.Context, patience time.Duration, verdict error, opts []core.Option) (context.Context, func() error, error) {
	ctx, interrupt := context.WithCancelCause(ctx)
	timer := time.AfterFunc(patience, func() { interrupt(verdict) })
	held, unlock, err := a.locker.Lock(ctx, a.claim, opts...)
	if !timer.Stop() && err == nil {
		_ = unlock() // nothing was done under it
		err = &core.Error{Key: a.claim.Keys()[0], Err: verdict}
	}
	if err != nil {
		interrupt(nil)
		return nil, nil, err
	}
	return held, func() error {
		defer interrupt(nil)
		return unlock()
	}, nil
}

func timeLeft(ctx context.Context) time.Duration {
	if deadline, ok := ctx.Deadline(); ok {
		return time.Until(deadline)
	}
	return core.Forever
}

// fail ends a delivery that can never be locked as it stands.
func (a *attempt) fail(ctx context.Context, err error) error {
	a.report(ctx, core.Event{Kind: core.EventSkipped, Reason: ReasonInvalid, Err: err})
	return fmt.Errorf("asynqlock: locking task %.100q: %w", a.task.Type(), err)
}

// report tells observers what became of the delivery, unless a layer further in
// has done so.
func (a *attempt) report(ctx context.Context, e core.Event) {
	if !a.reported.Swap(true) {
		e.Claim = a.claim
		a.locker.Report(ctx, e, a.opts...)
	}
}
