package queue

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/pawl-go/pawl/core"
)

const (
	// CallTimeout bounds the calls to a server that no Locker's deadline does.
	CallTimeout = 10 * time.Second
	// attemptTimeout bounds those that are then repeated. A call that is sent
	// during an election may never be answered.
	attemptTimeout = 2 * time.Second
)

// maxGrant is the greatest grant whose tokens fit in an int64.
const maxGrant = 1<<53 - 1

// Store is a [core.Store] on a [Backend].
type Store struct {
	backend  Backend
	identity string          // tells its marks' IDs from those of other stores
	open     context.Context // ends at Close
	shut     context.CancelFunc

	// mu guards the fields below, and those of every entry, session and watcher.
	// It is never held across a call to the server.
	mu       sync.Mutex
	entries  map[uint64]*entry
	sessions []*session // until they are closed
	// The server's bounds on a timeout, once it has shown them.
	minTimeout, maxTimeout time.Duration
	outbox                 []func() // run by unlock
}

var _ core.Store = (*Store)(nil)

// New returns a Store on backend. It opens sessions as entries need them.
func New(backend Backend) *Store {
	s := &Store{
		backend:    backend,
		identity:   rand.Text()[:16],
		entries:    make(map[uint64]*entry),
		maxTimeout: core.Forever,
	}
	s.open, s.shut = context.WithCancel(context.Background())
	return s
}

// Close tells every entry that the store is closed, and closes the sessions
// that have none. The others close once their last entry has been released or
// has outlived its lease.
func (s *Store) Close() {
	s.mu.Lock()
	s.shut()
	for _, e := range s.entries {
		e.tell(core.Notice{Err: core.ErrClosed})
	}
	var unused []*session
	for _, ss := range s.sessions {
		if len(ss.entries) == 0 {
			ss.end(core.ErrClosed)
			unused = append(unused, ss)
		}
	}
	s.unlock()
	for _, ss := range unused {
		<-ss.closed
	}
}

// Acquire implements [core.Store].
func (s *Store) Acquire(ctx context.Context, want core.Entry, notify func(core.Notice)) (core.Status, error) {
	start := time.Now()
	e, repeat, err := s.enrol(ctx, want, notify)
	if err != nil {
		return core.Status{}, err
	}
	if repeat {
		return s.Renew(ctx, want)
	}
	until, err := e.session.assure(ctx, start) // it is open, and worth joining on
	if err != nil {
		return core.Status{}, err
	}
	node, names, err := e.join(ctx, want)
	if err != nil {
		return core.Status{}, e.session.failed(err)
	}
	if node.Created > maxGrant {
		return core.Status{}, fmt.Errorf("the server's write number is %d, and a token has room for %d", node.Created, int64(maxGrant))
	}
	queue, p := orderOf(names), slices.Index(names, node.Name)
	if want.Try && (p < 0 || !queue.holds(p)) {
		_ = e.leave(ctx) // it sees to a failure
		return core.Status{Lease: until.Sub(start)}, nil
	}
	if p < 0 {
		return core.Status{}, core.ErrLost
	}
	// A slow join may have used up that time, while the heartbeat has added more.
	if until, err = e.session.assure(ctx, start); err != nil {
		return core.Status{}, err
	}

	s.mu.Lock()
	defer s.unlock()
	e.name, e.created = node.Name, node.Created
	e.place(queue, p)
	return e.promise(start, until)
}

// enrol gives a new entry its session, or finds the entry. It reports true for
// one that has joined its queue already.
func (s *Store) enrol(ctx context.Context, want core.Entry, notify func(core.Notice)) (*entry, bool, error) {
	s.mu.Lock()
	defer s.unlock()
	if err := s.usable(ctx); err != nil {
		return nil, false, err
	}
	e := s.entries[want.ID]
	if e == nil {
		e = &entry{id: want.ID, key: Encode(want.Key), since: time.Now(), ahead: core.Unlimited}
		s.entries[e.id] = e
		s.sessionFor(want.TTL).add(e)
	}
	e.notify = notify
	return e, e.name != "", nil
}

// Renew implements [core.Store].
func (s *Store) Renew(ctx context.Context, want core.Entry) (core.Status, error) {
	start := time.Now()
	s.mu.Lock()
	e, err := s.entries[want.ID], s.usable(ctx)
	if err == nil && (e == nil || e.name == "" || e.leaving) {
		err = core.ErrLost
	}
	s.unlock()
	if err != nil {
		return core.Status{}, err
	}

	err = e.check(ctx, func(r *record) { r.Place, r.Queued = max(r.Place, want.Place), want.Queued })
	if err == nil {
		err = e.poll(ctx)
	}
	if err != nil {
		return core.Status{}, e.session.failed(err)
	}
	until, err := e.session.assure(ctx, start) // last, so that it counts the beats that came meanwhile
	if err != nil {
		return core.Status{}, err
	}
	s.mu.Lock()
	defer s.unlock()
	return e.promise(start, until)
}

// Release implements [core.Store].
func (s *Store) Release(ctx context.Context, want core.Entry) error {
	s.mu.Lock()
	e := s.entries[want.ID]
	s.unlock()
	if e == nil {
		return nil
	}
	err := e.leave(ctx)
	s.mu.Lock()
	last := errors.Is(e.session.over, core.ErrClosed)
	s.unlock()
	if last { // Close left its session to this call
		select {
		case <-e.session.closed:
		case <-ctx.Done():
		}
	}
	return err
}

// Raise implements [core.Store].
func (s *Store) Raise(ctx context.Context, m core.Mark) (int64, error) {
	for call := s.identity + "-" + strconv.FormatUint(m.ID, 10); ; {
		if err := s.usable(ctx); err != nil {
			return 0, err
		}
		data, swap, err := s.backend.Mark(ctx, Encode(m.Name))
		var old markRecord
		if data != nil {
			old, err = unmarshal[markRecord](data)
		}
		switch {
		case err != nil:
			return 0, err
		case old.Call == call && m.Value != 0:
			return old.Previous, nil
		case old.Value >= m.Value:
			return old.Value, nil
		}
		done, err := swap(ctx, marshal(markRecord{Value: m.Value, Previous: old.Value, Call: call}), m.TTL)
		if err != nil {
			return 0, err
		}
		if done {
			return old.Value, nil
		}
	}
}

func (s *Store) usable(ctx context.Context) error {
	if s.open.Err() != nil {
		return core.ErrClosed
	}
	return ctx.Err()
}

// unlock releases s.mu, and then does in order what gathered under it.
func (s *Store) unlock() {
	outbox := s.outbox
	s.outbox = nil
	s.mu.Unlock()
	for _, send := range outbox {
		send()
	}
}

func endsEntry(err error) bool {
	return errors.Is(err, core.ErrLost) || errors.Is(err, core.ErrBroken)
}

// Sleep waits for d, and reports false if ctx ended first.
func Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
