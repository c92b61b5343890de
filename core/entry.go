package core

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"
)

// A renewal has a goroutine while it lasts, so a busy Locker brings first
// renewals forward, by up to three tenths of a lease. Each crowd of entries
// moves together, so that the store can still batch them.
const crowd = 256

// An entry is a line's place in the store's queue, and the lease on it. It has
// one timer and no goroutine. Its id is never used again once it has stopped.
//
// Locker.mu is held in all its methods, except those that say otherwise.
type entry struct {
	turn
	line *line
	id   uint64
	cfg  *config // of its latest holder, or else its first caller, whose observers it tells

	// Trust runs from the time when the last confirmed call was sent, since the
	// store's lease cannot have started before then.
	confirmed time.Time
	lease     time.Duration // 0 until the store has confirmed the entry

	timer   *time.Timer
	due     time.Time // of the next call
	asked   time.Time // of the last call
	calls   int       // in flight
	failure error     // of the last call
	pushed  int64     // a grant that overtook the reply to Acquire
	paused  bool      // the last answer said that the store is granting nothing
	again   bool      // a notice came during a call, whose reply may be older

	stopped bool          // no longer renewed
	retired bool          // and its release has been arranged
	gone    chan struct{} // closed when the release of an abandoned entry has been tried
}

// A call is one Acquire or Renew.
type call struct {
	Entry
	sent  time.Time
	first bool
}

func (ln *line) newEntry() *entry {
	ln.locker.active++
	ln.entry = &entry{line: ln, id: lastID.Add(1), cfg: ln.waiting.front.hold.cfg}
	return ln.entry
}

func (e *entry) describe() Entry {
	ln, queued := e.line, e.line.waiting.len
	if e.grant == 0 {
		queued = max(queued-1, 0) // the entry itself stands for the first
	}
	return Entry{
		Key: ln.key, ID: e.id, Limit: ln.limit, TTL: ln.cfg.ttl, Holder: ln.cfg.holder, Try: ln.try, Fair: ln.cfg.fair,
		Grant: e.grant, Place: e.place, Queued: queued,
	}
}

// trustEnd leaves a tenth of the lease for clock drift and a late timer.
func (e *entry) trustEnd() time.Time { return e.confirmed.Add(e.lease - e.lease/10) }

// fresh reports whether enough lease is left to start a hold without asking.
// The wall clock is read too, as the monotonic one can stop in a suspend.
func (e *entry) fresh(now time.Time) bool {
	age := max(now.Sub(e.confirmed), time.Duration(now.UnixNano()-e.confirmed.UnixNano()))
	return e.failure == nil && age < e.lease/2
}

// live reports whether e may be relied on and renewed, and stops it if not.
func (e *entry) live(now time.Time) bool {
	switch {
	case e.stopped:
	case e.lease > 0 && !now.Before(e.trustEnd()):
		e.lose(e.expired())
	case e.holder != nil && e.holder.hold.lost() != nil:
		e.lose(ErrLost)
	}
	return !e.stopped
}

func (e *entry) expired() error {
	if e.failure != nil {
		// Not wrapped: a loss must not pass for an outage or a deadline.
		return fmt.Errorf("%w: %s", errExpired, e.failure.Error())
	}
	return errExpired
}

// wakeAt sets the timer for a call that is due, or for anything sooner.
func (e *entry) wakeAt(due, now time.Time) {
	e.due = due
	delay := due.Sub(now)
	if e.lease > 0 {
		delay = min(delay, e.trustEnd().Sub(now))
	}
	if e.place != e.recorded {
		// The hold that outlasts the turn is the one that operators must see.
		delay = min(delay, e.began.Add(turnTime).Sub(now))
	}
	if e.timer == nil {
		e.timer = time.AfterFunc(delay, e.tick)
	} else {
		e.timer.Reset(delay)
	}
}

// tick is the timer's function. It takes Locker.mu.
func (e *entry) tick() {
	l := e.line.locker
	l.mu.Lock()
	now := time.Now()
	if e.stopped && !now.Before(e.confirmed.Add(e.lease)) {
		// A lost hold was never unlocked. Some stores would keep its entry for
		// as long as this process lives.
		e.abandon()
	}
	if !e.live(now) || e.acquiring() {
		l.mu.Unlock()
		return
	}
	c := e.prepare(now)
	l.mu.Unlock()
	e.run(c)
}

func (e *entry) acquiring() bool { return e.lease == 0 && e.calls > 0 }

// expectsAnswer reports whether news is on its way. A call that still hangs
// after a later one was confirmed brings none.
func (e *entry) expectsAnswer() bool { return e.calls > 0 && e.asked.After(e.confirmed) }

// ask calls the store now, on another goroutine.
func (e *entry) ask(now time.Time) {
	if e.live(now) {
		go e.run(e.prepare(now))
	}
}

func (e *entry) prepare(now time.Time) call {
	e.calls++
	e.asked, e.recorded, e.again = now, e.place, false
	if e.lease > 0 {
		// If this call hangs, another goes beside it while there is still time.
		e.wakeAt(now.Add(e.lease/4), now)
	}
	return call{Entry: e.describe(), sent: now, first: e.lease == 0}
}

