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

// now returns the current moment, which may be about to end.
func (n *node) now() *moment {
	if m := n.moment.Load(); m != nil {
		return m
	}
	ctx, end := context.WithCancel(context.Background())
	m := &moment{Context: ctx}
	// A client with a negative timeout has connections that take no deadlines.
	if client, ok := n.client.(*redis.Client); ok && min(client.Options().ReadTimeout, client.Options().WriteTimeout) >= 0 {
		m.hasty = client.WithTimeout(hastyTimeout)
	}
	n.moment.Store(m)
	time.AfterFunc(momentLength, func() {
		n.moment.CompareAndSwap(m, nil)
		end()
	})
	return m
}
