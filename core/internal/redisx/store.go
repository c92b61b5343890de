// Package redisx keeps lock queues on one Redis deployment. It is all of
// redisstore but the options, and each node of a redlock.
//
// A call becomes an op. Ops for one server gather in a lane, and go as a batch:
// one script for each zone and lease, in one pipeline, with one WAIT behind
// them if replicas must acknowledge. A caller who finds the lane idle and the
// server near sends its op itself.
package redisx

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/pawl-go/pawl/core"
)

var errGone = fmt.Errorf("%w: Redis no longer has its entry", core.ErrLost)

// Store is a [core.Store] on Redis.
type Store struct {
	client  redis.UniversalClient
	cluster clusterClient // the same client, if it is one
	acks    int
	keys    keyspace
	process string // this Store's part of each entry's id, and of its channel's name
	zones   []*zone
	program *program
	voter   *Voter // set if the Store is one server of a redlock

	life context.Context // ends at Close
	end  context.CancelFunc

	subscribed atomic.Bool
	// replicated is set for good once any server has needed acknowledgements. A
	// pushed grant may then come from a primary that has been replaced.
	replicated atomic.Bool

	nodes sync.Map // from a client for one server to its *node

	mu       sync.Mutex
	watchers map[uint64]watcher // by entry id, from Acquire to Release
}

var _ core.Store = (*Store)(nil)

type watcher struct {
	notify func(core.Notice)
	zone   *zone
}

// Close tells every holder and waiter, and stops the Store's goroutines.
func (s *Store) Close() error {
	s.end()
	s.notifyAll(nil, core.Notice{Err: core.ErrClosed})
	return nil
}

// Acquire implements [core.Store].
func (s *Store) Acquire(ctx context.Context, e core.Entry, notify func(core.Notice)) (core.Status, error) {
	r, err := s.do(ctx, s.acquireOp(e, notify))
	status, err := s.status(e, r, err)
	if e.Try && err == nil && status.Grant == 0 {
		s.unwatch(e.ID)
	}
	return status, err
}

func (s *Store) acquireOp(e core.Entry, notify func(core.Notice)) *op {
	kind := opAcquire
	if e.Try {
		kind = opTry
	}
	e.Grant, e.Place, e.Queued = 0, 0, 0
	o := s.entryOp(kind, e)
	s.watch(e.ID, watcher{notify, o.zone})
	return o
}

// Renew implements [core.Store].
func (s *Store) Renew(ctx context.Context, e core.Entry) (core.Status, error) {
	r, err := s.do(ctx, s.entryOp(opRenew, e))
	return s.status(e, r, err)
}

func (s *Store) status(e core.Entry, r result, err error) (core.Status, error) {
	if err != nil {
		return core.Status{}, err
	}
	status := core.Status{Lease: e.TTL}
	switch r.word {
	case wordGone:
		return core.Status{}, errGone
	case wordBroken:
		return core.Status{}, core.ErrBroken
	case wordGranted:
		status.Grant = r.number
	case wordWaiting, wordPaused:
		status.Paused = r.word == wordPaused
		status.Retry = time.Duration(min(r.number, e.TTL.Milliseconds())+1) * time.Millisecond
		if !s.subscribed.Load() {
			status.Retry = min(status.Retry, s.pollInterval())
		}
	default: // renewed on the fast path
		status.Grant = e.Grant
	}
	return status, nil
}

// pollInterval is for waiters who cannot be told. It grows with their number,
// so that polling alone never swamps the server.
func (s *Store) pollInterval() time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	interval := 15*time.Millisecond + time.Duration(len(s.watchers))*100*time.Microsecond
	return interval + rand.N(interval)
}

// Release implements [core.Store].
func (s *Store) Release(ctx context.Context, e core.Entry) error {
	r, err := s.do(ctx, s.releaseOp(e))
	return released(e, r, err)
}

func (s *Store) releaseOp(e core.Entry) *op {
	s.unwatch(e.ID)
	e.Place, e.Queued = 0, 0 // as a plain string mostly has them, which keeps the script on its fast path
	return s.entryOp(opRelease, e)
}

func released(e core.Entry, r result, err error) error {
	if err == nil && r.word == wordGone && !r.repeated && e.Grant != 0 {
		return errGone
	}
	return err
}

// Requeue implements [core.Requeuer].
func (s *Store) Requeue(ctx context.Context, old, next core.Entry, notify func(core.Notice)) (status core.Status, acquireErr, releaseErr error) {
	acquire := s.acquireOp(next, notify)
	if err := s.route(ctx, acquire); err != nil {
		return core.Status{}, err, s.Release(ctx, old)
	}
	release := s.releaseOp(old)
	release.node = acquire.node
	release.node.start(release, acquire)
	r, err := s.collect(ctx, release)
	releaseErr = released(old, r, err)
	r, err = s.collect(ctx, acquire)
	status, acquireErr = s.status(next, r, err)
	return status, acquireErr, releaseErr
}

// Raise implements [core.Store].
func (s *Store) Raise(ctx context.Context, m core.Mark) (int64, error) {
	o := s.newOp(opRaise, kindMark, m.Name)
	o.arg = fmt.Sprintf("%019d %s.%d %d", m.Value, s.process, m.ID, millis(m.TTL))
	r, err := s.do(ctx, o)
	if err != nil {
		return 0, err
	}
	return strconv.ParseInt(r.text, 10, 64)
}

// Break implements [core.Store].
func (s *Store) Break(ctx context.Context, key string, token int64) (bool, error) {
	target := core.Entry{Key: key, Grant: token / core.TurnSize, Place: int(token % core.TurnSize)}
	r, err := s.do(ctx, s.entryOp(opBreak, target))
	return r.word == wordDone, err
}

func (s *Store) watch(id uint64, w watcher) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, repeat := s.watchers[id]; !repeat {
		w.zone.entries++
	}
	s.watchers[id] = w
}

func (s *Store) unwatch(id uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if w, ok := s.watchers[id]; ok {
		w.zone.entries--
		delete(s.watchers, id)
	}
}

func (s *Store) watches(id uint64) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	_, ok := s.watchers[id]
	return ok
}

// notifyAll tells the entries of one zone, or of all if z is nil.
func (s *Store) notifyAll(z *zone, n core.Notice) {
	if s.voter != nil {
		s.voter.news(News{})
	}
	var notifies []func(core.Notice)
	s.mu.Lock()
	for _, w := range s.watchers {
		if z == nil || w.zone == z {
			notifies = append(notifies, w.notify)
		}
	}
	s.mu.Unlock()
	for _, notify := range notifies {
		notify(n)
	}
}

// millis rounds up, since Redis refuses or deletes at 0.
func millis(d time.Duration) int64 {
	if d <= 0 {
		return 0
	}
	return (d - 1).Milliseconds() + 1
}
