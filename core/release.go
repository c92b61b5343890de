package core

import (
	"context"
	"time"
)

// releaseRetries is how often a failed release is tried again, at doubling
// intervals that fit in a lease. After that the lease's end does the job.
const releaseRetries = 3

// lose stops an entry that can no longer be relied on, and moves the rest of the
// line to a new one. A holder is told, and keeps the entry in the store until
// it unlocks or the lease ends, so that its work has time to hear.
func (e *entry) lose(reason error) {
	if t := e.holder; t != nil {
		t.hold.lose(t.key, reason)
		e.stop()
		e.timer.Reset(time.Until(e.confirmed.Add(e.lease)))
	} else {
		e.abandon()
	}
	e.line.advance(0)
}

func (e *entry) stop() {
	e.stopped = true
	if e.line.entry == e {
		e.line.entry = nil
	}
}

// retire stops e for good. It reports true once, to the caller who must then
// see to the release and call Locker.finish.
func (e *entry) retire() bool {
	if e.retired {
		return false
	}
	e.retired = true
	e.stop()
	if e.timer != nil {
		e.timer.Stop()
	}
	return true
}

// abandon retires an entry that no work is using, and releases it in the
// background.
func (e *entry) abandon() {
	if !e.retire() {
		return
	}
	if e.asked.IsZero() {
		e.line.locker.finish() // the store never heard of it
		return
	}
	e.gone = make(chan struct{})
	e.line.cleanup = e.gone
	if !e.acquiring() { // else the release could overtake the Acquire
		e.releaseInBackground()
	}
}

func (e *entry) releaseInBackground() {
	l, entry := e.line.locker, e.describe()
	go func() {
		_ = e.release(entry, time.Now(), 0) // release has reported it, and will retry
		close(e.gone)
		l.mu.Lock()
		defer l.mu.Unlock()
		l.finish()
	}()
}

// endTurn releases a retired entry, and with it queues the rest of the line if the
// store can do both at once. It lets go of Locker.mu meanwhile.
func (e *entry) endTurn(now time.Time) error {
	ln, l, entry := e.line, e.line.locker, e.describe()
	defer l.mu.Lock()
	store, ok := l.store.(Requeuer)
	if !ok || ln.waiting.len == 0 || ln.entry != nil || l.closed {
		l.mu.Unlock()
		return e.release(entry, now, 0)
	}
	next := ln.newEntry()
	c := next.prepare(now)
	l.mu.Unlock()

	ctx := &callContext{parent: context.Background(), sent: now}
	defer ctx.finish()
	status, acquireErr, releaseErr := store.Requeue(ctx, entry, c.Entry, next.notify)
	acquireErr = timedOut(ctx, acquireErr)
	l.mu.Lock()
	next.settle(c, status, acquireErr, time.Now())
	l.mu.Unlock()
	return e.released(entry, releaseErr, 0)
}

// release removes the entry from the store, without Locker.mu.
func (e *entry) release(entry Entry, now time.Time, attempt int) error {
	ctx := &callContext{parent: context.Background(), sent: now}
	defer ctx.finish()
	return e.released(entry, e.line.locker.store.Release(ctx, entry), attempt)
}

// released reports a failed release and arranges another, without Locker.mu.
func (e *entry) released(entry Entry, err error, attempt int) error {
	if err == nil || endsEntry(err) {
		return err
	}
	if attempt == 0 && entry.Grant != 0 {
		e.report(e.cfg, EventReleaseFailed, err) // a retired entry's cfg no longer changes
	}
	if attempt < releaseRetries && !refused(err) {
		time.AfterFunc(entry.TTL>>(releaseRetries+1-attempt), func() { _ = e.release(entry, time.Now(), attempt+1) })
	}
	return err
}
