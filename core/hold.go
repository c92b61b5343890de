package core

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"
)

// errStartOver tells Lock to take the claim afresh: a key that it had gained,
// or the outer hold that it was entering, ended before the work began.
var errStartOver = errors.New("start over")

// A hold is one call of Lock, and the context that the call returns.
type hold struct {
	context.Context // set by start

	locker  *Locker
	cfg     *config
	claim   Claim
	outer   *hold     // the innermost hold that was open in the caller's context
	tickets []ticket  // one for each key, in order
	only    [1]ticket // saves the usual claim an allocation
	began   time.Time

	unlockOnce   sync.Once
	lossReported sync.Once

	// mu guards the fields below, and the gates of the tickets. It is taken
	// before the mutex of any hold nested in this one.
	mu       sync.Mutex
	cancel   context.CancelCauseFunc
	maxHold  *time.Timer
	detached *lifetime
	loss     error
	released bool
}

func newHold(ctx context.Context, l *Locker, cfg *config, c Claim) *hold {
	h := &hold{locker: l, cfg: cfg, claim: c, outer: holdIn(ctx).innermostOpen()}
	if h.tickets = h.only[:]; len(c.parts) != 1 {
		h.tickets = make([]ticket, len(c.parts))
	}
	for i, p := range c.parts {
		h.tickets[i] = ticket{part: p, hold: h, outer: h.outer.find(p.key, l.store)}
	}
	return h
}

// take gains every key, or none.
func (h *hold) take(ctx context.Context, began time.Time) error {
	if err := h.check(ctx); err != nil {
		return err
	}
	for i := range h.tickets {
		t, wait := &h.tickets[i], h.cfg.wait
		if wait != Forever {
			wait = max(wait-time.Since(began), 0)
		}
		if err := t.take(ctx, wait); err != nil {
			h.giveUp(i + 1)
			return &Error{Key: t.key, Err: err}
		}
	}
	if err := h.verify(ctx); err != nil {
		h.giveUp(len(h.tickets))
		return &Error{Key: h.claim.firstKey(), Err: err}
	}
	return nil
}

// check finds what can be refused before any waiting.
func (h *hold) check(ctx context.Context) error {
	if err := h.claim.Err(); err != nil {
		return err
	}
	if err := h.cfg.check(); err != nil {
		return &Error{Key: h.claim.firstKey(), Err: err}
	}
	for i := range h.tickets {
		t := &h.tickets[i]
		if t.outer == nil {
			continue
		}
		if loss := t.outer.hold.lost(); loss != nil {
			return &Error{Key: t.key, Err: errors.Unwrap(loss)}
		}
		if t.limit < t.outer.limit {
			return &Error{Key: t.key, Err: ErrUpgrade}
		}
	}
	if ctx.Err() != nil {
		return &Error{Key: h.claim.firstKey(), Err: ended(ctx)}
	}
	return nil
}

// verify confirms that all the keys are still held, now that the last is in.
func (h *hold) verify(ctx context.Context) error {
	if ctx.Err() != nil {
		return ended(ctx)
	}
	l := h.locker
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed && !h.nested() {
		return unavailable(ErrClosed)
	}
	h.began = time.Now()
	if h.checkLeases(h.began); h.lost() != nil {
		return errStartOver
	}
	return nil
}

// checkLeases loses h if trust in one of its entries has lapsed. After a pause,
// this may run before the timers do. Locker.mu is held.
func (h *hold) checkLeases(now time.Time) {
	for i := range h.tickets {
		if t := &h.tickets[i]; t.entry != nil && t.entry.holder == t {
			t.entry.live(now)
		}
	}
}

// nested reports whether the caller's context already held every key.
func (h *hold) nested() bool {
	for i := range h.tickets {
		if h.tickets[i].outer == nil {
			return false
		}
	}
	return len(h.tickets) > 0
}

