// Package zkstore keeps locks in ZooKeeper, whose consensus keeps every grant
// through a change of leader.
//
// A lease is a session's timeout. The store opens a session for each TTL in
// use, and the server keeps its timeout within bounds of its own: 4 to 40 s by
// default. ZooKeeper hears late of a client on a follower, so a holder that is
// cut off gives up after little more than half of that time.
package zkstore

import (
	"cmp"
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

// Store is a [core.Store] in ZooKeeper. It is safe for concurrent use.
type Store struct {
	*shared
	backend *backend
}

type shared = queue.Store

var _ core.Store = (*Store)(nil)

// An Option adjusts [New].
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
// names a server, each is verified under its host name. A nil cfg stands for the
// default settings.
func TLS(cfg *tls.Config) Option {
	return func(c *config) { c.tls = cmp.Or(cfg, &tls.Config{}).Clone() }
}

// New returns a Store that makes its own connections to an ensemble, whose servers
// are given as host or host:port. The context bounds only this call.
//
// Bad arguments give [core.ErrInvalid]. If the prefix cannot be used before the
// context ends, or within 10 s, the error matches [core.ErrUnavailable].
func New(ctx context.Context, servers []string, opts ...Option) (*Store, error) {
	cfg := &config{servers: slices.Clone(servers), prefix: "/pawl"}
	for _, opt := range opts {
		opt(cfg)
	}
	if len(servers) == 0 || slices.Contains(servers, "") {
		return nil, fmt.Errorf("zkstore: %w: at least one server is needed, and none may be blank", core.ErrInvalid)
	}
	switch {
	case len(cfg.acl) > 0:
	case cfg.user != "":
		cfg.acl = zk.DigestACL(zk.PermAll, cfg.user, cfg.password)
	case cfg.password != "":
		return nil, fmt.Errorf("zkstore: %w: Digest has a password and no user", core.ErrInvalid)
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
			return nil, fmt.Errorf("zkstore: %w: the prefix %q is not a ZooKeeper path", core.ErrInvalid, cfg.prefix)
		}
		return nil, fmt.Errorf("zkstore: opening %q: %w: %w", b.root, core.ErrUnavailable, err)
	}
	b.sweeper.Go(b.sweep)
	return &Store{shared: queue.New(b), backend: b}, nil
}

// Close ends this Store's holds as lost and fails its waiters. Each key passes on
// at its unlock, or when its lease ends, and its connection stays open until then.
// To let holders finish first, call [core.Locker.Shutdown] before Close.
func (s *Store) Close() error {
	s.shared.Close()
	s.backend.close()
	return nil
}
