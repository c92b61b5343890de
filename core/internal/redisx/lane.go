package redisx

import (
	"runtime"
	"slices"
	"sync"
	"time"
)

const (
	maxBatch = 128 // keeps a script well under a millisecond
	// A near server gets one batch at a time, since fuller batches save more than
	// waiting costs, until a backlog is worth a batch of its own. For a distant
	// one, waiting is the whole cost.
	backlog     = 32
	farInFlight = 8
	// stallTime is how long batches may be out before they are written off as
	// stuck on dead connections. It doubles, a few times, as more get stuck.
	stallTime = 100 * time.Millisecond
	doublings = 3
	idleTime  = time.Second
	// purgeSize is the length from which a queue is worth clearing of given-up ops.
	purgeSize = 1024
)

// A lane sends ops in batches. A lone op goes at once, and those that arrive
// while batches are out go together. Workers start on demand, and end when idle.
type lane struct {
	node *node
	wake chan struct{} // idle workers wait here

	mu       sync.Mutex
	queue    []*op
	starting bool // a worker is on its way to the queue
	out      int  // batches in flight, less those that are stuck
	stuck    int
	shift    int // rises when the batches that are out are written off
	lastSent time.Time
	alarmed  bool // a timer will call unstick
}

func newLane(n *node) *lane { return &lane{node: n, wake: make(chan struct{})} }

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

// unstick looks again at a queue that had to wait, since the batches ahead of it
// may be stuck, and no other op may come to recruit.
func (l *lane) unstick() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.alarmed = false
	l.recruit()
}

// alone calls send if the lane is idle, as one batch, and reports whether it did.
func (l *lane) alone(send func()) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.out+l.stuck > 0 || l.starting {
		return false
	}
	l.fly(send)
	l.recruit()
	return true
}

// fly calls send without l.mu, and counts it as a batch in flight meanwhile.
func (l *lane) fly(send func()) {
	shift := l.shift
	l.out++
	l.lastSent = time.Now()
	l.recruit() // for what the batch had no room for
	l.mu.Unlock()
	defer func() {
		if l.mu.Lock(); shift == l.shift {
			l.out--
		} else {
			l.stuck--
		}
	}()
	send()
}

// ready reports whether another batch should go now. It writes off batches that
// have been out too long, and sets an alarm for ops that must wait. l.mu is held.
func (l *lane) ready() bool {
	switch {
	case len(l.queue) == 0:
		return false
	case l.out == 0, l.out == 1 && len(l.queue) >= backlog, l.out < farInFlight && l.stuck == 0 && l.node.distant():
		return true
	case time.Since(l.lastSent) < stallTime<<min(l.stuck, doublings):
		if !l.alarmed {
			l.alarmed = true
			time.AfterFunc(stallTime, l.unstick)
		}
		return false
	}
	l.out, l.stuck, l.shift = 0, l.stuck+l.out, l.shift+1
	return true
}

// recruit sends a worker to the queue if a batch should go. l.mu is held.
func (l *lane) recruit() {
	if l.starting || !l.ready() {
		return
	}
	l.starting = true
	select {
	case l.wake <- struct{}{}:
	default:
		go l.work()
	}
}

func (l *lane) work() {
	// Lingering saves the next batch the cost of growing a new stack.
	idle := time.NewTimer(idleTime)
	defer idle.Stop()
	batch := make([]*op, 0, maxBatch)
	for {
		l.drain(batch)
		idle.Reset(idleTime)
		select {
		case <-l.wake:
		case <-idle.C:
			return
		case <-l.node.store.life.Done():
			return
		}
	}
}

// drain sends batches for as long as it should.
func (l *lane) drain(batch []*op) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for l.starting = false; l.ready(); clear(batch) {
		if batch = l.take(batch[:0]); len(batch) == 0 {
			continue
		}
		l.fly(func() {
			l.node.send(batch)
			if len(batch) > 1 {
				runtime.Gosched() // the callers just answered may have more for the next batch
			}
		})
	}
}

// take fills batch from the front of the queue. l.mu is held.
func (l *lane) take(batch []*op) []*op {
	taken := 0
	for ; taken < len(l.queue) && len(batch) < maxBatch; taken++ {
		if o := l.queue[taken]; o.depart() {
			batch = append(batch, o)
		}
	}
	clear(l.queue[:taken])
	if taken == len(l.queue) {
		l.queue = l.queue[:0]
	} else {
		l.queue = l.queue[taken:]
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
