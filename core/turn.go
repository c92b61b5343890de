package core

import "time"

// turnTime is how long after a grant the key may still be handed over in
// memory. It bounds what one process's crowd costs the other processes.
const turnTime = 20 * time.Millisecond

// A turn is the run of holds under one grant.
type turn struct {
	grant    int64
	began    time.Time
	last     uint64  // the arrival number of the last caller who is included
	holder   *ticket // the current hold's
	place    int
	recorded int // the place that the store was last told of
}

// beginTurn gives the key to the first caller in the line.
func (e *entry) beginTurn(grant int64, now time.Time) {
	e.turn = turn{grant: grant, began: now, last: e.line.arrivals}
	e.seat(e.line.waiting.front)
}

// handOver ends the current hold, and gives the key to the next caller if the
// turn goes on. It reports whether it did.
func (e *entry) handOver(now time.Time) bool {
	e.holder = nil
	next := e.line.waiting.front
	if e.stopped || next == nil || next.arrival > e.last ||
		e.place+1 == TurnSize || now.Sub(e.began) >= turnTime || !e.fresh(now) {
		return false
	}
	e.place++
	e.seat(next)
	if e.place == e.recorded+1 {
		e.wakeAt(e.due, now)
	}
	return true
}

func (e *entry) seat(t *ticket) {
	e.holder, e.cfg, t.entry = t, t.hold.cfg, e
	t.decide(e.grant*TurnSize+int64(e.place), nil)
}
