package rig_test

import (
	"errors"
	"testing"

	"github.com/redis/go-redis/v9"
	"go.uber.org/goleak"

	"github.com/pawl-go/pawl/internal/rig"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(rig.Main(m)) }

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestRestartedRedisKeepsItsPortAndLosesItsData(t *testing.T) {
	t.Parallel()
	server := rig.StartRedis(t)
	client := server.Client(t)
	check(t, client.Set(t.Context(), "k", 1, 0).Err())
	server.Pause()
	server.Restart()
	if err := client.Get(t.Context(), "k").Err(); !errors.Is(err, redis.Nil) {
		t.Fatalf("GET after a restart: %v", err)
	}
}

func TestRedisAppliesTLSAndACL(t *testing.T) {
	t.Parallel()
	server := rig.StartRedis(t, rig.RedisTLS(), rig.RedisPassword("top secret"), rig.RedisUser("app", "pw", "~app:*", "+@all"))
	client := server.StartReplica(t).Client(t)
	check(t, client.Exists(t.Context(), "app:k").Err())
	if err := client.Exists(t.Context(), "other").Err(); !redis.IsPermissionError(err) {
		t.Fatalf("a key outside the user's rules: %v", err)
	}
}

func TestReplicaBehindAStalledLinkMissesWrites(t *testing.T) {
	t.Parallel()
	primary := rig.StartRedis(t)
	replica, link := primary.StartProxiedReplica(t)
	primary.Do("SET", "before", 1)
	primary.AwaitStreaming(replica)
	link.Stall()
	primary.Do("SET", "after", 1)
	replica.Promote()
	if keys, _ := replica.Do("KEYS", "*").StringSlice(); len(keys) != 1 || keys[0] != "before" {
		t.Fatalf("the replica has %q", keys)
	}
}

func TestSentinelFailsOver(t *testing.T) {
	t.Parallel()
	s := rig.StartSentinel(t, 2, rig.RedisPassword("pw"))
	s.Nodes[0].Kill()
	second := s.Primary()
	if third := s.Failover(); second == s.Nodes[0] || third == second {
		t.Fatalf("primaries were %s, %s, %s", s.Nodes[0].Addr, second.Addr, third.Addr)
	}
	check(t, s.Client(t).Set(t.Context(), "k", 1, 0).Err())
}

func TestClusterKeepsAKeyThroughMigrationAndFailover(t *testing.T) {
	t.Parallel()
	c := rig.StartCluster(t, 1)
	check(t, c.Client(t).Set(t.Context(), "b", "v", 0).Err())
	slot := c.Slot("b")
	c.MoveSlot(slot, c.Nodes[1], nil)
	if got := c.Failover(slot); got != c.Nodes[4] {
		t.Fatalf("%s took over, want %s", got.Addr, c.Nodes[4].Addr)
	}
	c.Nodes[4].AwaitStreaming(c.Replica(c.Nodes[4]))
	c.Nodes[4].Kill()
	if got := c.Primary(slot).Do("GET", "b").Val(); got != "v" {
		t.Fatalf("the key holds %v", got)
	}
}
