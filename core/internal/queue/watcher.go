package queue

import (
	"context"
	"maps"
	"time"

	"github.com/pawl-go/pawl/core"
)

// watchBackoff is the pause after a watcher's call has failed.
const watchBackoff = 100 * time.Millisecond

// A watcher is the goroutine that serves a session's waiters for one key. They
// share its watches, and one reading of the queue settles them all.
type watcher struct {
	session *session
	key     string
	waiters map[string]*entry // by name; guarded by Store.mu
	wake    chan struct{}
	stop    context.CancelFunc
	watches map[string]watch // by name; only run uses it
}

// A watch's context ends when it fires, or could not be set.
type watch struct {
	context.Context
	cancel context.CancelFunc
}

func (ss *session) watch(parent context.Context, key, name string, fired func()) (watch, error) {
	ctx, cancel := context.WithCancel(parent)
	err := ss.Watch(ctx, key, name, func() { cancel(); fired() })
	if ctx.Err() != nil && parent.Err() == nil {
		err = nil // it fired while it was being set
	}
	if err != nil {
		cancel()
	}
	return watch{ctx, cancel}, err
}

// await has e's blockers watched. Store.mu is held.
func (ss *session) await(e *entry) {
	w := ss.watchers[e.key]
	if w == nil {
		ctx, stop := context.WithCancel(ss.live)
		w = &watcher{
			session: ss, key: e.key, stop: stop,
			waiters: make(map[string]*entry), wake: make(chan struct{}, 1), watches: make(map[string]watch),
		}
		ss.watchers[e.key] = w
		go w.run(ctx)
	}
	w.waiters[e.name] = e
	w.poke()
}

// stopAwaiting undoes await, if there was one. Store.mu is held.
func (ss *session) stopAwaiting(e *entry) {
	w := ss.watchers[e.key]
	if w == nil || w.waiters[e.name] == nil {
		return
	}
	delete(w.waiters, e.name)
	if w.poke(); len(w.waiters) == 0 {
		w.stop()
		delete(ss.watchers, e.key)
	}
}

func (w *watcher) poke() {
	select {
	case w.wake <- struct{}{}:
	default:
	}
}

func (w *watcher) run(ctx context.Context) {
	for stale := false; ctx.Err() == nil; {
		var err error
		if stale = w.dropFired() || stale; stale {
			err = w.settle(ctx)
			stale = err != nil
		} else if stale, err = w.arm(ctx); !stale {
			select {
			case <-w.wake:
			case <-ctx.Done():
			}
		}
		if w.session.failed(err) != nil {
			Sleep(ctx, watchBackoff)
		}
	}
}

func (w *watcher) dropFired() bool {
	before := len(w.watches)
	maps.DeleteFunc(w.watches, func(_ string, watch watch) bool { return watch.Err() != nil })
	return len(w.watches) < before
}

// arm watches the waiters' blockers and nothing else. It reports whether any is
// new, and so may have gone before its watch was set.
func (w *watcher) arm(ctx context.Context) (added bool, err error) {
	wanted := make(map[string]bool)
	s := w.session.store
	s.mu.Lock()
	for _, e := range w.waiters {
		for _, name := range e.blockers {
			wanted[name] = true
		}
	}
	s.unlock()

	for name, old := range w.watches {
		if !wanted[name] {
			old.cancel()
			delete(w.watches, name)
		}
		delete(wanted, name)
	}
	for name := range wanted {
		if w.watches[name], err = w.session.watch(ctx, w.key, name, w.poke); err != nil {
			return true, err
		}
	}
	return len(wanted) > 0, nil
}

// settle reads the queue, and grants the waiters that hold. A waiter must be in
// that reading itself: its blocker's going proves nothing if it went first.
func (w *watcher) settle(ctx context.Context) error {
	s := w.session.store
	s.mu.Lock()
	unseen := maps.Clone(w.waiters) // one that joins during the call may rightly be absent
	s.unlock()

	ctx, cancel := context.WithTimeout(ctx, attemptTimeout)
	defer cancel()
	names, err := w.session.Queue(ctx, w.key)
	if err != nil {
		return err
	}
	queue := orderOf(names)

	s.mu.Lock()
	defer s.unlock()
	for p, name := range names {
		if e := unseen[name]; e != nil {
			delete(unseen, name)
			e.advance(queue, p)
		}
	}
	for _, e := range unseen {
		e.tell(core.Notice{Err: core.ErrLost})
		w.session.stopAwaiting(e)
	}
	return nil
}
