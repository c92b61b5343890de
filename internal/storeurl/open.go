package storeurl

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/pawl-go/pawl/core"
	"github.com/pawl-go/pawl/core/memstore"
)

type closingStore interface {
	core.Store
	io.Closer
}

// Open parses raw and opens its store, as [URL.Open] does.
func Open(ctx context.Context, raw string) (store core.Store, closeAll func() error, err error) {
	u, err := Parse(raw)
	if err != nil {
		return nil, nil, err
	}
	return u.Open(ctx)
}

// Open connects to the store. The context bounds only this call. closeAll closes
// the store and then the clients that were made for it. An error matches
// [core.ErrInvalid] if a setting is at fault, and else [core.ErrUnavailable].
func (u *URL) Open(ctx context.Context) (store core.Store, closeAll func() error, err error) {
	var clients closers
	opened, err := u.open(ctx, &clients)
	if err != nil {
		_ = clients.close() // they served nothing
		if !errors.Is(err, core.ErrInvalid) && !errors.Is(err, core.ErrUnavailable) {
			err = fmt.Errorf("%w: %w", core.ErrUnavailable, err)
		}
		return nil, nil, fmt.Errorf("opening %s: %w", u, err)
	}
	return opened, append(closers{opened}, clients...).close, nil
}

func (u *URL) open(ctx context.Context, clients *closers) (closingStore, error) {
	tlsConfig, err := u.tls.config()
	if err != nil {
		return nil, err
	}
	switch u.Kind {
	case Memory:
		return memstore.New(), nil
	case Etcd:
		return u.openEtcd(ctx, tlsConfig, clients)
	case ZooKeeper:
		return u.openZooKeeper(ctx, tlsConfig)
	}
	nodes := u.redisClients(tlsConfig)
	for _, node := range nodes {
		*clients = append(*clients, node)
	}
	if u.Kind == Redlock {
		return u.openRedlock(ctx, nodes)
	}
	return u.openRedis(ctx, nodes[0])
}

type closers []io.Closer

func (cs closers) close() error {
	var errs []error
	for _, c := range cs {
		errs = append(errs, c.Close())
	}
	return errors.Join(errs...)
}
