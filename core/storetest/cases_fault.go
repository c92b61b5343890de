package storetest

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/pawl-go/pawl/core"
)

var faultCases = []testCase{
	outageIsNeverBusy,
	droppedRepliesDoNoHarm,
	resentCallsDoNoHarm,
	grantIsNotMissedInAShortOutage,
}

func outageIsNeverBusy(s *scene) {
	a, b, key := s.client().process(), s.client().process(), core.Key(s.key)
	a.lock(key)
	b.wantBusy(key)
	b.cut()
	bounded := core.Wait(50 * time.Millisecond)
	for _, h := range []*hold{b.start(key, core.Wait(0)), b.start(key, bounded), b.start(key, bounded), b.start(core.Key(s.prefix+"free"), bounded)} {
		h.awaitErr(core.ErrUnavailable)
		if errors.Is(h.err, core.ErrBusy) || errors.Is(h.err, core.ErrLost) {
			s.failf("an outage passes for something else: %v", h.err)
		}
	}
}

func grantIsNotMissedInAShortOutage(s *scene) {
	a, b := s.client(), s.client()
	holder, waiter := a.hold(s.key, 1), b.wait(s.key, 1)
	b.cut()
	holder.release()
	time.Sleep(50 * time.Millisecond)
	b.heal()
	waiter.awaitGrant().wantAfter(holder)
}

// despiteDrop drops the reply to call, and repeats it until it is answered.
func (c *client) despiteDrop(what string, call func(context.Context) error) {
	c.s.t.Helper()
	c.DropReply()
	c.s.eventually(func() string {
		ctx, cancel := context.WithTimeout(c.s.ctx, 2*time.Second)
		defer cancel()
		err := call(ctx)
		if errors.Is(err, core.ErrLost) {
			c.s.failf("%s gave %v for want of a reply", what, err)
		}
		return unless(err == nil, "%s: %v", what, err)
	})
}

func droppedRepliesDoNoHarm(s *scene) {
	a, b := s.client(), s.client()
	if a.DropReply == nil {
		s.t.Skip("the harness cannot drop a reply")
	}
	a.hold(s.key, 1).release() // so that a connection is open
	e := a.entry(s.key, 1)
	a.despiteDrop("Acquire", func(ctx context.Context) error { _, err := a.Store.Acquire(ctx, e.Entry, e.notify); return err })
	e.acquire().awaitGrant()
	waiter := b.wait(s.key, 1)
	b.awaitQueue(s.key, 1, 1)
	a.despiteDrop("Renew", func(ctx context.Context) error { _, err := a.Store.Renew(ctx, e.Entry); return err })
	e.renew()

	m, previous := newMark(s.key, 1, 0), int64(0)
	a.despiteDrop("Raise", func(ctx context.Context) (err error) { previous, err = a.Store.Raise(ctx, m); return err })
	equal(s, "the value before a Raise whose reply was dropped", previous, 0)

	a.DropReply()
	if err := a.Store.Release(s.ctx, e.Entry); errors.Is(err, core.ErrLost) {
		s.failf("Release gave %v for want of a reply", err)
	}
	e.finished = true
	waiter.awaitGrant().wantAfter(e)
	_ = a.Store.Release(s.ctx, e.Entry) // only its effect matters
	waiter.renew()
	b.wantTaken(s.key)
}

// resender sends each call twice and passes on the second answer, as a client
// library does after a lost reply. Unlike DropReply, it never misses.
type resender struct {
	core.Store
	mu    sync.Mutex
	fault error
}

func (r *resender) Acquire(ctx context.Context, e core.Entry, notify func(core.Notice)) (core.Status, error) {
	return r.twice(func() (core.Status, error) { return r.Store.Acquire(ctx, e, notify) })
}

func (r *resender) Renew(ctx context.Context, e core.Entry) (core.Status, error) {
	return r.twice(func() (core.Status, error) { return r.Store.Renew(ctx, e) })
}

func (r *resender) Release(ctx context.Context, e core.Entry) error {
	err := r.Store.Release(ctx, e)
	_ = r.Store.Release(ctx, e) // it may be sure that the entry has gone
	return err
}

func (r *resender) twice(call func() (core.Status, error)) (core.Status, error) {
	first, _ := call()
	second, err := call()
	if err == nil && first.Grant != 0 && second.Grant != first.Grant {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.fault = fmt.Errorf("a repeat changed a grant from %d to %d", first.Grant, second.Grant)
	}
	return second, err
}

func resentCallsDoNoHarm(s *scene) {
	a := s.client()
	r := &resender{Store: a.Store}
	s.contend(6, a.processOn(r), a.processOn(r), s.client().process())
	r.mu.Lock()
	defer r.mu.Unlock()
	s.must("resent calls", r.fault)
}
