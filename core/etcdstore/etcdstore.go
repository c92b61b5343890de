// Package etcdstore keeps locks in etcd, whose consensus keeps every grant
// through a change of leader.
//
// A lease is a whole number of seconds, and no shorter than the server's
// minimum: 2 s with its default election timeout. Endpoints, TLS and
// authentication are those of the client that you pass to [New].
//
// Use etcd 3.4.31, 3.5.13 or later. In earlier releases, a leader that wakes from
// a stall can revoke leases that are in use; only a fence covers that.
package etcdstore

import (
	"context"
	"fmt"
	"strings"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/pawl-go/pawl/core"
	"github.com/pawl-go/pawl/core/internal/queue"
)

// Store is a [core.Store] in etcd. It is safe for concurrent use.
type Store struct{ *shared }

type shared = queue.Store

var _ core.Store = (*Store)(nil)

// An Option adjusts [New].
type Option func(*config)

type config struct{ prefix string }

// Prefix sets the root of all that the store keeps; the default is "/pawl". A
// trailing slash makes no difference. Stores exclude each other only if they
// have the same prefix.
func Prefix(prefix string) Option { return func(c *config) { c.prefix = prefix } }

// New returns a Store that works through client, which must stay open until every
// hold has been unlocked. The context bounds only this call. If the prefix cannot
// be read before it ends, or within 10 s, the error matches [core.ErrUnavailable].
func New(ctx context.Context, client *clientv3.Client, opts ...Option) (*Store, error) {
	cfg := config{prefix: "/pawl"}
	for _, opt := range opts {
		opt(&cfg)
	}
	if client == nil {
		return nil, fmt.Errorf("etcdstore: %w: the client is nil", core.ErrInvalid)
	}
	b := &backend{client: client, root: strings.TrimRight(cfg.prefix, "/") + "/v1/", reads: batcher{kv: client}}

	// A client connects only when it is first used.
	ctx, cancel := context.WithTimeout(ctx, queue.CallTimeout)
	defer cancel()
	if _, err := b.get(ctx, b.root); err != nil {
		return nil, fmt.Errorf("etcdstore: reading %q: %w: %w", b.root, core.ErrUnavailable, err)
	}
	return &Store{queue.New(b)}, nil
}

// Close ends this Store's holds as lost and fails its waiters, and leaves the
// client open. Each key passes on at its unlock, or when its lease ends. To let
// holders finish first, call [core.Locker.Shutdown] before Close.
func (s *Store) Close() error {
	s.shared.Close()
	return nil
}
