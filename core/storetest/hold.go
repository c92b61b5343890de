package storetest

import (
	"context"
	"errors"
	"sync"

	"github.com/pawl-go/pawl/core"
)

// A process is a client with a Locker on it.
type process struct {
	*client
	*core.Locker
}

func (c *client) process() process { return c.processOn(c.Store) }

func (c *client) processOn(store core.Store) process {
	l := core.New(store, core.TTL(c.lease), core.Holder(c.label))
	c.s.atEnd(func() {
		ctx, cancel := context.WithTimeout(context.Background(), patience)
		defer cancel()
		if err := l.Shutdown(ctx); err != nil {
			c.s.t.Errorf("Shutdown: %v", err)
		}
	})
	return process{c, l}
}

// A hold is one call of Lock, which runs beside the case.
type hold struct {
	s        *scene
	claim    core.Claim
	cancel   context.CancelFunc
	returned chan struct{}

	// Set before returned is closed.
	ctx    context.Context
	unlock func() error
	err    error
}

// start calls Lock, and does not wait for it.
func (p process) start(claim core.Claim, opts ...core.Option) *hold {
	return p.startAfter(nil, claim, opts...)
}

// startAfter is start for a caller that must not get in until the work of
// earlier has been told to stop.
func (p process) startAfter(earlier *hold, claim core.Claim, opts ...core.Option) *hold {
	ctx, cancel := context.WithCancel(p.s.ctx)
	h := &hold{s: p.s, claim: claim, cancel: cancel, returned: make(chan struct{})}
	go func() {
		defer close(h.returned)
		h.ctx, h.unlock, h.err = p.Lock(ctx, claim, opts...)
		if h.err == nil && earlier != nil && isLive(earlier.ctx) {
			p.s.t.Errorf("%s was granted %q beside a hold that had not ended", p.label, claim.Keys())
		}
	}()
	p.s.lapses = append(p.s.lapses, func() bool { return !p.wasCut && h.expired() })
	p.s.atEnd(func() {
		cancel()
		if <-h.returned; h.unlock != nil {
			_ = h.unlock() // the case has checked what it cares about
		}
	})
	return h
}

// isLive reads the clock too, as a lease's timer is late on a loaded machine.
func isLive(held context.Context) bool { return held.Err() == nil && core.Lost(held) == nil }

// expired reports whether the hold was lost for no reason that a case gave.
func (h *hold) expired() bool {
	select {
	case <-h.returned:
	default:
		return false
	}
	if h.err != nil {
		return false
	}
	loss := core.Lost(h.ctx)
	return loss != nil && !errors.Is(loss, core.ErrBroken) && !errors.Is(loss, core.ErrMaxHold) && !errors.Is(loss, core.ErrClosed)
}

func (p process) lock(claim core.Claim, opts ...core.Option) *hold {
	p.s.t.Helper()
	return p.start(claim, opts...).await()
}

func (p process) wantBusy(claim core.Claim) {
	p.s.t.Helper()
	p.start(claim, core.Wait(0)).awaitErr(core.ErrBusy)
}

func (h *hold) await() *hold {
	h.s.t.Helper()
	h.awaitErr(nil)
	return h
}

func (h *hold) awaitErr(want error) {
	h.s.t.Helper()
	receive(h.s, "Lock to return", h.returned)
	h.s.wantErr("Lock", h.err, want)
}

func (h *hold) wantWaiting() {
	h.s.t.Helper()
	select {
	case <-h.returned:
		h.s.must("a Lock that should be waiting", h.err)
		h.s.failf("Lock was granted, and should be waiting")
	default:
	}
}

// wantIntact allows that a slow machine can cost a Locker its lease.
func (h *hold) wantIntact() {
	h.s.t.Helper()
	if err := core.Lost(h.ctx); err != nil {
		h.s.retryf("the hold has ended: %v", err)
	}
}

func (h *hold) release() {
	h.s.t.Helper()
	h.wantIntact()
	h.s.must("unlock", h.unlock())
}

func (h *hold) awaitLoss(reason error) {
	h.s.t.Helper()
	receive(h.s, "the hold to end", h.ctx.Done())
	cause := context.Cause(h.ctx)
	h.s.wantErr("the cause", cause, core.ErrLost)
	if !errors.Is(cause, reason) {
		h.s.retryf("the cause is %v, and should be %v", cause, reason)
	}
}

// token is 0 once the hold has been unlocked intact.
func (h *hold) token() int64 {
	token, _ := core.Token(h.ctx, h.claim.Keys()[0])
	return token
}

func (h *hold) wantTokenAbove(earlier int64) {
	h.s.t.Helper()
	if token := h.token(); earlier < 1 || token <= earlier {
		h.s.failf("token %d follows %d", token, earlier)
	}
}

// crowd runs work on n goroutines, and expects no errors.
func (s *scene) crowd(n int, work func(worker int) error) {
	s.t.Helper()
	errs := make([]error, n)
	var workers sync.WaitGroup
	for i := range n {
		workers.Go(func() { errs[i] = work(i) })
	}
	workers.Wait()
	// A stall can cost a call or a lease. It excuses no overlap, deadlock or starvation.
	for _, err := range errs {
		excusable := errors.Is(err, core.ErrUnavailable) || errors.Is(err, core.ErrLost)
		if err != nil && (!excusable || errors.Is(err, errUnsafe)) {
			s.t.Fatal(err)
		}
	}
	if err := errors.Join(errs...); err != nil {
		s.retryf("%v", err)
	}
}
