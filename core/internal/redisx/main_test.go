package redisx

import (
	"crypto/rand"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
	"go.uber.org/goleak"

	"github.com/pawl-go/pawl/core"
	"github.com/pawl-go/pawl/internal/rig"
)

// The tests here arrange what a caller cannot: the contents of a batch, and the
// way that an op takes. The rest are with redisstore and redlock.
func TestMain(m *testing.M) {
	logging.Disable() // go-redis would report each fault that the tests make
	goleak.VerifyTestMain(rig.Main(m))
}

var sharedServer = rig.Shared(func(tb rig.TB) *rig.Redis { return rig.StartRedis(tb) })

func openStore(t *testing.T, adjust func(*redis.Options)) (*Store, *node) {
	t.Helper()
	opts := sharedServer(t).Options()
	if adjust != nil {
		adjust(opts)
	}
	client := redis.NewClient(opts)
	t.Cleanup(func() { _ = client.Close() })
	s, err := Open(t.Context(), client, Config{Prefix: DefaultPrefix})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = s.Close() })
	return s, s.nodeOf(client)
}

func newEntry(t *testing.T) core.Entry {
	return core.Entry{Key: t.Name() + rand.Text(), ID: 1, Limit: 1, TTL: time.Hour}
}

func mustAcquire(t *testing.T, s *Store, e core.Entry) core.Status {
	t.Helper()
	status, err := s.Acquire(t.Context(), e, func(core.Notice) {})
	if err != nil || status.Grant == 0 {
		t.Fatalf("Acquire = %+v, %v", status, err)
	}
	return status
}

func mustRelease(t *testing.T, s *Store, e core.Entry) {
	t.Helper()
	if err := s.Release(t.Context(), e); err != nil {
		t.Fatal(err)
	}
}

func awaitFree(t *testing.T, s *Store, key string) {
	t.Helper()
	rig.Await(t, "the key to be free", func() error {
		info, err := s.Inspect(t.Context(), key)
		if err == nil && info.Holding > 0 {
			err = fmt.Errorf("it is %+v", info)
		}
		return err
	})
}

func awaitIdle(t *testing.T, l *lane) {
	t.Helper()
	rig.Await(t, "an idle lane", func() error {
		if !l.alone(func() {}) {
			return errors.New("it has a batch")
		}
		return nil
	})
}

func awaitSubscription(t *testing.T, s *Store) {
	t.Helper()
	rig.Await(t, "the subscription", func() error {
		if !s.subscribed.Load() {
			return errors.New("it is not confirmed")
		}
		return nil
	})
}
