package cronlock

import (
	"context"
	"time"
)

// progress is the value of a job's mark: twice the last tick that was taken, in
// Unix milliseconds, plus 1 once that tick is never to run again. A job that is
// not AtLeastOnce closes its tick before it starts.
//
// Replicas of different releases share this format, and the marks' names.
type progress int64

func opened(tick time.Time) progress { return progress(2 * tick.UnixMilli()) }
func closed(tick time.Time) progress { return opened(tick) + 1 }

func (p progress) isOpen() bool { return p != 0 && p%2 == 0 }

func (p progress) tick(zone *time.Location) time.Time { return time.UnixMilli(int64(p / 2)).In(zone) }

// rulesOut returns why tick may no longer run, or nil if it may.
func (p progress) rulesOut(tick time.Time) error {
	switch {
	case p == closed(tick):
		return errTaken
	case p > closed(tick):
		return errLate
	}
	return nil
}

func (j *job) progress(ctx context.Context) (progress, error) {
	value, err := j.owner.locker.Mark(ctx, j.key)
	return progress(value), err
}

// advance raises the job's mark, and returns what it was. A stop does not cut it
// short, which would leave unknown whether the tick was taken.
func (j *job) advance(ctx context.Context, to progress) (progress, error) {
	previous, err := j.owner.locker.RaiseMark(context.WithoutCancel(ctx), j.key, int64(to), 0)
	return progress(previous), err
}

// existedAt reports whether some replica had started the job before tick, and
// records now as the first start if none has. It tells a new job from one whose
// very first tick was missed.
func (j *job) existedAt(ctx context.Context, tick time.Time) (bool, error) {
	name := "cron-since/" + j.name
	since, err := j.owner.locker.Mark(ctx, name)
	if err != nil || since != 0 {
		return since != 0 && since < tick.UnixMilli(), err
	}
	_, err = j.owner.locker.RaiseMark(ctx, name, j.owner.clock().UnixMilli(), 0)
	return false, err
}
