package storeurl

import (
	"context"
	"crypto/tls"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"

	"github.com/pawl-go/pawl/core/etcdstore"
	"github.com/pawl-go/pawl/core/zkstore"
)

func (u *URL) openEtcd(ctx context.Context, tlsConfig *tls.Config, clients *closers) (closingStore, error) {
	// New logs in on the client's own context, which must outlive ctx.
	life, end := context.WithCancel(context.WithoutCancel(ctx))
	defer context.AfterFunc(ctx, end)()
	client, err := clientv3.New(clientv3.Config{
		Context:   life,
		Endpoints: u.Addrs,
		Username:  u.login.user,
		Password:  u.login.password,
		TLS:       tlsConfig,
		Logger:    zap.NewNop(),
		// Else calls go on being sent to a member that has gone silent.
		DialKeepAliveTime:    10 * time.Second,
		DialKeepAliveTimeout: 5 * time.Second,
	})
	if err != nil {
		return nil, err
	}
	*clients = append(*clients, client)
	var opts []etcdstore.Option
	if u.Prefix != "" {
		opts = append(opts, etcdstore.Prefix(u.Prefix))
	}
	return etcdstore.New(ctx, client, opts...)
}

func (u *URL) openZooKeeper(ctx context.Context, tlsConfig *tls.Config) (closingStore, error) {
	var opts []zkstore.Option
	if u.Prefix != "" {
		opts = append(opts, zkstore.Prefix(u.Prefix))
	}
	if u.login.user != "" {
		opts = append(opts, zkstore.Digest(u.login.user, u.login.password))
	}
	if tlsConfig != nil {
		opts = append(opts, zkstore.TLS(tlsConfig))
	}
	return zkstore.New(ctx, u.Addrs, opts...)
}
