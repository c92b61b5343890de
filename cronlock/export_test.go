package cronlock

import "time"

var Latest = latest

// Skew sets the clock that c's jobs read. The scheduler's is the test's to move.
func (c *Cron) Skew(d time.Duration) {
	c.now = func() time.Time { return time.Now().Add(d) }
}
