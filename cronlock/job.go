package cronlock

import (
	"context"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/robfig/cron/v3"

	"github.com/pawl-go/pawl/core"
)

// outagePause is the mean time between tries while the store is down.
const outagePause = time.Second

// A job is both the schedule and the job of one entry in the wrapped Cron.
type job struct {
	config
	owner    *Cron
	name     string
	key      string // of both the lock and the mark
	claim    core.Claim
	schedule cron.Schedule
	fn       func(context.Context) error

	// started is when the scheduler took up a job that has a past to look into.
	started atomic.Pointer[time.Time]
}

// Next implements [cron.Schedule]. A job that may have work left from before
// this start asks to be run at once, so that the scheduler waits for that run as
// for any other.
func (j *job) Next(now time.Time) time.Time {
	if (j.atLeastOnce || j.catchUp > 0) && j.started.CompareAndSwap(nil, &now) {
		return now.Add(time.Nanosecond)
	}
	return j.schedule.Next(now)
}

// Run implements [cron.Job].
func (j *job) Run() {
	now := j.owner.clock()
	tick, step := latest(j.schedule, now), j.contend
	if started := j.started.Load(); started != nil && !tick.After(*started) {
		step = j.resume
	} else if tick.IsZero() {
		return // called by hand, before any tick
	}

	ctx, next := withTick(j.owner.context(), tick), j.schedule.Next(now)
	err := step(ctx, tick, next)
	for tries := 0; j.persists(err, tick, next); tries++ {
		if tries == 0 {
			j.reportOutage(ctx, err)
		}
		select {
		case <-time.After(outagePause/2 + rand.N(outagePause)):
			err = step(ctx, tick, next)
		case <-ctx.Done():
			err = ctx.Err()
		}
	}
	if err != nil {
		j.reportSkip(ctx, err)
	}
}

// persists reports whether a tick that failed to start is worth another try.
func (j *job) persists(err error, tick, next time.Time) bool {
	if reason := reasonFor(err); reason != ReasonUnavailable && reason != ReasonLost {
		return false
	}
	now := j.owner.clock()
	if !next.IsZero() && !now.Before(next) {
		return false
	}
	// A job that has yet to look into its past has a first start to record.
	started := j.started.Load()
	return j.atLeastOnce || now.Sub(tick) < j.catchUp || started != nil && !tick.After(*started)
}

// resume takes up what was left before the scheduler started, when tick was the
// latest.
func (j *job) resume(ctx context.Context, tick, next time.Time) error {
	last, err := j.progress(ctx)
	if err != nil {
		return err
	}
	missed := j.catchUp > 0 && last < opened(tick)
	if j.catchUp > 0 && last == 0 {
		if missed, err = j.existedAt(ctx, tick); err != nil {
			return err
		}
	}
	if missed && j.owner.clock().Sub(tick) <= j.catchUp {
		return j.contend(ctx, tick, next)
	}
	if j.atLeastOnce && last.isOpen() {
		open := last.tick(j.owner.cron.Location())
		return j.contend(withTick(ctx, open), open, next)
	}
	if missed {
		return errMissed
	}
	return nil
}
