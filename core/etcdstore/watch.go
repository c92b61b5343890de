package etcdstore

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
)

// linger is how long after its last answer a watch is kept for another use.
// Being used does not extend that, so one that has gone deaf is replaced.
const linger = time.Second

// A watch follows one etcd key, through all the entries that it stands for.
type watch struct {
	events clientv3.WatchChan
	cancel context.CancelFunc
	heard  time.Time   // when an answer was last read
	expiry *time.Timer // while it is idle
}

// watches keeps idle watches open, since on a busy key the same slots are waited
// for again and again, and a new watch may be slow. If any write lands while the
// server sets it, even from the present, it joins those that lag, which are
// served only every 100 ms.
type watches struct {
	mu     sync.Mutex
	idle   map[string]*watch // by path
	closed bool
}

func (s *session) Watch(ctx context.Context, key, name string, fire func()) (err error) {
	path := s.queuePath(key) + baseOf(name)
	w := s.watches.take(path)
	if w == nil {
		if w, err = s.newWatch(ctx, path); err != nil {
			return err
		}
	}
	go func() {
		if w.await(ctx, createdOf(name)) {
			s.watches.keep(path, w)
		} else {
			w.cancel()
		}
		if ctx.Err() == nil {
			fire()
		}
	}()
	return nil
}

// newWatch returns a watch that outlives ctx.
func (b *backend) newWatch(ctx context.Context, path string) (*watch, error) {
	life, cancel := context.WithCancel(context.WithoutCancel(ctx))
	detach := context.AfterFunc(ctx, cancel)
	events := b.client.Watch(clientv3.WithRequireLeader(life), path, clientv3.WithCreatedNotify())
	if first := <-events; !detach() || !first.Created || first.Err() != nil {
		cancel()
		return nil, errors.Join(errors.New("etcd set no watch"), first.Err(), ctx.Err())
	}
	return &watch{events: events, cancel: cancel, heard: time.Now()}, nil
}

// await returns at the first change after the given revision, or when ctx ends.
// It reports false if the watch has failed.
func (w *watch) await(ctx context.Context, revision int64) bool {
	for {
		select {
		case <-ctx.Done():
			return true
		case resp, open := <-w.events:
			if !open || resp.Err() != nil {
				return false
			}
			w.heard = time.Now()
			if slices.ContainsFunc(resp.Events, func(e *clientv3.Event) bool { return e.Kv.ModRevision > revision }) {
				return true
			}
		}
	}
}

// take returns the idle watch on path, or nil.
func (ws *watches) take(path string) *watch {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	w := ws.idle[path]
	if w == nil || !w.expiry.Stop() {
		return nil
	}
	delete(ws.idle, path)
	return w
}

func (ws *watches) keep(path string, w *watch) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	left := linger - time.Since(w.heard)
	if left <= 0 || ws.closed || ws.idle[path] != nil {
		w.cancel()
		return
	}
	if ws.idle == nil {
		ws.idle = make(map[string]*watch)
	}
	ws.idle[path] = w
	w.expiry = time.AfterFunc(left, func() {
		ws.mu.Lock()
		defer ws.mu.Unlock()
		delete(ws.idle, path)
		w.cancel()
	})
}

func (ws *watches) close() {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	ws.closed = true
	for _, w := range ws.idle {
		w.cancel()
	}
}
