// Package redisstore keeps locks in Redis or Valkey: one server, a primary
// behind Sentinel or a proxy, or a Cluster.
//
// Redis can forget what it has confirmed, so the defaults guard against that.
// A primary that has shown a replica grants only what a replica has
// acknowledged. After a restart, flush or stale promotion, holders are told and
// grants pause until earlier leases have run out. Tokens rise even if all data
// is lost, given a sane server clock. Holds can still overlap if the server
// forgets them while no earlier client can reach it; a fence covers that.
package redisstore

import (
	"context"
	"fmt"

	"github.com/redis/go-redis/v9"

	"github.com/pawl-go/pawl/core"
	"github.com/pawl-go/pawl/core/internal/redisx"
)

// Store is a [core.Store] on Redis. It is safe for concurrent use.
type Store struct{ store }

type store interface {
	core.Store
	core.Requeuer
	Close() error
}

// An Option adjusts [New].
type Option func(*config)

type config struct {
	redisx.Config
	acksGiven bool
}

// Prefix sets the start of every key and channel name, with or without its
// final colon. Stores share locks only if they share a prefix. It must not be
// empty or have braces. The default is "pawl".
func Prefix(prefix string) Option { return func(c *config) { c.Prefix = prefix } }

// Acks sets how many replicas must acknowledge each grant, renewal and mark.
// The default is 1 for a primary that has shown a replica, and otherwise 0.
// With Acks(0), a failover can give one lock to two holders.
func Acks(n int) Option { return func(c *config) { c.Acks, c.acksGiven = n, true } }

// AllowEviction accepts a server whose maxmemory-policy is not noeviction. Such
// a server may drop a lock that is held, and give it to another caller before
// the holder has heard.
func AllowEviction() Option { return func(c *config) { c.AllowEviction = true } }

// New returns a Store that works through client, which keeps its own settings
// for protocol, credentials and TLS. The context bounds only this call.
//
// On a server that has just started, or has nothing under the prefix, New takes
// 1.5 s, in which any earlier clients can report locks that the server forgot.
//
// New refuses, with [core.ErrInvalid], a server that may evict keys, and a
// client that moves keys between independent servers, such as [redis.Ring]; do
// not hide one in a wrapper. If the server cannot be reached or used, the error
// matches [core.ErrUnavailable].
func New(ctx context.Context, client redis.UniversalClient, opts ...Option) (*Store, error) {
	cfg := config{Config: redisx.Config{Prefix: redisx.DefaultPrefix, Acks: redisx.AutoAcks}}
	for _, opt := range opts {
		opt(&cfg)
	}
	if cfg.acksGiven && cfg.Acks < 0 {
		return nil, fmt.Errorf("redisstore: %w: Acks is %d, and must be at least 0", core.ErrInvalid, cfg.Acks)
	}
	s, err := redisx.Open(ctx, client, cfg.Config)
	if err != nil {
		return nil, fmt.Errorf("redisstore: %w", err)
	}
	return &Store{s}, nil
}

// Close ends this Store's holds as lost and fails its waiters, and leaves the
// client open. Each key passes on at its unlock, or when its lease ends. To let
// holders finish first, call [core.Locker.Shutdown] before Close.
func (s *Store) Close() error { return s.store.Close() }
