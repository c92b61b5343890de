package core

import (
	"context"
	"time"
)

const (
	StoreTimeout = storeTimeout
	TurnTime     = turnTime
	CleanupWait  = cleanupWait
)

// Footprint counts the lines of l, and its tickets and entries.
func Footprint(l *Locker) (lines, active int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.lines), l.active
}

// Timers returns the timers of the shared lines of l, and of a hold with MaxHold.
func Timers(l *Locker, held context.Context) []*time.Timer {
	l.mu.Lock()
	defer l.mu.Unlock()
	var timers []*time.Timer
	if h := holdIn(held); h.maxHold != nil {
		timers = append(timers, h.maxHold)
	}
	for _, ln := range l.lines {
		timers = append(timers, ln.entry.timer)
	}
	return timers
}

// TakeOnly is the first half of a Lock that fails. It lets a test act before
// the caller has cleaned up.
func TakeOnly(ctx context.Context, l *Locker, key string) (giveUp func(), err error) {
	t := &newHold(ctx, l, l.defaults, Key(key)).tickets[0]
	return t.giveUp, t.take(ctx, Forever)
}

// Fresh reports whether a lease confirmed at one time may be handed over at another.
func Fresh(confirmed, now time.Time, lease time.Duration) bool {
	return (&entry{confirmed: confirmed, lease: lease}).fresh(now)
}
