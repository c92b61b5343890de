package redisstore_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/pawl-go/pawl/core"
	"github.com/pawl-go/pawl/internal/rig"
)

func TestAFullServerStillRenewsAndHandsOver(t *testing.T) {
	t.Parallel()
	const lease = 2 * time.Second
	server := rig.StartRedis(t)
	a, b := newLocker(t, server.Client(t)), newLocker(t, server.Client(t))
	plain, first := mustLock(t, a, "plain", core.TTL(lease)), mustLock(t, a, "queued", core.TTL(lease))
	granted := queueUp(t, b, "queued", core.TTL(lease))

	server.Do("config", "set", "maxmemory", "1")
	_, err := lock(t, a, "new")
	mustMention(t, err, core.ErrUnavailable, "maxmemory")
	time.Sleep(lease + lease/4)
	plain.mustUnlock(t)
	first.mustUnlock(t)
	granted().mustUnlock(t)
	awaitNoLocks(t, server)
}

func TestCallersDoNotNoticeAFlushedScriptOrACutSubscription(t *testing.T) {
	t.Parallel()
	server := rig.StartRedis(t)
	a, b := newLocker(t, server.Client(t)), newLocker(t, server.Client(t))
	first := mustLock(t, a, "k", core.TTL(time.Hour))
	granted := queueUp(t, b, "k", core.TTL(time.Hour), core.Wait(core.Forever))
	server.Do("script", "flush")
	server.Do("client", "kill", "type", "pubsub")
	first.mustUnlock(t)
	granted().mustFollow(t, first)
}

func TestAWaiterRecoversFromASilentSubscription(t *testing.T) {
	t.Parallel()
	server := rig.StartRedis(t)
	client, proxy := server.ProxiedClient(t)
	a, b := newLocker(t, server.Client(t)), newLocker(t, client)
	first := mustLock(t, a, "k", core.TTL(time.Hour))
	granted := queueUp(t, b, "k", core.TTL(time.Hour), core.Wait(core.Forever))

	<-proxy.DropReply(rig.Swallow, "ping") // that connection now delivers nothing
	first.mustUnlock(t)
	granted().mustFollow(t, first)
}

func TestRepliesThatVanishCostNoLock(t *testing.T) {
	t.Parallel()
	server := sharedServer(t)
	client, proxy := server.ProxiedClient(t)
	a, key := newLocker(t, client), t.Name()
	const lease = 3 * time.Second

	dropped := proxy.DropReply(rig.Swallow, key)
	held := mustLock(t, a, key, core.TTL(lease))
	<-dropped
	<-proxy.DropReply(rig.Swallow, key) // a renewal's
	time.Sleep(lease)
	dropped = proxy.DropReply(rig.Swallow, key)
	held.mustUnlock(t)
	<-dropped

	next := mustLock(t, newLocker(t, server.Client(t)), key, core.Wait(0))
	proxy.CutAll() // the release is sent again
	mustLock(t, a, key+"/later")
	next.mustUnlock(t)
}

func TestADeadOrSilentServerIsAnOutage(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]func(*rig.Proxy){"dead": (*rig.Proxy).Refuse, "silent": (*rig.Proxy).Stall} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			client, proxy := sharedServer(t).ProxiedClient(t)
			a := newLocker(t, client)
			mustLock(t, a, t.Name(), core.TTL(time.Hour))
			fault(proxy)
			defer proxy.Resume()
			for _, key := range []string{t.Name(), t.Name() + "/free"} {
				_, err := lock(t, a, key, core.TTL(time.Hour), core.Wait(50*time.Millisecond))
				mustMention(t, err, core.ErrUnavailable, key)
				if errors.Is(err, core.ErrBusy) || errors.Is(err, context.DeadlineExceeded) {
					t.Fatalf("%v is of two kinds", err)
				}
			}
		})
	}
}

func TestAForeignValueFailsOnlyItsOwnKey(t *testing.T) {
	t.Parallel()
	server := sharedServer(t)
	a, bad := newLocker(t, server.Client(t)), t.Name()
	held := mustLock(t, a, bad)
	keys, _ := server.Do("keys", "*:lock:"+bad).StringSlice()
	held.mustUnlock(t)
	server.Do("set", keys[0], "foreign", "ex", 60)
	defer server.Do("del", keys[0])

	var wg sync.WaitGroup
	for i := range 50 {
		wg.Go(func() {
			if _, err := lock(t, a, bad, core.Wait(0)); !errors.Is(err, core.ErrUnavailable) {
				t.Errorf("the foreign key gave %v", err)
			}
			if _, err := lock(t, a, fmt.Sprint(bad, i)); err != nil {
				t.Error(err)
			}
		})
	}
	wg.Wait()
}

