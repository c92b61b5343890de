package cronlock

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"slices"
	"time"

	"github.com/pawl-go/pawl/core"
)

const (
	// standbyWait is how long a standby queues before it looks at the mark again.
	standbyWait = 30 * time.Second
	// expiryMargin is how long a store may take to pass on an expired lock.
	expiryMargin = time.Second
)

// errUnfinished says that a run ended, and yet the tick in hand is still to do.
var errUnfinished = errors.New("the tick is unfinished")

// contend runs tick here, or returns why it did not. The mark is read before the
// lock is taken, so a replica that wakes second spends one round trip.
func (j *job) contend(ctx context.Context, tick, next time.Time) error {
	for refusals := 0; ; {
		last, err := j.progress(ctx)
		if err != nil {
			return err
		}
		if err := last.rulesOut(tick); err != nil {
			return err
		}

		opts := j.lock
		switch {
		case last == opened(tick) && !j.atLeastOnce:
			return errTaken
		case last == opened(tick):
			opts = j.waiting(standbyWait)
		case refusals == 1:
			wait, err := j.untilExpiry(ctx, next)
			if err != nil {
				return err
			}
			opts = j.waiting(wait)
		case refusals > 1:
			return errOverlap
		}

		switch err := j.lockAndRun(ctx, tick, opts); {
		case errors.Is(err, core.ErrBusy):
			refusals++
		case errors.Is(err, errUnfinished):
			refusals = 0
		default:
			return err
		}
	}
}

// untilExpiry returns how long to wait for a holder that has not taken this
// tick. It may have died, and must then not cost the tick: only its lease tells.
func (j *job) untilExpiry(ctx context.Context, next time.Time) (time.Duration, error) {
	info, err := j.owner.locker.Inspect(ctx, j.key)
	wait := expiryMargin
	// A waiter that died with the holder inherits the lock for its own lease.
	for _, entry := range slices.Concat(info.Holders, info.Waiters) {
		wait = max(wait, entry.Lease+expiryMargin)
	}
	if !next.IsZero() {
		wait = min(wait, next.Sub(j.owner.clock()))
	}
	return max(wait, 0), err
}

func (j *job) waiting(d time.Duration) []core.Option {
	return append(slices.Clip(j.lock), core.Wait(d))
}

// lockAndRun makes at most one run. What the job returns is reported here, so
// that an error from one of its own locks is never taken for this one's.
func (j *job) lockAndRun(ctx context.Context, tick time.Time, opts []core.Option) error {
	held, unlock, err := j.owner.locker.Lock(ctx, j.claim, opts...)
	if err != nil {
		return err
	}
	defer unlock() //nolint:errcheck // a loss only matters after a run, where it is checked

	due, err := j.take(held, tick)
	if err != nil {
		return err
	}
	// The hold may have been lost while the mark was on its way.
	if loss := core.Lost(held); loss != nil {
		return loss
	}

	held, began := withTick(held, due), time.Now()
	err = j.call(held)
	took, again := time.Since(began), j.atLeastOnce && err != nil && interrupted(held)
	if j.atLeastOnce && !again {
		if _, failure := j.advance(held, closed(due)); failure != nil {
			err = errors.Join(err, fmt.Errorf("the tick may run again, as its end was not recorded: %w", failure))
		}
	}
	if loss := unlock(); loss != nil && !errors.Is(err, loss) {
		err = errors.Join(err, loss)
	}
	j.reportRun(withTick(ctx, due), took, err)

	if !due.Equal(tick) || again && ctx.Err() == nil {
		return errUnfinished
	}
	return nil
}

// take returns the tick that the holder is to run: the given one, or an earlier
// one whose runner left it open.
func (j *job) take(held context.Context, tick time.Time) (time.Time, error) {
	if held.Err() != nil {
		return tick, context.Cause(held)
	}
	to := closed(tick)
	if j.atLeastOnce {
		last, err := j.progress(held)
		if err != nil {
			return tick, err
		}
		if to = opened(tick); last.isOpen() && last < to {
			return last.tick(tick.Location()), nil
		}
	}
	previous, err := j.advance(held, to)
	switch {
	case err != nil:
		return tick, err
	case previous == opened(tick) && !j.atLeastOnce:
		return tick, errTaken
	}
	return tick, previous.rulesOut(tick)
}

func (j *job) call(ctx context.Context) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("panic: %v\n%s", cause, debug.Stack())
		}
	}()
	return j.fn(ctx)
}

// interrupted reports whether a run was cut short by a stop or an accident.
// MaxHold and an operator's break are verdicts on the run, which a repeat would
// only undo.
func interrupted(held context.Context) bool {
	cause := cmp.Or(core.Lost(held), context.Cause(held))
	return cause != nil && !errors.Is(cause, core.ErrMaxHold) && !errors.Is(cause, core.ErrBroken)
}
