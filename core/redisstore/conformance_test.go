package redisstore_test

import (
	"context"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/pawl-go/pawl/core/storetest"
	"github.com/pawl-go/pawl/internal/rig"
)

func TestConformsOnOneServer(t *testing.T) {
	t.Parallel()
	storetest.Run(t, harness(t, sharedServer(t), 3))
}

func TestConformsWithAReplicaOnRESP2(t *testing.T) {
	t.Parallel()
	primary := rig.StartRedis(t, rig.RedisPassword("sesame"))
	primary.StartReplica(t)
	storetest.Run(t, harness(t, primary, 2))
}

func TestConformsOnACluster(t *testing.T) {
	t.Parallel()
	cluster := rig.StartCluster(t, 0)
	newStore(t, cluster.Client(t))
	storetest.Run(t, storetest.Harness{
		Open: func(tb testing.TB, _ time.Duration) storetest.Client {
			proxies := make(map[string]*rig.Proxy)
			for _, addr := range cluster.Addrs() {
				proxies[addr] = rig.StartProxy(tb, addr)
			}
			opts := cluster.Options()
			opts.Dialer = func(ctx context.Context, network, addr string) (net.Conn, error) {
				return new(net.Dialer).DialContext(ctx, network, proxies[addr].Addr)
			}
			client := redis.NewClusterClient(opts)
			tb.Cleanup(func() { _ = client.Close() })
			onAll := func(fault func(*rig.Proxy)) func() {
				return func() {
					for _, proxy := range proxies {
						fault(proxy)
					}
				}
			}
			return storetest.Client{Store: newStore(tb, client), Cut: onAll((*rig.Proxy).Stall), Heal: onAll((*rig.Proxy).Resume)}
		},
	})
}

func harness(tb testing.TB, server *rig.Redis, protocol int) storetest.Harness {
	tb.Helper()
	newStore(tb, server.Client(tb)) // takes the wait for a new server off the cases
	return storetest.Harness{
		Open: func(tb testing.TB, _ time.Duration) storetest.Client {
			proxy := rig.StartProxy(tb, server.Addr)
			opts := server.Options()
			opts.Addr, opts.Protocol = proxy.Addr, protocol
			return storetest.Client{
				Store:     newStore(tb, newClient(tb, opts)),
				Cut:       proxy.Stall,
				Heal:      proxy.Resume,
				DropReply: func() { proxy.DropReply(rig.Cut, "evalsha") },
			}
		},
		Footprint: func(_ testing.TB, key string) int {
			keys, _ := server.Do("keys", "*:lock:*").StringSlice()
			return len(slices.DeleteFunc(keys, func(k string) bool { return !strings.HasSuffix(k, ":lock:"+key) }))
		},
	}
}

func BenchmarkQueue(b *testing.B) {
	h := harness(b, sharedServer(b), 3)
	h.LongLease = time.Hour
	storetest.BenchmarkQueue(b, h)
}
