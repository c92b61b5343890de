package redisstore_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/pawl-go/pawl/core"
	"github.com/pawl-go/pawl/internal/rig"
)

// holdMany holds 200 locks for three leases, and calls during meanwhile.
func holdMany(t *testing.T, l *core.Locker, during func()) {
	t.Helper()
	const lease = 3 * time.Second
	var holds []hold
	for i := range 200 {
		holds = append(holds, mustLock(t, l, fmt.Sprintf("{many}/%d", i), core.TTL(lease)))
	}
	end := time.After(3 * lease)
	during()
	<-end
	for _, h := range holds {
		h.mustUnlock(t)
	}
}

func TestLocksSpreadOverAClusterAndSurviveAMigration(t *testing.T) {
	t.Parallel()
	cluster := rig.StartCluster(t, 0)
	a := newLocker(t, cluster.Client(t))
	holdMany(t, a, func() {
		var keys []string
		for _, node := range cluster.Nodes {
			if keys, _ = node.Do("keys", "*:lock:*").StringSlice(); len(keys) < 40 {
				t.Errorf("%s has only %d of 200 locks", node.Addr, len(keys))
			}
		}
		_, name, _ := strings.Cut(keys[0], ":lock:")
		tried := make(chan error)
		cluster.MoveSlot(cluster.Slot(keys[0]), cluster.Nodes[0], func() {
			go func() {
				_, err := lock(t, a, name, core.Wait(0))
				tried <- err
			}()
			time.Sleep(100 * time.Millisecond) // lets the call meet the split slot
		})
		mustMention(t, <-tried, core.ErrBusy)
	})
}

// A cluster of one, behind a plain client, is such an endpoint.
func TestWorksThroughAnEndpointThatEnforcesSlots(t *testing.T) {
	t.Parallel()
	_, busPort, _ := strings.Cut(rig.FreeAddr(t), ":")
	server := rig.StartRedis(t, rig.RedisArgs("--cluster-enabled", "yes", "--cluster-port", busPort))
	server.Do("cluster", "addslotsrange", 0, 16383)
	client := server.Client(t)
	rig.Await(t, "the slots", func() error { return client.Exists(t.Context(), "k").Err() })
	a, b := newLocker(t, client), newLocker(t, client)
	holdMany(t, a, func() { handOver(t, a, b, "k") })
}

func TestClientsTakeTurnsThroughAClusterFailover(t *testing.T) {
	t.Parallel()
	cluster := rig.StartCluster(t, 1)
	lockers := []*core.Locker{newLocker(t, cluster.Client(t)), newLocker(t, cluster.Client(t))}
	first := lockEventually(t, lockers[0], "k")
	var slot int
	for _, node := range cluster.Nodes {
		if keys, _ := node.Do("keys", "*:lock:k").StringSlice(); len(keys) > 0 {
			slot = cluster.Slot(keys[0])
		}
	}
	first.mustUnlock(t)

	var (
		wg   sync.WaitGroup
		mu   sync.Mutex
		last hold
		won  = []chan struct{}{make(chan struct{}), make(chan struct{})}
	)
	ctx, stop := context.WithCancel(t.Context())
	defer wg.Wait()
	defer stop()
	for i, l := range lockers {
		wg.Go(func() {
			for ctx.Err() == nil {
				_ = l.Do(ctx, core.Key("k"), func(held context.Context) error {
					token, _ := core.Token(held, "k")
					mu.Lock()
					if token <= last.token || last.ctx != nil && last.ctx.Err() == nil {
						t.Errorf("hold %d overlaps or precedes hold %d", token, last.token)
					}
					last = hold{ctx: held, token: token}
					mu.Unlock()
					select {
					case won[i] <- struct{}{}:
					case <-time.After(5 * time.Millisecond):
					}
					return nil
				}, core.TTL(2*time.Second))
			}
		})
	}
	bothWin := func() {
		for range 3 {
			<-won[0]
			<-won[1]
		}
	}

	bothWin()
	cluster.Primary(slot).Kill()
	promoted := cluster.Primary(slot)
	bothWin()
	stop()
	for _, l := range lockers {
		if err := l.Shutdown(t.Context()); err != nil && !errors.Is(err, context.Canceled) {
			t.Fatal(err)
		}
	}
	awaitNoLocks(t, promoted)
}
