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
// is [ByPayload], and [core.None] exempts a task.
//
// If the key is busy or the store is down, the task is put back with no retry
// used, on its last attempt too. The handler's context carries the token and
// ends when the lock is lost; the task then fails with [core.ErrLost]. The lock
// is held until the handler returns, even after asynq has given up on it.
//
// An error from claim fails the task as a handler's would. A malformed claim
// archives it, since no retry could do better.
func Middleware(l *core.Locker, claim func(*asynq.Task) (core.Claim, error), opts ...Option) asynq.MiddlewareFunc {
	if claim == nil {
		claim = ByPayload
	}
	return (&guard{config: newConfig(defaultWait, opts), locker: l, claim: claim}).wrap
}

// ByPayload claims one key for all tasks with the same type and the same bytes
// in their payloads. It never fails.
func ByPayload(t *asynq.Task) (core.Claim, error) {
	sum := sha256.Sum256(t.Payload())
	return core.Key(nameIn("asynq/task", t.Type()+"/"+hex.EncodeToString(sum[:16]))), nil
}

// A guard is one use of Middleware or Once.
type guard struct {
	config
	locker *core.Locker
	claim  func(*asynq.Task) (core.Claim, error)
	window time.Duration // how long a success is remembered; 0 for Middleware
}

// A delivery is what the guards around one handler tell each other.
type delivery struct {
	reported  atomic.Bool // so that one delivery is one run or one skip
	succeeded atomic.Bool // under Once, after which nothing may cause a retry
}

type deliveryKey struct{}

// An attempt is one guard's part in one delivery.
type attempt struct {
	*guard
	*delivery
	task *asynq.Task
	held core.Claim
	opts []core.Option
}

func (g *guard) wrap(next asynq.Handler) asynq.Handler {
	return asynq.HandlerFunc(func(ctx context.Context, t *asynq.Task) error {
		claim, err := g.claim(t)
		if err == nil && claim.Err() == nil && len(claim.Keys()) == 0 {
			return next.ProcessTask(ctx, t)
		}
		d, ok := ctx.Value(deliveryKey{}).(*delivery)
		if !ok {
			d = new(delivery)
			ctx = context.WithValue(ctx, deliveryKey{}, d)
		}
		a := attempt{guard: g, delivery: d, task: t, held: claim, opts: g.lockOptions(t.Type())}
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
		if settled || ctx.Err() != nil {
			return err
		}
		reason := Busy
		switch {
		case errors.Is(err, core.ErrUnavailable), errors.Is(err, core.ErrLost):
			reason = Unavailable
		case !errors.Is(err, core.ErrBusy):
			return a.fail(ctx, err)
		}
		if outcome := putBack(ctx, a.task, newPostponed(ctx, reason, err)); outcome != nil {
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
// run, and the error is this guard's own.
func (a *attempt) try(ctx context.Context, next asynq.Handler) (settled bool, err error) {
	interruptible, interrupt := context.WithCancelCause(ctx)
	defer interrupt(nil)
	held, unlock, err := a.lock(interruptible, interrupt)
	if err != nil {
		return false, err
	}
	defer unlock() //nolint:errcheck // for a panic or a skip; after a run it is checked

	if a.window > 0 {
		if done, err := a.isDone(held); err != nil {
			return false, err
		} else if done {
			a.succeeded.Store(true)
			a.report(ctx, core.Event{Kind: core.EventSkipped, Reason: Done})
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
		a.succeeded.Store(true)
		a.markDone(held)
	}
	run.Err = err
	if loss := unlock(); loss != nil && !errors.Is(err, loss) {
		run.Err = errors.Join(loss, err)
	}
	// A loss changes nothing for a task that was put back, or is known to be done.
	if isPostponed(err) || err == nil && a.succeeded.Load() {
		return true, err
	}
	return true, run.Err
}

// errPanicked is what observers are told. The panic itself goes on to asynq.
var errPanicked = errors.New("the handler panicked")

// lock queues only if the server can spare the worker and the task the time. It
// gives up, by interrupting ctx, well before asynq would count a timeout.
func (a *attempt) lock(ctx context.Context, interrupt context.CancelCauseFunc) (context.Context, func() error, error) {
	left := core.Forever
	if deadline, ok := ctx.Deadline(); ok {
		left = time.Until(deadline)
	}
	opts, patience, verdict := a.opts, left/10, core.ErrBusy
	if s := serverIn(ctx); left >= roomToWait && s.spareWorker() {
		defer s.reclaimWorker()
	} else {
		opts, patience, verdict = append(opts, core.Wait(0)), left/2, core.ErrUnavailable
	}

	timer := time.AfterFunc(patience, func() { interrupt(verdict) })
	held, unlock, err := a.locker.Lock(ctx, a.held, opts...)
	if !timer.Stop() && err == nil {
		_ = unlock() // nothing was done under it
		return nil, nil, &core.Error{Key: a.held.Keys()[0], Err: verdict}
	}
	return held, unlock, err
}

// fail ends a delivery that can never be locked as it stands.
func (a *attempt) fail(ctx context.Context, err error) error {
	a.report(ctx, core.Event{Kind: core.EventSkipped, Reason: Invalid, Err: err})
	return fmt.Errorf("asynqlock: locking task %.100q: %w", a.task.Type(), err)
}

// report tells observers what became of the delivery, unless a guard further in
// has done so.
func (a *attempt) report(ctx context.Context, e core.Event) {
	if !a.reported.Swap(true) {
		e.Claim = a.held
		a.locker.Report(ctx, e, a.opts...)
	}
}
