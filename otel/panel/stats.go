package panel

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pawl-go/pawl/core"
)

// window is how many seconds the charts look back.
const window = 300

// stats keeps the recent work of this process, a second at a time. It counts as
// package otel does: a nested hold is part of the outer one, and standing by to
// lead is not contention.
type stats struct {
	began            time.Time
	holding, waiting atomic.Int64

	mu      sync.Mutex
	seconds [window + 1]second // a ring, with room for the second in progress
}

type second struct {
	index int64 // seconds since began
	counts
	waits, holds histogram
}

type counts struct {
	Acquired    int64 `json:"acquired"`
	Busy        int64 `json:"busy"`
	Unavailable int64 `json:"unavailable"`
	Other       int64 `json:"other"` // cancelled or invalid
	Lost        int64 `json:"lost"`
}

func newStats() *stats { return &stats{began: time.Now()} }

func (s *stats) now() int64 { return int64(time.Since(s.began) / time.Second) }

func (s *stats) Observe(ctx context.Context, e core.Event) context.Context {
	switch e.Kind {
	case core.EventWaiting:
		if !e.Standby {
			s.waiting.Add(1)
		}
	case core.EventAcquired, core.EventFailed:
		if !e.Standby {
			s.waiting.Add(-1)
		}
		s.record(&e)
	case core.EventLost, core.EventReleased:
		s.record(&e)
	default:
	}
	return ctx
}

func (s *stats) record(e *core.Event) {
	if e.Nested && e.Kind != core.EventFailed {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	index := s.now()
	now := &s.seconds[index%int64(len(s.seconds))]
	if now.index != index {
		*now = second{index: index}
	}
	switch e.Kind {
	case core.EventAcquired:
		s.holding.Add(1)
		now.Acquired++
	case core.EventFailed:
		now.fail(e)
	case core.EventLost:
		s.holding.Add(-1)
		now.Lost++
		return
	default:
		if e.Err == nil {
			s.holding.Add(-1)
		}
		if !e.Standby {
			now.holds.add(e.Held)
		}
		return
	}
	if !e.Standby {
		now.waits.add(e.Waited)
	}
}

func (c *counts) fail(e *core.Event) {
	switch {
	case e.Reason == "unavailable":
		c.Unavailable++
	case e.Standby:
	case e.Reason == "busy":
		c.Busy++
	default:
		c.Other++
	}
}

func (c *counts) add(other counts) {
	c.Acquired += other.Acquired
	c.Busy += other.Busy
	c.Unavailable += other.Unavailable
	c.Other += other.Other
	c.Lost += other.Lost
}

type report struct {
	Holding  int64      `json:"holding"`
	Waiting  int64      `json:"waiting"`
	Seconds  []period   `json:"seconds"` // the whole seconds of the window, oldest first
	Total    period     `json:"total"`   // those, and the second in progress
	Hold     *quantiles `json:"hold"`
	HoldBars []bar      `json:"holdBars"`
}

type period struct {
	counts
	Wait *quantiles `json:"wait"`
}

func (s *stats) report() report {
	r := report{Holding: s.holding.Load(), Waiting: s.waiting.Load(), Seconds: make([]period, 0, window)}
	var total second
	now := s.now()
	for index := max(now-window, 0); index <= now; index++ {
		sec := s.second(index)
		total.add(sec.counts)
		total.waits.merge(&sec.waits)
		total.holds.merge(&sec.holds)
		if index < now {
			r.Seconds = append(r.Seconds, period{sec.counts, sec.waits.quantiles()})
		}
	}
	r.Total = period{total.counts, total.waits.quantiles()}
	r.Hold, r.HoldBars = total.holds.quantiles(), total.holds.bars()
	return r
}

// second returns a copy, so that a report never holds up a lock for long.
func (s *stats) second(index int64) second {
	s.mu.Lock()
	defer s.mu.Unlock()
	if sec := &s.seconds[index%int64(len(s.seconds))]; sec.index == index {
		return *sec
	}
	return second{}
}
