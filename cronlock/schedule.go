package cronlock

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/robfig/cron/v3"
)

// lookBack bounds the search for a past tick. It spans two leap days.
const lookBack = 10 * 365 * 24 * time.Hour

// parse returns a schedule whose ticks are the same on every replica.
func (c *Cron) parse(spec string) (cron.Schedule, error) {
	schedule, err := c.borrowParser(spec)
	if err != nil {
		return nil, err
	}
	if constant, ok := schedule.(cron.ConstantDelaySchedule); ok {
		// The parser rounds what it cannot keep, without a word.
		_, text, _ := strings.Cut(spec, "@every ")
		if asked, err := time.ParseDuration(strings.TrimSpace(text)); constant.Delay <= 0 || err == nil && asked != constant.Delay {
			return nil, errors.New("the interval must be a whole number of seconds, and at least 1")
		}
		schedule = every(constant.Delay)
	}
	next := schedule.Next(c.clock())
	if next.IsZero() {
		return nil, errors.New("it never fires")
	}
	if !schedule.Next(next.Add(-time.Nanosecond)).Equal(next) {
		return nil, errors.New("its ticks depend on when the process started, so replicas would not agree on them")
	}
	return schedule, nil
}

// borrowParser reads spec with the wrapped Cron's parser, which is private, by
// adding an entry and taking it out again.
func (c *Cron) borrowParser(spec string) (schedule cron.Schedule, err error) {
	defer func() {
		// The standard parser panics at a time zone with no space after it.
		if cause := recover(); cause != nil {
			err = fmt.Errorf("the parser panicked, as it does unless a space and a schedule follow a time zone: %v", cause)
		}
	}()
	id, err := c.cron.AddFunc(spec, func() {})
	if err != nil {
		return nil, err
	}
	defer c.cron.Remove(id)
	return c.cron.Entry(id).Schedule, nil
}

// every ticks at the multiples of an interval since the Unix epoch. The
// scheduler's own @every counts from whenever each process started.
type every time.Duration

func (e every) Next(t time.Time) time.Time {
	n := t.UnixNano()
	return time.Unix(0, n-n%int64(e)+int64(e)).In(t.Location())
}

// latest returns the last tick that is not after now, or the zero time.
//
// The scheduler does not tell a job its tick, and asking it copies every entry.
// For a job that has just fired, this takes two calls of Next.
func latest(s cron.Schedule, now time.Time) time.Time {
	due := func(t time.Time) bool { return !t.IsZero() && !t.After(now) }

	var tick time.Time
	for back := time.Second; !due(tick); back *= 2 {
		if back > lookBack {
			return time.Time{}
		}
		tick = s.Next(now.Add(-back))
	}
	// Bisect, as there may be millions between. No tick is due after end.
	for end := now; due(s.Next(tick)); {
		middle := tick.Add(max(end.Sub(tick), 0) / 2)
		if next := s.Next(middle); due(next) {
			tick = next
		} else {
			end = middle
		}
	}
	return tick
}
