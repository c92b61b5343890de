package core

import (
	"context"
	"errors"
	"time"
)

// cleanupWait is how long a failed Lock waits to see its entries removed.
const cleanupWait = 100 * time.Millisecond

// errWaitOver is await's word for a timeout, which its callers interpret.
var errWaitOver = errors.New("the wait is over")

// A ticket is one hold's claim on one key. It waits in a line for the store's
// grant or, if the context already holds the key, at that hold's gate.
type ticket struct {
	part
	hold  *hold
	outer *ticket // set for a nested hold
	gate  *gate   // for the holds nested in this one; guarded by hold.mu

	// Guarded by Locker.mu in a line, and by outer.hold.mu at a gate.
	line       *line
	entry      *entry          // set once it holds through a line
	cleanup    <-chan struct{} // closed once the entry that it gave up is released
	list       *ticketList     // the list that it is in
	prev, next *ticket
	arrival    uint64        // its number in the line
	ready      chan struct{} // closed by decide; made only by a caller that blocks
	token      int64
	err        error
}

func (t *ticket) take(ctx context.Context, wait time.Duration) error {
	if t.outer != nil {
		return t.enterGate(ctx, wait)
	}
	return t.joinLine(ctx, wait)
}

// leave returns the key after work that finished at the given time. The error
// says why the hold did not last until then, if it did not.
func (t *ticket) leave(finished time.Time) error {
	if t.outer != nil {
		t.leaveGate()
		return nil
	}
	return t.leaveTurn(finished)
}

// giveUp withdraws a ticket whose work never started, whether or not it holds.
func (t *ticket) giveUp() {
	if t.outer != nil {
		t.leaveGate()
	} else if t.line != nil {
		t.leaveLine()
	}
}

// decide ends the wait, with a token or an error.
func (t *ticket) decide(token int64, err error) {
	t.list.remove(t)
	t.token, t.err = token, err
	if t.ready != nil {
		close(t.ready)
	}
}

func (t *ticket) decided() bool { return t.token != 0 || t.err != nil }

// await blocks until t is decided. If it returns early, a grant may still race
// in; giveUp then passes it on.
func (t *ticket) await(ctx context.Context, wait time.Duration, closing <-chan struct{}) error {
	var timeout <-chan time.Time
	if wait != Forever {
		timer := time.NewTimer(wait)
		defer timer.Stop()
		timeout = timer.C
	}
	select {
	case <-t.ready:
		return t.err
	case <-ctx.Done():
		return ended(ctx)
	case <-closing:
		return unavailable(ErrClosed)
	case <-timeout:
		return errWaitOver
	}
}

// A ticketList is a first-in, first-out list that a ticket can leave from any
// position, in constant time.
type ticketList struct {
	front, back *ticket
	len         int
}

func (q *ticketList) push(t *ticket) {
	t.list, t.prev = q, q.back
	if q.back == nil {
		q.front = t
	} else {
		q.back.next = t
	}
	q.back = t
	q.len++
}

func (q *ticketList) remove(t *ticket) {
	if t.prev == nil {
		q.front = t.next
	} else {
		t.prev.next = t.next
	}
	if t.next == nil {
		q.back = t.prev
	} else {
		t.next.prev = t.prev
	}
	t.list, t.prev, t.next = nil, nil, nil
	q.len--
}
