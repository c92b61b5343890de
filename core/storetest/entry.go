package storetest

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pawl-go/pawl/core"
)

var lastID atomic.Uint64

// newID keeps clear of the ids that Lockers use.
func newID() uint64 { return 1<<40 + lastID.Add(1) }

// An entry drives a store directly, and checks what holds of every answer.
type entry struct {
	core.Entry
	*client
	status   core.Status
	sent     time.Time // of the last confirmed call
	finished bool      // it was released, or is meant to expire

	news   chan struct{}
	mu     sync.Mutex
	pushed int64
	ended  error
}

func (c *client) entry(key string, limit int) *entry {
	id := newID()
	return &entry{
		Entry:  core.Entry{Key: key, ID: id, Limit: limit, TTL: c.lease, Holder: fmt.Sprintf("%s%d", c.label, id%1e6)},
		client: c,
		news:   make(chan struct{}, 1),
	}
}

// join adds an entry, which may hold or wait.
func (c *client) join(key string, limit int) *entry {
	c.s.t.Helper()
	return c.entry(key, limit).acquire()
}

// hold adds an entry that has nothing to wait for.
func (c *client) hold(key string, limit int) *entry {
	c.s.t.Helper()
	e := c.join(key, limit)
	if c.s.NoQueue {
		return e.awaitGrant() // a slow server can split the vote
	}
	return e.wantHolding()
}

// wait adds an entry that must not hold yet.
func (c *client) wait(key string, limit int) *entry {
	c.s.t.Helper()
	return c.join(key, limit).wantWaiting()
}

func (c *client) try(key string, limit int) *entry {
	c.s.t.Helper()
	e := c.entry(key, limit)
	e.Try = true
	return e.acquire()
}

func (c *client) wantTaken(key string) {
	c.s.t.Helper()
	c.try(key, 1).wantWaiting()
}

func (e *entry) notify(n core.Notice) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if n.Grant != 0 {
		e.pushed = n.Grant
	}
	if e.ended == nil {
		e.ended = n.Err
	}
	select {
	case e.news <- struct{}{}:
	default:
	}
}

func (e *entry) heard() (grant int64, ended error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.pushed, e.ended
}

func (e *entry) acquire() *entry {
	e.s.t.Helper()
	sent, first := time.Now(), e.sent.IsZero()
	status, err := e.Store.Acquire(e.s.ctx, e.Entry, e.notify)
	if e.Try && err == nil && status.Grant == 0 && e.Grant == 0 {
		e.finished = true
		return e
	}
	if first {
		e.s.atEnd(e.discard)
		e.s.lapses = append(e.s.lapses, func() bool { return !e.finished && e.lapsed() })
	}
	e.s.must("Acquire", err)
	e.confirm(status, sent)
	return e
}

func (e *entry) renew() *entry {
	e.s.t.Helper()
	e.s.must("Renew of "+e.Holder, e.tryRenew())
	return e
}

func (e *entry) tryRenew() error {
	e.s.t.Helper()
	sent := time.Now()
	status, err := e.Store.Renew(e.s.ctx, e.Entry)
	if err == nil {
		e.confirm(status, sent)
	}
	return err
}

func (e *entry) confirm(status core.Status, sent time.Time) {
	e.s.t.Helper()
	if status.Lease <= 0 {
		e.s.failf("%s was confirmed with no lease: %+v", e.Holder, status)
	}
	e.learn(status.Grant)
	e.status, e.sent = status, sent
}

func (e *entry) learn(grant int64) {
	e.s.t.Helper()
	if grant < 0 || grant >= 1<<53 {
		e.s.failf("%s has grant %d, outside 1 to 2^53-1", e.Holder, grant)
	}
	if e.Grant != 0 && grant != e.Grant {
		e.s.failf("the grant of %s changed from %d to %d", e.Holder, e.Grant, grant)
	}
	e.Grant = grant
}

// trustEnd is until when a Locker would count on the entry.
func (e *entry) trustEnd() time.Time { return e.sent.Add(e.status.Lease - e.status.Lease/10) }

func (e *entry) lapsed() bool { return !e.sent.IsZero() && !time.Now().Before(e.trustEnd()) }

func (e *entry) token() int64 { return e.Grant*core.TurnSize + int64(e.Place) }

func (e *entry) release() {
	e.s.t.Helper()
	e.s.must("Release of "+e.Holder, e.Store.Release(e.s.ctx, e.Entry))
	e.finished = true
	e.sent = time.Time{}
}

// releaseGone releases an entry that is no longer there, which a store may or
// may not be sure of.
func (e *entry) releaseGone() {
	e.s.t.Helper()
	if err := e.Store.Release(e.s.ctx, e.Entry); !errors.Is(err, core.ErrLost) {
		e.s.must("Release of "+e.Holder, err)
	}
}

func (e *entry) discard() {
	if e.finished && e.sent.IsZero() {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_ = e.Store.Release(ctx, e.Entry) // its lease will end in any case
}

func (e *entry) wantHolding() *entry {
	e.s.t.Helper()
	if e.Grant == 0 {
		e.s.failf("%s waits for %q, and should hold", e.Holder, e.Key)
	}
	return e
}

func (e *entry) wantWaiting() *entry {
	e.s.t.Helper()
	if pushed, _ := e.heard(); e.Grant != 0 || pushed != 0 {
		e.s.failf("%s was granted %q, and should not hold", e.Holder, e.Key)
	}
	return e
}

func (e *entry) wantAfter(earlier *entry) {
	e.s.t.Helper()
	if e.Grant <= earlier.Grant {
		e.s.failf("%s has grant %d, after %s had %d", e.Holder, e.Grant, earlier.Holder, earlier.Grant)
	}
}

// awaitGrant waits for a grant by the store's word alone: it renews only when a
// Notice or Status.Retry asks, or else to keep a short lease.
func (e *entry) awaitGrant() *entry {
	e.s.t.Helper()
	deadline := time.After(e.s.short + patience)
	for e.Grant == 0 {
		next := e.status.Lease * 2 / 3
		if e.status.Retry > 0 {
			next = min(next, e.status.Retry)
		}
		select {
		case <-e.news:
		case <-time.After(time.Until(e.sent.Add(next))):
		case <-deadline:
			e.s.failf("%s was not told of a grant of %q", e.Holder, e.Key)
		}
		if pushed, _ := e.heard(); pushed != 0 {
			e.learn(pushed)
		}
		e.renew()
	}
	return e
}

// awaitEnd waits to be told that the entry is finished, and why.
func (e *entry) awaitEnd(want error) {
	e.s.t.Helper()
	for {
		receive(e.s, fmt.Sprintf("%s to be told %q", e.Holder, want), e.news)
		_, err := e.heard()
		if err == nil {
			err = e.tryRenew()
		}
		if err != nil {
			e.s.wantErr("the news for "+e.Holder, err, want)
			return
		}
	}
}