// A script does a bounded amount of work, so these queues need several.
func TestLongQueuesSettleInSteps(t *testing.T) {
	t.Parallel()
	const readers = 1000
	store := newStore(t, sharedServer(t).Client(t))
	entry := func(id, limit int, ttl time.Duration) core.Entry {
		return core.Entry{Key: t.Name(), ID: uint64(id), Limit: limit, TTL: ttl}
	}
	add := func(e core.Entry) {
		if _, err := store.Acquire(t.Context(), e, func(core.Notice) {}); err != nil {
			t.Error(err)
		}
	}
	addReaders := func(firstID int, ttl time.Duration) {
		var wg sync.WaitGroup
		for worker := range 20 {
			wg.Go(func() {
				for i := worker; i < readers; i += 20 {
					add(entry(firstID+i, core.Unlimited, ttl))
				}
			})
		}
		wg.Wait()
	}

	first, last := entry(1, 1, time.Hour), entry(2, 1, time.Hour)
	add(first)
	addReaders(readers, time.Hour)
	if err := store.Release(t.Context(), first); err != nil {
		t.Fatal(err)
	}
	info, err := store.Inspect(t.Context(), t.Name())
	if err != nil || info.Holding != readers || len(info.Holders) != core.MaxListed {
		t.Fatalf("%d readers hold and %d are listed: %v", info.Holding, len(info.Holders), err)
	}

	addReaders(2*readers, 500*time.Millisecond)
	add(last)
	time.Sleep(time.Second) // those die behind the live ones
	if _, err := store.Renew(t.Context(), last); err != nil {
		t.Fatal(err)
	}
	if info, err = store.Inspect(t.Context(), t.Name()); err != nil || info.Holding != readers || info.Waiting != 1 {
		t.Fatalf("%d hold and %d wait: %v", info.Holding, info.Waiting, err)
	}
}

// roundTrips counts a client's exchanges that mention a key.
type roundTrips struct {
	key string
	n   atomic.Int64
}

func (r *roundTrips) count(cmds ...redis.Cmder) {
	for _, cmd := range cmds {
		for _, arg := range cmd.Args() {
			if text, ok := arg.(*string); ok && strings.Contains(*text, r.key) {
				r.n.Add(1)
				return
			}
		}
	}
}

func (r *roundTrips) DialHook(next redis.DialHook) redis.DialHook { return next }

func (r *roundTrips) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error { r.count(cmd); return next(ctx, cmd) }
}

func (r *roundTrips) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error { r.count(cmds...); return next(ctx, cmds) }
}

func TestAnUncontendedCycleIsTwoRoundTrips(t *testing.T) {
	t.Parallel()
	client, trips := sharedServer(t).Client(t), &roundTrips{key: t.Name()}
	client.AddHook(trips)
	a := newLocker(t, client)
	for range 100 {
		mustLock(t, a, t.Name(), core.TTL(time.Hour)).mustUnlock(t)
	}
	if n := trips.n.Load(); n != 200 {
		t.Fatalf("100 cycles took %d round trips", n)
	}
}

func TestATurnEndsAndTheNextBeginsInOneRoundTrip(t *testing.T) {
	t.Parallel()
	client, trips := sharedServer(t).Client(t), &roundTrips{key: t.Name()}
	client.AddHook(trips)
	s := newStore(t, client)
	old := core.Entry{Key: t.Name(), ID: 1, Limit: 1, TTL: time.Hour}
	status, err := s.Acquire(t.Context(), old, func(core.Notice) {})
	if err != nil {
		t.Fatal(err)
	}
	// On a slow machine the two may go apart.
	rig.Await(t, "one round trip", func() error {
		next, before := old, trips.n.Load()
		next.ID++
		old.Grant = status.Grant
		var acquireErr, releaseErr error
		status, acquireErr, releaseErr = s.Requeue(t.Context(), old, next, func(core.Notice) {})
		took := trips.n.Load() - before
		if acquireErr == nil && status.Grant == 0 {
			status, acquireErr = s.Renew(t.Context(), next)
		}
		if acquireErr != nil || releaseErr != nil || status.Grant <= old.Grant {
			t.Fatalf("after grant %d, Requeue = %+v, %v, %v", old.Grant, status, acquireErr, releaseErr)
		}
		if old = next; took != 1 {
			return fmt.Errorf("it took %d", took)
		}
		return nil
	})
	if err := s.Release(t.Context(), old); err != nil {
		t.Fatal(err)
	}
}
