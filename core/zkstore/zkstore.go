// Package zkstore keeps locks in ZooKeeper, whose consensus keeps every grant
// through a change of leader.
//
// A lease is a session's timeout. The store opens a session for each TTL in
// use, and the server keeps its timeout within bounds of its own: 4 to 40 s by
// default. ZooKeeper hears late of a client on a follower, so a holder that is
// cut off gives up after little more than half of that time.
package zkstore

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"path"
	"slices"

	"github.com/go-zookeeper/zk"

	"github.com/pawl-go/pawl/core"
	"github.com/pawl-go/pawl/core/internal/queue"
)

// Store is a [core.Store] in ZooKeeper.
type Store struct {
	*shared
	backend *backend
}

type shared = queue.Store

var _ core.Store = (*Store)(nil)

// An Option configures a [Store].
type Option func(*config)

type config struct {
	servers        []string
	prefix         string
	user, password string
	acl            []zk.ACL
	tls            *tls.Config
}

// Prefix sets the node under which the store keeps everything, and which it
// creates if need be; the default is "/pawl". Leading and trailing slashes make
// no difference. Stores exclude each other only if they have the same prefix.
func Prefix(prefix string) Option { return func(c *config) { c.prefix = prefix } }

// Digest authenticates with ZooKeeper's digest scheme. Unless [ACL] is given,
// the nodes that the store creates are then open to this user alone. The
// password travels in the clear without [TLS].
func Digest(user, password string) Option {
	return func(c *config) { c.user, c.password = user, password }
}

// ACL sets who may use the nodes that the store creates. Every client of the
// prefix needs to read, write, create and delete. Without ACL or [Digest] they
// are open to all.
func ACL(acl ...zk.ACL) Option { return func(c *config) { c.acl = slices.Clone(acl) } }

// TLS connects over TLS, so the servers' secure ports must be given. Unless cfg
// names a server, each is verified under its host name.
func TLS(cfg *tls.Config) Option { return func(c *config) { c.tls = cfg.Clone() } }

// New returns a store on an ensemble whose servers are given as host or
// host:port. It fails if it cannot use the prefix before ctx ends, or within
// 10 s. The store makes its own connections.
func New(ctx context.Context, servers []string, opts ...Option) (*Store, error) {
	cfg := &config{servers: slices.Clone(servers), prefix: "/pawl"}
	for _, opt := range opts {
		opt(cfg)
	}
	if len(servers) == 0 || slices.Contains(servers, "") {
		return nil, errors.New("zkstore: at least one server is needed, and none may be blank")
	}
	switch {
	case len(cfg.acl) > 0:
	case cfg.user != "":
		cfg.acl = zk.DigestACL(zk.PermAll, cfg.user, cfg.password)
	case cfg.password != "":
		return nil, errors.New("zkstore: Digest has a password and no user")
	default:
		cfg.acl = zk.WorldACL(zk.PermAll)
	}

	b := &backend{cfg: cfg, layout: layout{path.Join("/", cfg.prefix, "v1")}}
	b.open, b.shut = context.WithCancel(context.Background())
	ctx, cancel := context.WithTimeout(ctx, queue.CallTimeout)
	defer cancel()
	if _, err := b.Latest(ctx); err != nil {
		b.close()
		if errors.Is(err, zk.ErrInvalidPath) {
			return nil, fmt.Errorf("zkstore: the prefix %q is not a ZooKeeper path", cfg.prefix)
		}
		return nil, fmt.Errorf("zkstore: opening %q: %w: %w", b.root, core.ErrUnavailable, err)
	}
	b.sweeper.Go(b.sweep)
	return &Store{shared: queue.New(b), backend: b}, nil
}

// Close ends every hold as lost, and makes later locks fail with
// [core.ErrClosed]. A held key passes on at its unlock or when its lease ends,
// and its connection stays open until then.
func (s *Store) Close() error {
	s.shared.Close()
	s.backend.close()
	return nil
}
