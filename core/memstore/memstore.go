// Package memstore keeps locks in memory, for tests and single processes.
//
// It is a full store: Lockers that share one behave like replicas that share a
// server. It uses only timers, so it works under testing/synctest, and its
// switches [Store.Lose] and [Store.SetDown] let you test your own handling of
// [core.ErrLost] and [core.ErrUnavailable]. [Store.Peer] gives each replica
// switches of its own.
package memstore

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/pawl-go/pawl/core"
)

var errDown = errors.New("memstore: switched off by SetDown")

// Store is a [core.Store] in memory. It is safe for concurrent use.
type Store struct {
	store // peer, behind an interface that keeps its methods out of the docs
	peer  *peer
}

type store interface{ core.Store }

// A peer is one process's connection to a server.
type peer struct {
	*server
	entries map[uint64]*entry
	down    bool
	closed  bool
}

// A server is what peers share. Its mutex guards their fields too.
type server struct {
	mu        sync.Mutex
	queues    map[string]*queue
	marks     map[string]*mark
	lastGrant int64
	outbox    []message // sent by unlock
}

type message struct {
	notify func(core.Notice)
	notice core.Notice
}

// New returns an empty store.
func New() *Store {
	shared := &server{queues: make(map[string]*queue), marks: make(map[string]*mark)}
	return shared.connect()
}

func (s *server) connect() *Store {
	p := &peer{server: s, entries: make(map[uint64]*entry)}
	return &Store{store: p, peer: p}
}

// Peer returns another store with the same locks and marks, as a second
// process's connection to one server is. [Store.SetDown] and [Store.Close] act
// on one peer, and leave the others working.
func (s *Store) Peer() *Store { return s.peer.connect() }

// Lose takes key from its holders, as if their leases had run out, and reports
// whether it had any. Their contexts have ended with [core.ErrLost] before the
// next waiter is granted the key, and before Lose returns.
func (s *Store) Lose(key string) bool {
	p := s.peer
	p.mu.Lock()
	var holders []*entry
	if q := p.queues[key]; q != nil {
		for e := range q.holders.all() {
			holders = append(holders, e)
			p.tell(e, core.Notice{Err: core.ErrLost})
		}
	}
	p.unlock()

	p.mu.Lock()
	defer p.unlock()
	for _, e := range holders {
		p.remove(e)
	}
	return len(holders) > 0
}

// SetDown starts or ends an outage. While the store is down every call fails,
// so new locks give [core.ErrUnavailable], and holds are lost if the outage
// outlasts their leases.
func (s *Store) SetDown(down bool) {
	p := s.peer
	p.mu.Lock()
	defer p.unlock()
	p.down = down
	if !down {
		p.tellAll(core.Notice{})
	}
}

// Close ends every hold as lost, and makes later locks fail with
// [core.ErrClosed].
func (s *Store) Close() error {
	p := s.peer
	p.mu.Lock()
	defer p.unlock()
	p.closed = true
	p.tellAll(core.Notice{Err: core.ErrClosed})
	return nil
}

func (p *peer) Acquire(_ context.Context, want core.Entry, notify func(core.Notice)) (core.Status, error) {
	p.mu.Lock()
	defer p.unlock()
	if err := p.usable(); err != nil {
		return core.Status{}, err
	}
	if e := p.entries[want.ID]; e != nil {
		return e.renew(want)
	}
	q := p.queues[want.Key]
	if q == nil {
		q = &queue{}
		p.queues[want.Key] = q
	}
	holds := q.waiters.len == 0 && q.admits(want.Limit)
	if want.Try && !holds {
		return core.Status{Lease: want.TTL}, nil
	}

	now := time.Now()
	e := &entry{Entry: want, owner: p, notify: notify, since: now, expires: now.Add(want.TTL)}
	e.timer = time.AfterFunc(want.TTL, func() { p.expire(e) })
	p.entries[e.ID] = e
	if holds {
		p.grant(q, e)
	} else {
		q.waiters.push(e)
	}
	return core.Status{Grant: e.Grant, Lease: e.TTL}, nil
}

func (p *peer) Renew(_ context.Context, want core.Entry) (core.Status, error) {
	p.mu.Lock()
	defer p.unlock()
	if err := p.usable(); err != nil {
		return core.Status{}, err
	}
	e := p.entries[want.ID]
	if e == nil {
		return core.Status{}, core.ErrLost
	}
	return e.renew(want)
}

func (p *peer) Release(_ context.Context, want core.Entry) error {
	p.mu.Lock()
	defer p.unlock()
	if p.down {
		return errDown
	}
	if e := p.entries[want.ID]; e != nil {
		p.remove(e)
	}
	return nil
}

func (s *server) expire(e *entry) {
	s.mu.Lock()
	defer s.unlock()
	if !time.Now().Before(e.expires) { // else a renewal won the race with the timer
		s.remove(e)
	}
}

// remove takes e out of its queue, and grants the waiters that can then hold.
func (s *server) remove(e *entry) {
	if e.owner.entries[e.ID] != e {
		return
	}
	e.timer.Stop()
	delete(e.owner.entries, e.ID)
	q := s.queues[e.Key]
	q.remove(e)

	now := time.Now()
	for next := q.waiters.front; next != nil && q.admits(next.Limit); next = q.waiters.front {
		if !now.Before(next.expires) {
			break // its timer is about to remove it, and carry on from here
		}
		q.waiters.remove(next)
		s.grant(q, next)
		s.push(next, core.Notice{Grant: next.Grant})
	}
	if q.holders.len+q.waiters.len == 0 {
		delete(s.queues, e.Key)
	}
}

func (s *server) grant(q *queue, e *entry) {
	// Starting from the clock keeps tokens rising past fence rows that an
	// earlier process left.
	e.since = time.Now()
	s.lastGrant = max(s.lastGrant+1, e.since.UnixMicro())
	e.Grant = s.lastGrant
	q.hold(e)
}

func (p *peer) usable() error {
	switch {
	case p.closed:
		return core.ErrClosed
	case p.down:
		return errDown
	}
	return nil
}

func (s *server) tell(e *entry, n core.Notice) {
	s.outbox = append(s.outbox, message{e.notify, n})
}

// push is tell for news that has to cross the network.
func (s *server) push(e *entry, n core.Notice) {
	if e.owner.usable() == nil {
		s.tell(e, n)
	}
}

func (p *peer) tellAll(n core.Notice) {
	for _, e := range p.entries {
		p.tell(e, n)
	}
}

// unlock releases s.mu, and then sends the notices that gathered under it.
func (s *server) unlock() {
	outbox := s.outbox
	s.outbox = nil
	s.mu.Unlock()
	for _, m := range outbox {
		m.notify(m.notice)
	}
}
