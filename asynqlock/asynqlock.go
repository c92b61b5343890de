// Package asynqlock keeps asynq tasks from running together or twice.
//
// On the server, [Middleware] runs one task at a time for a key, and [Once] lets
// a business key succeed once. Pass the server's configuration through [Config].
// On the other side, a [Client] refuses duplicates by business key, and enqueues
// a periodic task once a tick, however many replicas schedule it.
//
// A task whose key is busy goes back to its queue with all its retries, so tasks
// that share a key do not keep their order. Work and the record that it was done
// are two steps: a crash between them repeats the work, unless the handler's own
// transaction refuses the repeat.
package asynqlock

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/pawl-go/pawl/core"
)

// The reasons for which a delivery does not reach the handler, as found in
// [core.Event].Reason.
const (
	ReasonBusy        = "busy"        // the key is held; the task was put back
	ReasonUnavailable = "unavailable" // the store did not answer; the task was put back
	ReasonDone        = "done"        // the key has already succeeded under Once
	ReasonInvalid     = "invalid"     // the task has no usable key; it failed
)

const (
	defaultWait = time.Second
	// persistFor bounds the tries at a write that must not be lost to a failover.
	persistFor = 30 * time.Second
)

// An Option adjusts [Middleware], [Once] or a [Client].
type Option func(*config)

type config struct{ lock []core.Option }

// With passes options to each lock. The defaults are a [core.Wait] of 1 s, or
// 10 s in a [Client], and the task's type as [core.Name].
func With(opts ...core.Option) Option {
	return func(c *config) { c.lock = append(c.lock, opts...) }
}

func newConfig(wait time.Duration, opts []Option) config {
	c := config{lock: []core.Option{core.Wait(wait)}}
	for _, opt := range opts {
		opt(&c)
	}
	return c
}

// lockOptions returns the options for one task, with room for one more.
func (c config) lockOptions(taskType string) []core.Option {
	return append(append(make([]core.Option, 0, len(c.lock)+2), core.Name(taskType)), c.lock...)
}

// nameIn returns the name of a business key in a space of keys or marks. A key
// that would make it too long is hashed, behind another separator.
func nameIn(space, key string) string {
	if len(space)+1+len(key) <= core.MaxKeyLen {
		return space + "/" + key
	}
	sum := sha256.Sum256([]byte(key))
	return space + "#" + hex.EncodeToString(sum[:])
}

// persist repeats a write, which must be safe to repeat, until it succeeds.
func persist(ctx context.Context, write func() error) error {
	for end := time.Now().Add(persistFor); ; {
		err := write()
		if err == nil || errors.Is(err, core.ErrClosed) || time.Now().After(end) || !pause(ctx) {
			return err
		}
	}
}

// pause waits a moment before another try, and reports whether ctx still lives.
func pause(ctx context.Context) bool {
	select {
	case <-time.After(50*time.Millisecond + rand.N(100*time.Millisecond)):
		return true
	case <-ctx.Done():
		return false
	}
}
