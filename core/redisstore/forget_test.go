package redisstore_test

import (
	"encoding/binary"
	"math"
	"testing"
	"time"

	"github.com/pawl-go/pawl/core"
	"github.com/pawl-go/pawl/core/redisstore"
	"github.com/pawl-go/pawl/internal/rig"
)

const (
	forgottenLease = 3 * time.Second
	stateKey       = "pawl:{00}:state"
)

// Each way of forgetting has a step before the lock is taken, and one after.
var waysToForget = map[string]func(*rig.Redis) (forget func()){
	"restart": func(server *rig.Redis) func() { return server.Restart },
	"flush":   func(server *rig.Redis) func() { return func() { server.Do("flushall") } },
	"old snapshot": func(server *rig.Redis) func() {
		server.Do("save")
		return server.Restart
	},
}

func TestAForgetfulServerTellsHoldersAndPausesGrants(t *testing.T) {
	t.Parallel()
	for name, prepare := range waysToForget {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := rig.StartRedis(t)
			a, b := newLocker(t, server.Client(t)), newLocker(t, server.Client(t))
			forget := prepare(server)
			first := mustLock(t, a, "k", core.TTL(forgottenLease))
			granted := queueUp(t, b, "k", core.TTL(forgottenLease))

			forgot := time.Now()
			forget()
			second := granted()
			first.mustBeLost(t)
			second.mustFollow(t, first)
			if paused := time.Since(forgot); paused < forgottenLease {
				t.Fatalf("granted after %v, within the forgotten lease", paused)
			}
		})
	}
}

func TestANewProcessWaitsForEarlierClientsToReport(t *testing.T) {
	t.Parallel()
	for name, prepare := range waysToForget {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := rig.StartRedis(t)
			client, proxy := server.ProxiedClient(t)
			a := newLocker(t, client)
			forget := prepare(server)
			first := mustLock(t, a, "k", core.TTL(time.Hour)) // no renewal is due

			proxy.Stall()
			forget()
			time.AfterFunc(200*time.Millisecond, proxy.Resume)
			_, err := lock(t, newLocker(t, server.Client(t)), "k", core.Wait(0))
			mustMention(t, err, core.ErrUnavailable, "lost data")
			first.awaitLoss(t)
		})
	}
}

func TestAPauseThatHasEndedStaysEnded(t *testing.T) {
	t.Parallel()
	server := rig.StartRedis(t)
	mustLock(t, newLocker(t, server.Client(t)), "k")
	// A clock that stepped back would otherwise find itself inside New's pause.
	if state, _ := server.Do("get", stateKey).Text(); state[17:25] != string(make([]byte, 8)) {
		t.Fatalf("the state still has the pause's end: %q", state)
	}
}

func TestAnyEarlierClientPausesGrantsForAHolderThatIsCutOff(t *testing.T) {
	t.Parallel()
	server := rig.StartRedis(t)
	client, proxy := server.ProxiedClient(t)
	first := mustLock(t, newLocker(t, client), "k", core.TTL(forgottenLease))
	b := newLocker(t, server.Client(t))

	proxy.Stall()
	server.Do("flushall")
	mustLock(t, b, "k", core.TTL(time.Second)).mustFollow(t, first)
	first.mustBeLost(t)
	proxy.Resume()
}

func TestAnIdleClientTakesItsOwnLeaseForTheForgottenOne(t *testing.T) {
	t.Parallel()
	server := rig.StartRedis(t)
	client, proxy := server.ProxiedClient(t)
	a, idle := newLocker(t, client), newLocker(t, server.Client(t))
	mustLock(t, idle, "k", core.TTL(time.Second)).mustUnlock(t)
	mustLock(t, a, "k", core.TTL(time.Hour))

	proxy.Stall()
	defer proxy.Resume()
	mustPauseAfterFlush(t, server, idle, time.Hour)
}

func TestASecondLossDoesNotShortenThePause(t *testing.T) {
	t.Parallel()
	server := rig.StartRedis(t)
	client, proxy := server.ProxiedClient(t)
	mustLock(t, newLocker(t, client), "k", core.TTL(time.Hour))
	b := newLocker(t, server.Client(t))

	proxy.Stall()
	defer proxy.Resume()
	for range 2 {
		mustPauseAfterFlush(t, server, b, time.Second)
	}
}

// mustPauseAfterFlush checks that l is refused for longer than the shortest pause.
func mustPauseAfterFlush(t *testing.T, server *rig.Redis, l *core.Locker, ttl time.Duration) {
	t.Helper()
	server.Do("flushall")
	_, err := lock(t, l, "k", core.TTL(ttl), core.Wait(2*time.Second))
	mustMention(t, err, core.ErrUnavailable, "lost data")
}

func TestAStalePromotionIsNoticedWithoutAcks(t *testing.T) {
	t.Parallel()
	primary := rig.StartRedis(t)
	replica, link := primary.StartProxiedReplica(t)
	client, endpoint := primary.ProxiedClient(t)
	a, b := newLocker(t, client, redisstore.Acks(0)), newLocker(t, client, redisstore.Acks(0))
	primary.AwaitStreaming(replica)
	link.Stall()
	first := mustLock(t, a, "k", core.TTL(time.Hour))

	primary.Kill()
	replica.Promote()
	endpoint.Retarget(replica.Addr)
	first.awaitLoss(t)
	_, err := lock(t, b, "k", core.Wait(0))
	mustMention(t, err, core.ErrUnavailable, "lost data")
}

func TestEvictionTellsTheHolderAndTokensStillRise(t *testing.T) {
	t.Parallel()
	server := rig.StartRedis(t, rig.RedisArgs("--maxmemory-policy", "allkeys-random"))
	a := newLocker(t, server.Client(t), redisstore.AllowEviction())
	first := mustLock(t, a, "k", core.TTL(2*time.Second))

	server.Do("config", "set", "maxmemory", "1")
	awaitNoLocks(t, server)
	server.Do("config", "set", "maxmemory", "0")
	first.awaitLoss(t)
	mustLock(t, a, "k").mustFollow(t, first)
}

func TestTokensRiseWhenTheServerClockIsBehind(t *testing.T) {
	t.Parallel()
	server := rig.StartRedis(t)
	a := newLocker(t, server.Client(t))
	// A counter an hour ahead is what a clock that has stepped back leaves.
	state, _ := server.Do("get", stateKey).Text()
	packed := []byte(state)
	ahead := time.Now().Add(time.Hour).UnixMicro()
	binary.LittleEndian.PutUint64(packed[9:], math.Float64bits(float64(ahead)))
	server.Do("set", stateKey, packed)
	first := mustLock(t, a, "k", core.TTL(time.Second))
	first.mustFollow(t, hold{token: ahead * core.TurnSize})

	server.Do("flushall")
	first.awaitLoss(t)
	mustLock(t, a, "k").mustFollow(t, first)
}

func TestUnlockReportsAnEntryThatHadGone(t *testing.T) {
	t.Parallel()
	server := sharedServer(t)
	held := mustLock(t, newLocker(t, server.Client(t)), t.Name(), core.TTL(time.Hour))
	keys, _ := server.Do("keys", "*:lock:"+t.Name()).StringSlice()
	server.Do("del", keys[0])
	mustMention(t, held.unlock(), core.ErrLost)
}
