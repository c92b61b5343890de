package core

import (
	"fmt"
	"math"
	"os"
	"slices"
	"time"
)

const (
	// Forever is the value of [Wait] and [MaxHold] that sets no bound.
	Forever time.Duration = math.MaxInt64
	// DefaultTTL is the lease of a hold that has no [TTL] option.
	DefaultTTL = 10 * time.Second

	minTTL = 50 * time.Millisecond
	maxTTL = 24 * time.Hour
)

// An Option adjusts how a lock is taken and held. Options given to a call
// override those given to [New]. A value out of range gives [ErrInvalid].
type Option func(*config)

type config struct {
	ttl       time.Duration
	wait      time.Duration
	maxHold   time.Duration
	holder    string
	name      string
	observers []Observer
	fair      bool
	standby   bool
}

// TTL sets the lease, from 50 ms to 24 h: how long the lock outlives a holder
// that has died. The lease is renewed every third of d, so work may run for
// longer. The default is [DefaultTTL].
func TTL(d time.Duration) Option { return func(c *config) { c.ttl = d } }

// Wait bounds the time spent queueing for all the keys of a claim; 0 tries
// once. When d has passed, the store gets up to 2 s more to confirm that the
// key is busy. The default is [Forever].
func Wait(d time.Duration) Option { return func(c *config) { c.wait = d } }

// MaxHold ends a hold as lost once it has lasted d, and stops its renewal. The
// lock passes on at unlock, or when the lease runs out. The default is
// [Forever].
func MaxHold(d time.Duration) Option { return func(c *config) { c.maxHold = d } }

// Fair serves the caller in strict order of arrival among the Fair callers of
// all processes, at the cost of round trips for every hold. Without it
// processes take turns, and goroutines go in order within one.
func Fair() Option { return func(c *config) { c.fair = true } }

// Holder sets the label that operators see, of up to [MaxKeyLen] bytes. The
// default is the host's name and the process id.
func Holder(label string) Option { return func(c *config) { c.holder = label } }

// Name groups holds in metrics. It must come from a small set, such as routes
// or jobs, and never from a key.
func Name(group string) Option { return func(c *config) { c.name = group } }

// Observe adds o to the observers that are told of each [Event].
func Observe(o Observer) Option {
	return func(c *config) { c.observers = append(slices.Clip(c.observers), o) }
}

func defaultConfig() *config {
	host, _ := os.Hostname() // the pid alone is still a usable label
	return &config{
		ttl:     DefaultTTL,
		wait:    Forever,
		maxHold: Forever,
		holder:  fmt.Sprintf("%.200s:%d", host, os.Getpid()),
	}
}

// with returns c as changed by opts. A config is never changed once in use.
func (c *config) with(opts []Option) *config {
	if len(opts) == 0 {
		return c
	}
	changed := *c
	for _, opt := range opts {
		opt(&changed)
	}
	return &changed
}

func (c *config) check() error {
	switch {
	case c.ttl < minTTL || c.ttl > maxTTL:
		return invalid("TTL is %v, and must be from %v to %v", c.ttl, minTTL, maxTTL)
	case c.wait < 0:
		return invalid("Wait is %v, and must be at least 0", c.wait)
	case c.maxHold <= 0:
		return invalid("MaxHold is %v, and must be more than 0", c.maxHold)
	case len(c.holder) > MaxKeyLen:
		return invalid("the Holder label has %d bytes, and the limit is %d", len(c.holder), MaxKeyLen)
	case slices.Contains(c.observers, nil):
		return invalid("the Observer is nil")
	}
	return nil
}
