package core

import (
	"context"
	"errors"
	"time"
)

// A gate orders the holds nested directly in one held key. Recursion passes,
// because each nested hold has a gate of its own; siblings meet at the same
// gate, and go one at a time or as readers together.
type gate struct {
	inside, waiting ticketList
}

func (t *ticket) enterGate(ctx context.Context, wait time.Duration) error {
	owner := t.outer.hold
	owner.mu.Lock()
	if owner.released || owner.loss != nil {
		owner.mu.Unlock()
		return errStartOver
	}
	if t.outer.gate == nil {
		t.outer.gate = &gate{}
	}
	t.outer.gate.waiting.push(t)
	t.outer.gate.admit()
	if t.decided() {
		owner.mu.Unlock()
		return nil
	}
	t.ready = make(chan struct{})
	owner.mu.Unlock()

	err := t.await(ctx, wait, nil)
	if errors.Is(err, errWaitOver) {
		return ErrBusy
	}
	if err != nil && owner.lost() != nil {
		return errStartOver // which reports the loss, not the cancellation that it caused
	}
	return err
}

func (t *ticket) leaveGate() {
	owner := t.outer.hold
	owner.mu.Lock()
	defer owner.mu.Unlock()
	if t.list != nil {
		t.list.remove(t)
		t.outer.gate.admit()
	}
}

func (g *gate) admit() {
	for t := g.waiting.front; t != nil; t = g.waiting.front {
		if first := g.inside.front; first != nil && (first.limit != Unlimited || t.limit != Unlimited) {
			return
		}
		t.decide(t.outer.token, nil)
		g.inside.push(t)
	}
}

// close ends the holds inside as lost, and sends the waiters to start over.
func (g *gate) close(reason error) {
	for g.waiting.front != nil {
		g.waiting.front.decide(0, errStartOver)
	}
	for t := g.inside.front; t != nil; t = t.next {
		t.hold.lose(t.key, reason)
	}
}
