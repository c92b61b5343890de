package memstore

import (
	"iter"
	"slices"
	"time"

	"github.com/pawl-go/pawl/core"
)

type entry struct {
	core.Entry
	owner      *peer
	notify     func(core.Notice)
	since      time.Time // when it arrived or, for a holder, was granted
	expires    time.Time
	timer      *time.Timer
	broken     bool
	prev, next *entry
}

func (e *entry) renew(want core.Entry) (core.Status, error) {
	now := time.Now()
	switch {
	case !now.Before(e.expires):
		return core.Status{}, core.ErrLost
	case e.broken:
		return core.Status{}, core.ErrBroken
	}
	e.Place, e.Queued = max(e.Place, want.Place), want.Queued
	e.expires = now.Add(e.TTL)
	e.timer.Reset(e.TTL)
	return core.Status{Grant: e.Grant, Lease: e.TTL}, nil
}

// A queue is the entries of one key.
type queue struct {
	holders, waiters entryList
	// How many holders have each limit. There are few distinct limits, so the
	// least is found without visiting every holder.
	limits []limitCount
}

type limitCount struct{ limit, holders int }

// admits reports whether an entry right behind the holders would hold too.
func (q *queue) admits(limit int) bool {
	for _, c := range q.limits {
		limit = min(limit, c.limit)
	}
	return q.holders.len < limit
}

func (q *queue) hold(e *entry) {
	q.holders.push(e)
	q.count(e.Limit, +1)
}

func (q *queue) remove(e *entry) {
	if e.Grant == 0 {
		q.waiters.remove(e)
		return
	}
	q.holders.remove(e)
	q.count(e.Limit, -1)
}

func (q *queue) count(limit, change int) {
	i := slices.IndexFunc(q.limits, func(c limitCount) bool { return c.limit == limit })
	if i < 0 {
		q.limits = append(q.limits, limitCount{limit, change})
	} else if q.limits[i].holders += change; q.limits[i].holders == 0 {
		q.limits = slices.Delete(q.limits, i, i+1)
	}
}

// An entryList is a ring, in which the front's prev is the back.
type entryList struct {
	front *entry
	len   int
}

func (l *entryList) push(e *entry) {
	if l.len++; l.front == nil {
		l.front, e.prev, e.next = e, e, e
		return
	}
	e.prev, e.next = l.front.prev, l.front
	e.prev.next, e.next.prev = e, e
}

func (l *entryList) remove(e *entry) {
	e.prev.next, e.next.prev = e.next, e.prev
	if l.len--; l.len == 0 {
		l.front = nil
	} else if l.front == e {
		l.front = e.next
	}
}

func (l *entryList) all() iter.Seq[*entry] {
	return func(yield func(*entry) bool) {
		for e, n := l.front, l.len; n > 0 && yield(e); n-- {
			e = e.next
		}
	}
}