// giveUp returns the first n tickets of a hold that never started.
func (h *hold) giveUp(n int) {
	for i := range n {
		h.tickets[i].giveUp()
	}
	// Callers expect a failed Lock to have left nothing behind, but not at the
	// price of waiting long for a store that is down.
	limit := time.NewTimer(cleanupWait)
	defer limit.Stop()
	for i := range n {
		if gone := h.tickets[i].cleanup; gone != nil {
			select {
			case <-gone:
			case <-limit.C:
				return
			}
		}
	}
}

// start makes h the work's context.
func (h *hold) start(ctx context.Context, asked time.Time) {
	ctx = h.report(ctx, Event{Kind: EventAcquired, Waited: h.began.Sub(asked)})
	h.mu.Lock()
	defer h.mu.Unlock()
	h.Context, h.cancel = context.WithCancelCause(ctx)
	switch limit := h.cfg.maxHold; {
	case h.loss != nil:
		h.announceLoss()
	case limit != Forever:
		h.maxHold = time.AfterFunc(limit, func() {
			h.lose(h.claim.firstKey(), fmt.Errorf("%w (%v)", ErrMaxHold, limit))
		})
	}
}

// lose ends the hold as lost, unless it has ended already. Its entries notice
// before their next renewal, and stop.
func (h *hold) lose(key string, reason error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.loss != nil || h.released {
		return
	}
	h.loss = &Error{Key: key, Ran: true, Err: lost(reason)}
	if h.cancel != nil {
		h.announceLoss()
	}
}

func (h *hold) announceLoss() {
	h.end(h.loss, errors.Unwrap(h.loss))
	if len(h.cfg.observers) > 0 {
		go h.reportLoss(h.loss) // mutexes are held here
	}
}

// end stops the work: first in nested holds, which are lost for the given
// reason, and then in this one. h.mu is held.
func (h *hold) end(cause, reason error) {
	for i := range h.tickets {
		if g := h.tickets[i].gate; g != nil {
			g.close(reason)
		}
	}
	if h.maxHold != nil {
		h.maxHold.Stop()
	}
	if h.detached != nil {
		h.detached.end(cause)
	}
	h.cancel(cause)
}

func (h *hold) lost() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.loss
}

func (h *hold) unlock() error {
	h.unlockOnce.Do(h.release)
	return h.lost()
}

func (h *hold) release() {
	now := time.Now()
	h.mu.Lock()
	h.released = true
	h.end(nil, errUnlocked)
	h.mu.Unlock()

	if len(h.tickets) == 1 {
		h.leave(&h.tickets[0], now)
	} else {
		// Together, so that the store can batch them and an outage costs one timeout.
		var wg sync.WaitGroup
		for i := range h.tickets {
			wg.Go(func() { h.leave(&h.tickets[i], now) })
		}
		wg.Wait()
	}

	if len(h.cfg.observers) > 0 {
		loss := h.lost()
		if loss != nil {
			h.reportLoss(loss)
		}
		h.report(h, Event{Kind: EventReleased, Held: now.Sub(h.began), Err: loss, Reason: lossReason(loss)})
	}
}

// leave returns t, and records a loss that only shows on doing so.
func (h *hold) leave(t *ticket, finished time.Time) {
	if err := t.leave(finished); err != nil {
		h.mu.Lock()
		defer h.mu.Unlock()
		if h.loss == nil {
			h.loss = &Error{Key: t.key, Ran: true, Err: lost(err)}
		}
	}
}

func (h *hold) reportLoss(loss error) {
	h.lossReported.Do(func() {
		h.report(h, Event{Kind: EventLost, Held: time.Since(h.began), Err: loss, Reason: lossReason(loss)})
	})
}

func (h *hold) report(ctx context.Context, e Event) context.Context {
	if len(h.cfg.observers) == 0 {
		return ctx
	}
	e.Claim, e.Nested = h.claim, h.nested()
	return h.cfg.report(ctx, e)
}
