package storeurl

import (
	"context"
	"crypto/tls"

	"github.com/redis/go-redis/v9"

	"github.com/pawl-go/pawl/core/redisstore"
	"github.com/pawl-go/pawl/core/redlock"
)

// RedisClients returns new clients for a URL on Redis: one for each node of
// Redlock, and otherwise one in all. The caller closes them.
func (u *URL) RedisClients() ([]redis.UniversalClient, error) {
	tlsConfig, err := u.tls.config()
	if err != nil {
		return nil, err
	}
	return u.redisClients(tlsConfig), nil
}

func (u *URL) redisClients(tlsConfig *tls.Config) []redis.UniversalClient {
	opts := redis.UniversalOptions{
		Addrs:                 u.Addrs,
		IsClusterMode:         u.Kind == Cluster,
		MasterName:            u.primary,
		DB:                    u.db,
		Protocol:              u.protocol,
		Username:              u.login.user,
		Password:              u.login.password,
		SentinelUsername:      u.sentinelLogin.user,
		SentinelPassword:      u.sentinelLogin.password,
		TLSConfig:             tlsConfig,
		ContextTimeoutEnabled: true,
	}
	if u.Kind != Redlock {
		return []redis.UniversalClient{redis.NewUniversalClient(&opts)}
	}
	nodes := make([]redis.UniversalClient, len(u.Addrs))
	for i, addr := range u.Addrs {
		node := opts.Simple()
		node.Addr = addr
		if u.nodePasswords != nil {
			node.Password = u.nodePasswords[i]
		}
		nodes[i] = redis.NewClient(node)
	}
	return nodes
}

func (u *URL) openRedis(ctx context.Context, client redis.UniversalClient) (closingStore, error) {
	var opts []redisstore.Option
	if u.Prefix != "" {
		opts = append(opts, redisstore.Prefix(u.Prefix))
	}
	if u.Acks != nil {
		opts = append(opts, redisstore.Acks(*u.Acks))
	}
	if u.AllowEviction {
		opts = append(opts, redisstore.AllowEviction())
	}
	return redisstore.New(ctx, client, opts...)
}

func (u *URL) openRedlock(ctx context.Context, nodes []redis.UniversalClient) (closingStore, error) {
	var opts []redlock.Option
	if u.Prefix != "" {
		opts = append(opts, redlock.Prefix(u.Prefix))
	}
	if u.maxTTL != 0 {
		opts = append(opts, redlock.MaxTTL(u.maxTTL))
	}
	if u.AllowEviction {
		opts = append(opts, redlock.AllowEviction())
	}
	return redlock.New(ctx, nodes, opts...)
}
