package migration

import (
	"context"
	"errors"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/bsm/redislock"
	"github.com/go-redsync/redsync/v4"
	"github.com/go-redsync/redsync/v4/redis/goredis/v9"
	"github.com/redis/go-redis/v9"

	"github.com/pawl-go/pawl/core"
	"github.com/pawl-go/pawl/core/redisstore"
	"github.com/pawl-go/pawl/internal/rig"
)

var server = rig.Shared(func(tb rig.TB) *rig.Redis { return rig.StartRedis(tb) })

func TestMain(m *testing.M) { os.Exit(rig.Main(m).Run()) }

// A release starts one replica, with connections of its own.
type release func() lockFunc

// forEachLibrary runs test with the three releases of a move from each library.
func forEachLibrary(t *testing.T, test func(t *testing.T, old, mixed, pawl release)) {
	t.Helper()
	for name, open := range map[string]func(*redis.Client) lockFunc{
		"redsync":   func(c *redis.Client) lockFunc { return withRedsync(redsync.New(goredis.NewPool(c))) },
		"redislock": func(c *redis.Client) lockFunc { return withRedislock(redislock.New(c)) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			old := func() lockFunc { return open(server(t).Client(t)) }
			test(t, old,
				func() lockFunc { return withBoth(newLocker(t), old()) },
				func() lockFunc { return withPawl(newLocker(t)) })
		})
	}
}

func newLocker(t *testing.T) *core.Locker {
	t.Helper()
	store, err := redisstore.New(t.Context(), server(t).Client(t))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = store.Close() })
	return core.New(store)
}

// entersBeside reports whether second gets key within patience, while first holds it.
func entersBeside(t *testing.T, first, second lockFunc, key string, patience time.Duration) (entered bool) {
	t.Helper()
	err := first(t.Context(), key, func(context.Context) error {
		ctx, cancel := context.WithTimeout(t.Context(), patience)
		defer cancel()
		err := second(ctx, key, func(context.Context) error {
			entered = true
			return nil
		})
		if ctx.Err() != nil {
			return nil
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return entered
}

func TestNeighbouringReleasesExcludeEachOther(t *testing.T) {
	t.Parallel()
	forEachLibrary(t, func(t *testing.T, old, mixed, pawl release) {
		for name, pair := range map[string][2]release{
			"old, then mixed": {old, mixed}, "mixed, then old": {mixed, old},
			"mixed, then new": {mixed, pawl}, "new, then mixed": {pawl, mixed},
		} {
			if entersBeside(t, pair[0](), pair[1](), t.Name()+name, 200*time.Millisecond) {
				t.Errorf("%s: both held the key", name)
			}
		}
	})
}

func TestSkippingTheMixedReleaseExcludesNobody(t *testing.T) {
	t.Parallel()
	forEachLibrary(t, func(t *testing.T, old, _, pawl release) {
		if !entersBeside(t, old(), pawl(), t.Name(), time.Minute) {
			t.Error("Pawl waited for the old library's lock")
		}
	})
}

func TestARollingDeployLosesNoUpdate(t *testing.T) {
	t.Parallel()
	forEachLibrary(t, func(t *testing.T, old, mixed, pawl release) {
		const rounds = 10
		data, counter := server(t).Client(t), "count:"+t.Name()
		data.Del(t.Context(), counter)
		increment := func(ctx context.Context) error {
			n, err := data.Get(ctx, counter).Int()
			if err != nil && !errors.Is(err, redis.Nil) {
				return err
			}
			time.Sleep(time.Millisecond) // room for a second holder to do harm
			return data.Set(ctx, counter, n+1, 0).Err()
		}

		// The whole fleet works after each replica is replaced.
		fleet := []lockFunc{old(), old(), old()}
		want := 0
		for _, next := range []release{mixed, pawl} {
			for i := range fleet {
				fleet[i] = next()
				var wg sync.WaitGroup
				for _, lock := range fleet {
					wg.Go(func() {
						for range rounds {
							if err := lock(t.Context(), t.Name(), increment); err != nil {
								t.Error(err)
							}
						}
					})
				}
				wg.Wait()
				want += rounds * len(fleet)
			}
		}
		if got, err := data.Get(t.Context(), counter).Int(); got != want {
			t.Errorf("counted %d of %d updates: %v", got, want, err)
		}
	})
}