// run makes a prepared call and settles it. It takes Locker.mu.
func (e *entry) run(c call) {
	status, err := e.send(context.Background(), c)
	l := e.line.locker
	l.mu.Lock()
	renewalFailed := err != nil && !c.first && !e.stopped && !endsEntry(err)
	cfg := e.cfg
	e.settle(c, status, err, time.Now())
	l.mu.Unlock()
	if renewalFailed {
		e.report(cfg, EventRenewFailed, err)
	}
}

// send makes a prepared call, without Locker.mu.
func (e *entry) send(parent context.Context, c call) (status Status, err error) {
	ctx := &callContext{parent: parent, sent: c.sent}
	defer ctx.finish()
	if store := e.line.locker.store; c.first {
		status, err = store.Acquire(ctx, c.Entry, e.notify)
	} else {
		status, err = store.Renew(ctx, c.Entry)
	}
	return status, timedOut(ctx, err)
}

// timedOut marks the failure of a call whose time ran out.
func timedOut(ctx context.Context, err error) error {
	if err != nil && !endsEntry(err) && (errors.Is(err, context.DeadlineExceeded) || over(ctx)) {
		return fmt.Errorf("%w: %w", errSilent, err)
	}
	return err
}

// settle acts on the store's answer to c.
func (e *entry) settle(c call, status Status, err error, now time.Time) {
	e.calls--
	switch {
	case e.stopped:
		if c.first {
			e.releaseInBackground() // abandon left it until now
		}
	case c.first && c.Try && err == nil && status.Grant == 0:
		e.retire()
		e.line.locker.finish() // nothing was stored
		e.line.answered(status, now)
	case err == nil:
		e.confirm(c, status, now)
	case endsEntry(err), !c.first && errors.Is(err, ErrClosed):
		e.lose(err)
	default:
		e.fail(c, err, now)
	}
}

func (e *entry) confirm(c call, status Status, now time.Time) {
	if c.first && now.Sub(c.sent) >= status.Lease-status.Lease/10 {
		e.fail(c, fmt.Errorf("%w: the reply took longer than the lease", errSilent), now)
		return
	}
	// A call made before the grant was pushed may rightly say "waiting".
	if e.grant != 0 && status.Grant != e.grant && (c.Grant != 0 || status.Grant != 0) {
		e.lose(fmt.Errorf("%w: the store has forgotten the grant", ErrLost))
		return
	}
	if !c.sent.Before(e.confirmed) {
		e.confirmed, e.lease, e.failure, e.paused = c.sent, status.Lease, nil, status.Paused
	}
	if !e.live(now) {
		return
	}
	due := e.confirmed.Add(e.lease / 3)
	if c.first && e.line.locker.active > crowd {
		due = due.Add(-e.lease / 1000 * time.Duration(e.id/crowd*37%300))
	}
	switch {
	case e.grant != 0:
	case status.Grant != 0:
		e.beginTurn(status.Grant, now)
	case e.pushed != 0:
		e.beginTurn(e.pushed, now)
	case status.Retry > 0 && status.Retry < due.Sub(now):
		due = now.Add(status.Retry)
	}
	if e.again {
		due = now
	}
	e.wakeAt(due, now)
	e.line.answered(status, now)
}

func (e *entry) fail(c call, err error, now time.Time) {
	if c.sent.Before(e.confirmed) {
		return // a later call has succeeded
	}
	ln := e.line
	ln.failed(err, now)
	backoff := min(ln.cfg.ttl/20, storeTimeout/8)
	backoff += rand.N(backoff)
	if c.first {
		e.abandon()
	} else {
		e.failure = err
		e.wakeAt(now.Add(backoff), now)
	}
	if ln.advance(backoff); c.first && ln.entry != nil {
		ln.entry.failure = err
	}
}

// notify receives the store's news. It takes Locker.mu.
func (e *entry) notify(n Notice) {
	l := e.line.locker
	l.mu.Lock()
	defer l.mu.Unlock()
	now := time.Now()
	switch {
	case !e.live(now), n.Grant != 0 && n.Grant == e.grant:
	case n.Err != nil:
		e.lose(n.Err)
	case n.Grant != 0 && e.acquiring():
		e.pushed = n.Grant
	case n.Grant != 0 && e.grant == 0 && e.fresh(now):
		e.beginTurn(n.Grant, now)
		e.wakeAt(e.confirmed.Add(e.lease/3), now)
	case e.expectsAnswer():
		e.again = true
	default:
		e.ask(now)
	}
}

// report tells the observers of a failed call, without Locker.mu.
func (e *entry) report(cfg *config, kind EventKind, err error) {
	ln := e.line
	cfg.report(context.Background(), Event{
		Kind:  kind,
		Claim: Claim{parts: []part{ln.part}},
		Err:   &Error{Key: ln.key, Err: unavailable(err)},
	})
}
