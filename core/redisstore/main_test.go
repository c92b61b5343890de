package redisstore_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
	"go.uber.org/goleak"

	"github.com/pawl-go/pawl/core"
	"github.com/pawl-go/pawl/core/redisstore"
	"github.com/pawl-go/pawl/internal/rig"
)

func TestMain(m *testing.M) {
	logging.Disable() // go-redis would report each fault that the tests make
	goleak.VerifyTestMain(rig.Main(m))
}

// patience bounds waits for what must happen, on a machine that may be loaded.
const patience = 30 * time.Second

var sharedServer = rig.Shared(func(tb rig.TB) *rig.Redis { return rig.StartRedis(tb) })

func newClient(tb testing.TB, opts *redis.Options) *redis.Client {
	tb.Helper()
	client := redis.NewClient(opts)
	tb.Cleanup(func() { _ = client.Close() })
	return client
}

func newStore(tb testing.TB, client redis.UniversalClient, opts ...redisstore.Option) *redisstore.Store {
	tb.Helper()
	store, err := redisstore.New(tb.Context(), client, opts...)
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() { _ = store.Close() })
	return store
}

func newLocker(tb testing.TB, client redis.UniversalClient, opts ...redisstore.Option) *core.Locker {
	tb.Helper()
	return core.New(newStore(tb, client, opts...), core.Wait(patience))
}

type hold struct {
	ctx    context.Context
	token  int64
	unlock func() error
}

func mustLock(tb testing.TB, l *core.Locker, key string, opts ...core.Option) hold {
	tb.Helper()
	h, err := lock(tb, l, key, opts...)
	if err != nil {
		tb.Fatal(err)
	}
	return h
}

func lock(tb testing.TB, l *core.Locker, key string, opts ...core.Option) (hold, error) {
	ctx, unlock, err := l.Lock(context.Background(), core.Key(key), opts...)
	if err != nil {
		return hold{}, err
	}
	tb.Cleanup(func() { _ = unlock() })
	token, _ := core.Token(ctx, key)
	return hold{ctx, token, unlock}, nil
}

// lockEventually locks key, through any outage.
func lockEventually(tb testing.TB, l *core.Locker, key string, opts ...core.Option) (h hold) {
	tb.Helper()
	rig.Await(tb, "a lock on "+key, func() (err error) {
		if h, err = lock(tb, l, key, opts...); err != nil && !errors.Is(err, core.ErrUnavailable) {
			tb.Fatal(err)
		}
		return err
	})
	return h
}

// queueUp starts a waiter, and returns once the store has it. The function that
// it returns awaits the waiter's hold.
func queueUp(tb testing.TB, l *core.Locker, key string, opts ...core.Option) func() hold {
	tb.Helper()
	var (
		h    hold
		done = make(chan error, 1)
	)
	go func() {
		var err error
		h, err = lock(tb, l, key, opts...)
		done <- err
	}()
	rig.Await(tb, "a waiter for "+key, func() error {
		info, err := l.Inspect(tb.Context(), key)
		if err == nil && info.Waiting == 0 {
			err = errors.New("none waits")
		}
		return err
	})
	return func() hold {
		tb.Helper()
		if err := <-done; err != nil {
			tb.Fatal(err)
		}
		return h
	}
}

func (h hold) mustUnlock(tb testing.TB) {
	tb.Helper()
	if err := h.unlock(); err != nil {
		tb.Fatal(err)
	}
}

func (h hold) awaitLoss(tb testing.TB) {
	tb.Helper()
	select {
	case <-h.ctx.Done():
		h.mustBeLost(tb)
	case <-time.After(patience):
		tb.Fatal("the holder was not told")
	}
}

func (h hold) mustBeLost(tb testing.TB) {
	tb.Helper()
	if cause := context.Cause(h.ctx); !errors.Is(cause, core.ErrLost) {
		tb.Fatalf("the hold's cause is %v, want ErrLost", cause)
	}
}

func (h hold) mustFollow(tb testing.TB, earlier hold) {
	tb.Helper()
	if h.token <= earlier.token {
		tb.Fatalf("token %d follows %d", h.token, earlier.token)
	}
}

// awaitNoLocks waits until the server has no lock key under the default prefix.
func awaitNoLocks(tb testing.TB, server *rig.Redis) {
	tb.Helper()
	rig.Await(tb, "the lock keys to go", func() error {
		if keys, _ := server.Do("keys", "pawl:*:lock:*").StringSlice(); len(keys) > 0 {
			return errors.New(keys[0] + " is left")
		}
		return nil
	})
}
