package migration

import (
	"context"
	"errors"
	"time"

	"github.com/bsm/redislock"
	"github.com/go-redsync/redsync/v4"

	"github.com/pawl-go/pawl/core"
)

type lockFunc func(ctx context.Context, key string, work func(context.Context) error) error

func withPawl(locks *core.Locker) lockFunc {
	return func(ctx context.Context, key string, work func(context.Context) error) error {
		return locks.Do(ctx, core.Key(key), work)
	}
}

func withBoth(locks *core.Locker, old lockFunc) lockFunc {
	return func(ctx context.Context, key string, work func(context.Context) error) error {
		return locks.Do(ctx, core.Key(key), func(ctx context.Context) error {
			return old(ctx, key, work)
		})
	}
}

const (
	oldLease = time.Minute
	oldRetry = 5 * time.Millisecond
)

func withRedsync(rs *redsync.Redsync) lockFunc {
	return func(ctx context.Context, key string, work func(context.Context) error) error {
		mutex := rs.NewMutex(key, redsync.WithExpiry(oldLease), redsync.WithRetryDelay(oldRetry), redsync.WithTries(10_000))
		if err := mutex.LockContext(ctx); err != nil {
			return err
		}
		err := work(ctx)
		_, unlockErr := mutex.UnlockContext(context.WithoutCancel(ctx))
		return errors.Join(err, unlockErr)
	}
}

func withRedislock(client *redislock.Client) lockFunc {
	return func(ctx context.Context, key string, work func(context.Context) error) error {
		lock, err := client.Obtain(ctx, key, oldLease, &redislock.Options{RetryStrategy: redislock.LinearBackoff(oldRetry)})
		if err != nil {
			return err
		}
		err = work(ctx)
		return errors.Join(err, lock.Release(context.WithoutCancel(ctx)))
	}
}
