package main

import (
	"context"
	"math"
	"time"

	"github.com/bsm/redislock"
	"github.com/go-redsync/redsync/v4"
	redsyncredis "github.com/go-redsync/redsync/v4/redis"
	"github.com/go-redsync/redsync/v4/redis/goredis/v9"
	"github.com/redis/go-redis/v9"
	"github.com/redis/rueidis"
	"github.com/redis/rueidis/rueidislock"

	"github.com/pawl-go/pawl/core"
	"github.com/pawl-go/pawl/core/redisstore"
)

const (
	quickRetry = 5 * time.Millisecond
	// redislock does not retry by default. This is the interval in its README.
	redislockRetry = 100 * time.Millisecond
	// peerPool gives every goroutine of the largest crowd a connection.
	peerPool = 512

	rueidisName = "rueidislock"
)

func redisLocker(sc *scope, addr string, opts ...core.Option) *core.Locker {
	client := own(sc, redis.NewClient(&redis.Options{Addr: addr}))
	return core.New(own(sc, must(redisstore.New(context.Background(), client))), opts...)
}

func exclusive(key string) core.Claim { return core.Key(key) }

func pawlClient(l *core.Locker, claim func(string) core.Claim) client {
	return func(ctx context.Context, key string, work func()) error {
		return l.Do(ctx, claim(key), func(context.Context) error {
			work()
			return nil
		})
	}
}

func pawl(sc *scope, addr string, opts ...core.Option) library {
	return library{ourName, func() client { return pawlClient(redisLocker(sc, addr, opts...), exclusive) }}
}

// A dialer makes a peer's go-redis client.
type dialer func(addr string) redis.UniversalClient

func pooled(sc *scope) dialer {
	return func(addr string) redis.UniversalClient {
		return own(sc, redis.NewClient(&redis.Options{Addr: addr, PoolSize: peerPool}))
	}
}

func autoPipelined(sc *scope) dialer {
	return func(addr string) redis.UniversalClient { return must(pooled(sc)(addr).AutoPipeline()) }
}

// peers returns each peer in each of its fair set-ups. Default retries differ
// from quick ones only if keys are contended.
func peers(sc *scope, addr string, contended bool) []library {
	libraries := append(redsyncs(sc, contended, addr),
		library{"redislock, 5 ms", func() client { return redislockClient(pooled(sc)(addr), quickRetry) }},
		library{"redislock, 5 ms, auto-pipelined", func() client { return redislockClient(autoPipelined(sc)(addr), quickRetry) }},
		library{rueidisName, func() client { return rueidisClient(sc, addr) }},
	)
	if contended {
		libraries = append(libraries,
			library{"redislock", func() client { return redislockClient(pooled(sc)(addr), redislockRetry) }})
	}
	return libraries
}

func redsyncs(sc *scope, contended bool, addrs ...string) []library {
	quick := redsync.WithRetryDelay(quickRetry)
	libraries := []library{
		{"redsync, 5 ms", func() client { return redsyncClient(pooled(sc), addrs, quick) }},
		{"redsync, 5 ms, auto-pipelined", func() client { return redsyncClient(autoPipelined(sc), addrs, quick) }},
	}
	if contended {
		libraries = append(libraries, library{"redsync", func() client { return redsyncClient(pooled(sc), addrs) }})
	}
	return libraries
}

func redsyncClient(dial dialer, addrs []string, opts ...redsync.Option) client {
	var pools []redsyncredis.Pool
	for _, addr := range addrs {
		pools = append(pools, goredis.NewPool(dial(addr)))
	}
	locks := redsync.New(pools...)
	opts = append(opts, redsync.WithTries(math.MaxInt))
	return func(ctx context.Context, key string, work func()) error {
		mutex := locks.NewMutex(key, opts...)
		if err := mutex.LockContext(ctx); err != nil {
			return err
		}
		work()
		_, err := mutex.Unlock()
		return err
	}
}

func redislockClient(rdb redis.UniversalClient, retry time.Duration) client {
	locks, opts := redislock.New(rdb), &redislock.Options{RetryStrategy: redislock.LinearBackoff(retry)}
	return func(ctx context.Context, key string, work func()) error {
		lock, err := locks.Obtain(ctx, key, core.DefaultTTL, opts)
		if err != nil {
			return err
		}
		work()
		return lock.Release(context.Background())
	}
}

func rueidisClient(sc *scope, addr string) client {
	locks := must(rueidislock.NewLocker(rueidislock.LockerOption{
		ClientOption:   rueidis.ClientOption{InitAddress: []string{addr}},
		KeyMajority:    1,
		NoLoopTracking: true,
		// After the default 20 ms, a slow acquire deletes its own key, and then waits
		// for a release that never comes.
		TryNextAfter: 5 * time.Second,
	}))
	sc.Cleanup(locks.Close)
	return func(ctx context.Context, key string, work func()) error {
		_, unlock, err := locks.WithContext(ctx, key)
		if err != nil {
			return err
		}
		work()
		unlock()
		return nil
	}
}
