package redisx

import (
	"context"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	momentLength = 20 * time.Millisecond
	// hastyTimeout is how long a silent server can keep a caller who sends for
	// itself from noticing that its context has ended.
	hastyTimeout = 100 * time.Millisecond
)

// A moment is a short time that all callers share, so that none of them needs a
// timer for an op that is answered quickly.
type moment struct {
	context.Context // ends with the moment
	// hasty is the node's client with short timeouts, if it can have them. Each
	// moment has a new one, which picks up any hooks that have been added.
	hasty *redis.Client
}

func (n *node) now() *moment {
	if m := n.moment.Load(); m != nil {
		return m
	}
	ctx, end := context.WithCancel(context.Background())
	m := &moment{Context: ctx}
	if client, ok := n.client.(*redis.Client); ok {
		m.hasty = client.WithTimeout(hastyTimeout)
	}
	n.moment.Store(m)
	time.AfterFunc(momentLength, func() {
		n.moment.CompareAndSwap(m, nil)
		end()
	})
	return m
}

// sendAlone runs o on the caller's goroutine if nothing else is on its way, and
// reports whether o has its answer. go-redis cannot be interrupted, so it gets
// only a moment; after any failure, o takes the usual way.
func (n *node) sendAlone(o *op) bool {
	// A WAIT may rightly take longer than a moment.
	if !n.near.Load() || n.store.replicated.Load() {
		return false
	}
	m := n.now()
	return m.hasty != nil && n.laneFor(o).alone(func() { n.run(m, m.hasty, []*op{o}) }) && o.err == nil
}

// await reports whether o was delivered before ctx ended.
func (n *node) await(ctx context.Context, o *op) bool {
	select {
	case <-o.done:
		return true
	case <-n.now().Done():
	}
	for ctx.Err() == nil {
		select {
		case <-o.done:
			return true
		case <-time.After(stallTime):
			n.laneFor(o).unstick()
		case <-ctx.Done():
		}
	}
	if o.over.CompareAndSwap(false, true) {
		return false
	}
	<-o.done
	return true
}
