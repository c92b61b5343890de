package redisx

import (
	"slices"
	"sync"
	"time"
)

const (
	maxBatch    = 128 // keeps a script well under a millisecond
	maxInFlight = 2   // one batch runs while the next is gathered and sent
	// stallTime is how long batches may be out before another starts beside
	// them, in case their connections are dead.
	stallTime = 100 * time.Millisecond
	idleTime  = time.Second
	// purgeSize is the length from which a queue is worth clearing of given-up ops.
	purgeSize = 1024
)

// A lane sends ops in batches. A lone op goes at once, and those that arrive
// while batches are out go together. Workers start on demand.
type lane struct {
	send   func([]*op)
	closed <-chan struct{}
	wake   chan struct{} // idle workers wait here
	// doublings is how often stallTime may double, as more batches get stuck.
	doublings int

	mu       sync.Mutex
	queue    []*op
	working  int
	starting bool // a worker is on its way to the queue
	lastTake time.Time
}

func newLane(send func([]*op), closed <-chan struct{}) *lane {
	return &lane{send: send, closed: closed, wake: make(chan struct{})}
}

func (l *lane) submit(o *op) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if n := len(l.queue); n >= purgeSize && n == cap(l.queue) {
		l.queue = slices.DeleteFunc(l.queue, (*op).unwanted)
		l.queue = slices.Grow(l.queue, len(l.queue))
	}
	l.queue = append(l.queue, o)
	l.recruit()
}

// recruit puts one more worker on the queue, if it may have one. l.mu is held.
func (l *lane) recruit() {
	if l.starting || l.working >= maxInFlight && time.Since(l.lastTake) < stallTime<<min(l.working-maxInFlight, l.doublings) {
		return
	}
	l.working++
	l.starting = true
	select {
	case l.wake <- struct{}{}:
	default:
		go l.work()
	}
}

func (l *lane) work() {
	// Lingering saves the next lone op the cost of growing a new stack.
	idle := time.NewTimer(idleTime)
	defer idle.Stop()
	var batch []*op
	for {
		for batch = l.take(batch, true); len(batch) > 0; batch = l.take(batch, false) {
			l.send(batch)
		}
		idle.Reset(idleTime)
		select {
		case <-l.wake:
		case <-idle.C:
			return
		case <-l.closed:
			return
		}
	}
}

// take refills batch from the queue. If it comes back empty, the worker no
// longer counts as working.
func (l *lane) take(batch []*op, recruited bool) []*op {
	clear(batch)
	batch = batch[:0]
	l.mu.Lock()
	defer l.mu.Unlock()
	if recruited {
		l.starting = false
	} else if l.working > maxInFlight {
		l.working-- // the stall is over
		return batch
	}

	taken := 0
	for ; taken < len(l.queue) && len(batch) < maxBatch; taken++ {
		if o := l.queue[taken]; o.depart() {
			batch = append(batch, o)
		}
	}
	clear(l.queue[:taken])
	l.lastTake = time.Now()
	if taken == len(l.queue) {
		l.queue = l.queue[:0]
	} else {
		l.queue = l.queue[taken:]
		l.recruit()
	}
	if len(batch) == 0 {
		l.working--
	}
	return batch
}

// unwanted reports whether a queued op need not be sent. A release is worth
// sending even if its caller has given up.
func (o *op) unwanted() bool { return o.over.Load() && (o.kind != opRelease || o.call != nil) }

// depart reports whether o is to be sent. A Call can then no longer be withdrawn.
func (o *op) depart() bool {
	if o.call != nil {
		return o.over.CompareAndSwap(false, true)
	}
	return !o.unwanted()
}
