package core

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// A line is the callers who wait in memory behind one entry in the store. A
// grant starts a turn, in which those who were waiting hold one after another;
// then the entry is released, and the line gets a new one at the back of the
// store's queue. A caller who cannot share a turn has a line to itself.
//
// An entry with no holder always has a caller waiting, ready for its grant.
// Locker.mu is held in all the methods of a line.
type line struct {
	part
	locker *Locker
	cfg    *config // of the first caller; the others have the same TTL and label
	try    bool
	pooled bool // listed in Locker.lines, for others to join

	entry    *entry // nil between turns
	waiting  ticketList
	overdue  []*ticket // their wait is over, and the store's next answer decides why
	arrivals uint64
	patience time.Time       // until when failed calls are retried
	cleanup  <-chan struct{} // of the entry that was last given up
}

type lineKey struct {
	key, holder string
	ttl         time.Duration
}

func (ln *line) mapKey() lineKey { return lineKey{ln.key, ln.cfg.holder, ln.cfg.ttl} }

func (l *Locker) lineFor(p part, cfg *config, try bool) *line {
	pooled := p.limit == 1 && !cfg.fair && !try
	if pooled {
		if ln := l.lines[lineKey{p.key, cfg.holder, cfg.ttl}]; ln != nil {
			return ln
		}
	}
	ln := &line{part: p, locker: l, cfg: cfg, try: try, pooled: pooled}
	if pooled {
		l.lines[ln.mapKey()] = ln
	}
	return ln
}

// joinLine waits until t holds its key through the store.
func (t *ticket) joinLine(ctx context.Context, wait time.Duration) error {
	l := t.hold.locker
	l.mu.Lock()
	if l.closed {
		l.mu.Unlock()
		return unavailable(ErrClosed)
	}
	ln := l.lineFor(t.part, t.hold.cfg, wait == 0)
	l.active++
	ln.arrivals++
	t.line, t.arrival = ln, ln.arrivals
	ln.waiting.push(t)

	if ln.entry == nil {
		// The usual case, a free key, needs no other goroutine.
		e := ln.newEntry()
		c := e.prepare(time.Now())
		l.mu.Unlock()
		status, err := e.send(ctx, c)
		interrupted := err != nil && over(ctx)
		l.mu.Lock()
		now := time.Now()
		if wait != Forever {
			if wait -= now.Sub(c.sent); wait <= 0 {
				ln.overdue = append(ln.overdue, t)
			}
		}
		if interrupted {
			// The caller's doing, so no verdict on the others in the line.
			if !t.decided() {
				t.decide(0, e.interrupted(ctx, now))
				ln.advance(0) // e may have been replaced, by an entry that now has no caller
			}
			err = ErrLost
		}
		e.settle(c, status, err, now)
		if t.decided() {
			l.mu.Unlock()
			return t.err
		}
	}
	t.ready = make(chan struct{})
	l.mu.Unlock()
	return t.awaitTurn(ctx, wait)
}

func (t *ticket) awaitTurn(ctx context.Context, wait time.Duration) error {
	l, ln := t.hold.locker, t.line
	err := t.await(ctx, wait, l.closing.Done())
	if errors.Is(err, errWaitOver) {
		// Only a fresh answer tells a busy key from a store that has gone away.
		l.mu.Lock()
		if !t.decided() {
			ln.overdue = append(ln.overdue, t)
			if ln.entry != nil && !ln.entry.expectsAnswer() {
				ln.entry.ask(time.Now())
			}
		}
		l.mu.Unlock()
		if err = t.await(ctx, storeTimeout, l.closing.Done()); errors.Is(err, errWaitOver) {
			return unavailable(errSilent)
		}
	}
	if err != nil && ctx.Err() != nil {
		l.mu.Lock()
		defer l.mu.Unlock()
		if ln.entry != nil {
			return ln.entry.interrupted(ctx, time.Now())
		}
	}
	return err
}

// leaveLine withdraws a ticket whose work never started.
func (t *ticket) leaveLine() {
	l, ln := t.hold.locker, t.line
	l.mu.Lock()
	defer l.mu.Unlock()
	if t.list != nil {
		t.list.remove(t)
	}
	if e := t.entry; e != nil && !e.handOver(time.Now()) {
		e.abandon()
	}
	ln.advance(0)
	t.cleanup = ln.cleanup
	l.finish()
}

// leaveTurn passes the key to the next caller in the turn, or else releases it.
func (t *ticket) leaveTurn(finished time.Time) (loss error) {
	l, ln, e := t.hold.locker, t.line, t.entry
	l.mu.Lock()
	trustEnd := e.trustEnd()
	if !finished.Before(trustEnd) {
		loss = e.expired()
	}
	if !e.handOver(finished) && e.retire() {
		// A release that was slow may find the entry gone through no fault of the hold.
		if err := e.endTurn(finished); errors.Is(err, ErrLost) && time.Now().Before(trustEnd) {
			loss = err
		}
		l.finish()
		ln.advance(0)
	}
	l.finish()
	l.mu.Unlock()
	return loss
}

// advance gives the line an entry, after a delay, if callers wait and it has
// none. If none wait, it drops what the line no longer needs.
func (ln *line) advance(delay time.Duration) {
	switch e := ln.entry; {
	case ln.waiting.len > 0:
		if e != nil || ln.locker.closed {
			return
		}
		if e, now := ln.newEntry(), time.Now(); delay == 0 {
			e.ask(now)
		} else {
			e.wakeAt(now.Add(delay), now)
		}
		return
	case e != nil && e.holder != nil:
		return
	case e != nil:
		e.abandon()
	}
	if ln.pooled {
		ln.pooled = false
		delete(ln.locker.lines, ln.mapKey())
	}
}

// answered follows each call that the store confirmed.
func (ln *line) answered(status Status, now time.Time) {
	ln.patience = now.Add(ln.cfg.ttl + storeTimeout)
	if status.Paused {
		ln.rejectOverdue(unavailable(errPaused))
	} else {
		ln.rejectOverdue(ErrBusy)
	}
	ln.advance(0)
}

// failed follows each call that the store did not. Callers who were queued ride
// out an outage of about a lease. A line that never reached the store fails at
// once, or on its second try if the first reply may just have gone astray.
func (ln *line) failed(err error, now time.Time) {
	if ln.patience.IsZero() && errors.Is(err, errSilent) {
		ln.patience = now.Add(time.Nanosecond)
	}
	verdict := unavailable(err)
	ln.rejectOverdue(verdict)
	if refused(err) || !now.Before(ln.patience) {
		for ln.waiting.front != nil {
			ln.waiting.front.decide(0, verdict)
		}
	}
}

func (ln *line) rejectOverdue(verdict error) {
	for _, t := range ln.overdue {
		if t.list != nil {
			t.decide(0, verdict)
		}
	}
	ln.overdue = nil
}

// interrupted says why a caller whose context has ended got no lock. A deadline
// that passed in an outage is an outage too.
func (e *entry) interrupted(ctx context.Context, now time.Time) error {
	failure := e.failure
	switch {
	case failure != nil:
	case e.paused:
		failure = errPaused
	case e.expectsAnswer() && now.Sub(e.asked) > storeTimeout/8:
		failure = errSilent
	}
	if failure == nil || !errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return ended(ctx)
	}
	return fmt.Errorf("%w: %w", ended(ctx), unavailable(failure))
}
