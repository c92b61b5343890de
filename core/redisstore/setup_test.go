package redisstore_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/pawl-go/pawl/core"
	"github.com/pawl-go/pawl/core/redisstore"
	"github.com/pawl-go/pawl/internal/rig"
)

func mustMention(tb testing.TB, err, kind error, words ...string) {
	tb.Helper()
	if !errors.Is(err, kind) {
		tb.Fatalf("got %v, want %v", err, kind)
	}
	for _, word := range words {
		if !strings.Contains(err.Error(), word) {
			tb.Fatalf("%q does not mention %q", err, word)
		}
	}
}

// handOver checks that a waiter follows a holder, long before any renewal.
func handOver(tb testing.TB, a, b *core.Locker, key string) {
	tb.Helper()
	first := mustLock(tb, a, key, core.TTL(time.Hour))
	granted := queueUp(tb, b, key, core.TTL(time.Hour), core.Wait(core.Forever))
	first.mustUnlock(tb)
	second := granted()
	second.mustFollow(tb, first)
	second.mustUnlock(tb)
}

func TestWorksOverTLSAsAnACLUser(t *testing.T) {
	t.Parallel()
	server := rig.StartRedis(t, rig.RedisTLS(), rig.RedisUser("shop", "sesame", "~pawl:*", "&pawl:*", "+@all"))
	handOver(t, newLocker(t, server.Client(t)), newLocker(t, server.Client(t)), "k")
}

func TestWaitersPollWithoutChannelsInfoOrConfig(t *testing.T) {
	t.Parallel()
	server := rig.StartRedis(t, rig.RedisUser("shop", "sesame", "~shop:*", "resetchannels", "+@all", "-info", "-config"))
	open := func() *core.Locker { return newLocker(t, server.Client(t), redisstore.Prefix("shop")) }
	handOver(t, open(), open(), "k")
}

func TestNewNamesAMissingRight(t *testing.T) {
	t.Parallel()
	server := rig.StartRedis(t, rig.RedisUser("shop", "sesame", "~*", "&*", "+@all", "-hset"))
	_, err := redisstore.New(t.Context(), server.Client(t))
	mustMention(t, err, core.ErrUnavailable, "HSET")
}

func TestNewKeepsAWrongPasswordOutOfItsError(t *testing.T) {
	t.Parallel()
	opts := rig.StartRedis(t, rig.RedisPassword("sesame")).Options()
	opts.Password = "barley"
	_, err := redisstore.New(t.Context(), newClient(t, opts))
	mustMention(t, err, core.ErrUnavailable, "WRONGPASS")
	if strings.Contains(err.Error(), opts.Password) {
		t.Fatalf("the password is in %q", err)
	}
}

func TestNewRefusesAServerThatMayEvict(t *testing.T) {
	t.Parallel()
	server := rig.StartRedis(t, rig.RedisArgs("--maxmemory", "64mb", "--maxmemory-policy", "volatile-lru"))
	_, err := redisstore.New(t.Context(), server.Client(t))
	mustMention(t, err, core.ErrInvalid, "volatile-lru", "noeviction", "AllowEviction")
}

func TestNewRefusesBadSettings(t *testing.T) {
	t.Parallel()
	server := sharedServer(t)
	ring := redis.NewRing(&redis.RingOptions{Addrs: map[string]string{"one": server.Addr}})
	defer ring.Close()
	_, err := redisstore.New(t.Context(), ring)
	mustMention(t, err, core.ErrInvalid, "Ring")

	for word, opt := range map[string]redisstore.Option{
		"empty": redisstore.Prefix(""), "braces": redisstore.Prefix("a{b}"), "Acks": redisstore.Acks(-1),
	} {
		_, err := redisstore.New(t.Context(), server.Client(t), opt)
		mustMention(t, err, core.ErrInvalid, word)
	}
}

func TestPrefixSeparatesLocksWithOrWithoutItsColon(t *testing.T) {
	t.Parallel()
	client := sharedServer(t).Client(t)
	mustLock(t, newLocker(t, client, redisstore.Prefix("one*")), t.Name())
	_, err := lock(t, newLocker(t, client, redisstore.Prefix("one*:")), t.Name(), core.Wait(0))
	mustMention(t, err, core.ErrBusy)
	mustLock(t, newLocker(t, client), t.Name(), core.Wait(0))
}

func TestCloseLeavesTheClientOpen(t *testing.T) {
	t.Parallel()
	client := sharedServer(t).Client(t)
	if err := errors.Join(newStore(t, client).Close(), client.Ping(t.Context()).Err()); err != nil {
		t.Fatal(err)
	}
}
