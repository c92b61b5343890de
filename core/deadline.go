package core

import (
	"context"
	"sync"
	"time"
)

// storeTimeout bounds each call to a store, so that a silent store shows as an
// outage whatever its client's own timeouts are.
const storeTimeout = 2 * time.Second

// A callContext ends storeTimeout after a call was sent. It makes its timer only
// if the store looks at it, which a store that answers quickly need not.
type callContext struct {
	parent context.Context
	sent   time.Time

	once   sync.Once
	timed  context.Context
	cancel context.CancelFunc
}

// finishedContext stands in for a timed context that was never needed.
var finishedContext = func() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}()

func (c *callContext) get() context.Context {
	c.once.Do(func() { c.timed, c.cancel = context.WithDeadline(c.parent, c.sent.Add(storeTimeout)) })
	return c.timed
}

// finish ends c once the call has returned.
func (c *callContext) finish() {
	c.once.Do(func() { c.timed = finishedContext })
	if c.cancel != nil {
		c.cancel()
	}
}

func (c *callContext) Deadline() (time.Time, bool) { return c.get().Deadline() }
func (c *callContext) Done() <-chan struct{}       { return c.get().Done() }
func (c *callContext) Err() error                  { return c.get().Err() }
func (c *callContext) Value(key any) any           { return c.get().Value(key) }
