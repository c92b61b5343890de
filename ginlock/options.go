package ginlock

import (
	"github.com/gin-gonic/gin"

	"github.com/pawl-go/pawl/core"
)

// An Option adjusts a [Middleware].
type Option func(*config)

// A Reply answers a request that failed with err. When it is called the chain
// is aborted, and the default status and Retry-After are set but not yet sent.
type Reply func(c *gin.Context, err error)

type config struct {
	lock                                    []core.Option
	onBusy, onUnavailable, onBadKey, onLost Reply
}

func newConfig(opts []Option) *config {
	cfg := &config{lock: []core.Option{core.Wait(defaultWait)}}
	for _, opt := range opts {
		opt(cfg)
	}
	return cfg
}

// With passes options to each lock. The defaults are a [core.Wait] of 1 s and the
// route as [core.Name].
func With(opts ...core.Option) Option {
	return func(c *config) { c.lock = append(c.lock, opts...) }
}

// OnBusy replaces the 409 for a key that was not free in time.
func OnBusy(r Reply) Option { return func(c *config) { c.onBusy = r } }

// OnUnavailable replaces the 503 for a store that is down, a Locker that is shut
// down, or a request whose deadline passed while it waited.
func OnUnavailable(r Reply) Option { return func(c *config) { c.onUnavailable = r } }

// OnBadKey replaces the 400 for a request from which no claim could be made.
func OnBadKey(r Reply) Option { return func(c *config) { c.onBadKey = r } }

// OnLost replaces the 500 for a hold that was lost before the reply began. The
// handler's effects may stand. To hear of every loss, later ones too, give
// [With] a [core.Observe].
func OnLost(r Reply) Option { return func(c *config) { c.onLost = r } }
