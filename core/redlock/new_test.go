package redlock_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/pawl-go/pawl/core"
	"github.com/pawl-go/pawl/core/redlock"
	"github.com/pawl-go/pawl/internal/rig"
)

func wantRefusal(t *testing.T, clients []redis.UniversalClient, want error, naming string, opts ...redlock.Option) {
	t.Helper()
	store, err := redlock.New(t.Context(), clients, append([]redlock.Option{redlock.MaxTTL(maxTTL)}, opts...)...)
	if err == nil {
		_ = store.Close()
	}
	if !errors.Is(err, want) || !strings.Contains(err.Error(), naming) {
		t.Errorf("New gave %v, want %v naming %q", err, want, naming)
	}
}

func TestNewRefusesBadArguments(t *testing.T) {
	t.Parallel()
	clients, _ := shared(t).connect(t)
	for _, n := range []int{0, 1, 2, 4} {
		wantRefusal(t, clients[:n], core.ErrInvalid, "number of servers")
	}
	wantRefusal(t, clients, core.ErrInvalid, "MaxTTL", redlock.MaxTTL(0))
	wantRefusal(t, clients, core.ErrInvalid, "prefix", redlock.Prefix("{a}"))
	wantRefusal(t, []redis.UniversalClient{clients[0], nil, clients[2]}, core.ErrInvalid, "clients[1]")
	cluster := redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{shared(t)[0].Addr}})
	defer cluster.Close()
	wantRefusal(t, []redis.UniversalClient{cluster, clients[1], clients[2]}, core.ErrInvalid, "cluster")
}

func TestNewRefusesOneServerGivenTwice(t *testing.T) {
	t.Parallel()
	blind := rig.StartRedis(t, rig.RedisUser("app", "sesame", "~*", "&*", "+@all", "-info"))
	server := shared(t)[0]
	direct, elsewhere := server.Client(t), server.Options()
	elsewhere.DB = 1
	proxied, _ := server.ProxiedClient(t)
	blindProxied, _ := blind.ProxiedClient(t)
	for _, twins := range [][]redis.UniversalClient{
		{direct, direct},
		{direct, proxied},
		{direct, newClient(t, elsewhere)},
		{blind.Client(t), blindProxied},
	} {
		wantRefusal(t, append(twins, deadClient(t)), core.ErrInvalid, "same server")
	}
}

func TestServerThatTurnsOutToBeAnotherHasNoSecondVote(t *testing.T) {
	t.Parallel()
	f := shared(t)[:3]
	p := f.process(t)
	p.links[2].Refuse()
	p.links[1].Retarget(f[0].Addr)
	// Both would read the one copy, and agree.
	_, err := p.Mark(t.Context(), newKey())
	wantErr(t, err, core.ErrUnavailable)
}

func TestNewNamesAServerThatIsSetUpWrongly(t *testing.T) {
	t.Parallel()
	clients, _ := shared(t)[:3].connect(t)
	server := startFleet(t, 1, rig.RedisPassword("sesame"), rig.RedisArgs("--maxmemory-policy", "allkeys-lru"))[0]
	clients[2] = server.Client(t)
	// With one dead, the verdict does not depend on how soon the third answers.
	wantRefusal(t, []redis.UniversalClient{clients[0], deadClient(t), clients[2]}, core.ErrInvalid, "AllowEviction")
	newStore(t, []redis.UniversalClient{clients[0], deadClient(t), clients[2]}, redlock.AllowEviction())

	opts := server.Options()
	opts.Password = "wrong"
	wantRefusal(t, []redis.UniversalClient{clients[0], deadClient(t), newClient(t, opts)}, core.ErrUnavailable, "clients[2]: WRONGPASS")
	wantRefusal(t, []redis.UniversalClient{clients[0], deadClient(t), deadClient(t)}, core.ErrUnavailable, "2 of 3 servers failed")
}

func deadClient(t *testing.T) *redis.Client {
	t.Helper()
	return newClient(t, &redis.Options{Addr: rig.FreeAddr(t), MaxRetries: -1, DialerRetries: 1})
}

func TestNewOnNewServersIsUsableAtOnce(t *testing.T) {
	t.Parallel()
	const ttl = time.Second
	began := time.Now()
	p := shared(t)[:3].process(t, redlock.Prefix(newKey()), redlock.MaxTTL(ttl))
	if took := time.Since(began); took < ttl {
		t.Errorf("servers with no history voted after %v", took)
	}
	p.lock(t, "key", core.TTL(ttl), core.Wait(0))

	err := p.Do(t.Context(), core.Key("other"), nothing, core.TTL(ttl+1))
	if !errors.Is(err, core.ErrInvalid) || !strings.Contains(err.Error(), "MaxTTL") {
		t.Errorf("a TTL over MaxTTL gave %v", err)
	}
}

func TestNewLeavesTheWaitToLockIfItsDeadlineIsSooner(t *testing.T) {
	t.Parallel()
	clients, _ := shared(t)[:3].connect(t)
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	store, err := redlock.New(ctx, clients, redlock.Prefix(newKey()), redlock.MaxTTL(time.Hour))
	wantErr(t, err, nil)
	defer store.Close()
	wantErr(t, process{Locker: core.New(store)}.try("key"), core.ErrUnavailable)
}
