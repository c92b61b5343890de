package zkstore

import (
	"context"
	"io"
	"log"
	"slices"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"
	"go.uber.org/goleak"

	"github.com/pawl-go/pawl/core"
	"github.com/pawl-go/pawl/core/internal/queue"
	"github.com/pawl-go/pawl/core/internal/queue/queuetest"
	"github.com/pawl-go/pawl/core/storetest"
	"github.com/pawl-go/pawl/internal/rig"
)

var server = rig.Shared(func(tb rig.TB) string { return rig.StartZooKeeper(tb, 1).Members[0].Addr })

var must = queuetest.Must

func TestMain(m *testing.M) { goleak.VerifyTestMain(rig.Main(m)) }

func TestSuite(t *testing.T) {
	t.Parallel()
	prefix, admin := queuetest.NewPrefix(), dial(t, server(t))
	storetest.Run(t, storetest.Harness{
		Open: func(tb testing.TB, _ time.Duration) storetest.Client {
			proxy := rig.StartProxy(tb, server(tb))
			return storetest.Client{
				Store: open(tb, proxy.Addr, prefix),
				Cut:   proxy.Stall, Heal: proxy.Resume,
				DropReply: func() { proxy.DropReply(rig.Cut, prefix+"/v1/") },
			}
		},
		Footprint: func(tb testing.TB, key string) int {
			exists, stat, err := admin.Exists(prefix + "/v1/keys/" + queue.Encode(key))
			if must(tb, err); !exists {
				return 0
			}
			return 1 + int(stat.NumChildren)
		},
	})
}

func TestSessions(t *testing.T) {
	t.Parallel()
	admin := dial(t, server(t))
	queuetest.Run(t, queuetest.Harness{
		Server:   server,
		Ensemble: func(tb rig.TB) *rig.Ensemble { return rig.StartZooKeeper(tb, 3, rig.EnsembleSettings("initLimit=30")) },
		Open: func(tb testing.TB, prefix string, addrs ...string) core.Store {
			return openAll(tb, addrs, Prefix(prefix))
		},
		Remove:  func(tb testing.TB, path string) { must(tb, admin.Delete(path, anyVersion)) },
		Entries: func(tb testing.TB, dir string) []string { return children(tb, admin, dir) },
	})
}

// children returns the paths in dir, in order of their sequence numbers.
func children(tb testing.TB, client *zk.Conn, dir string) []string {
	tb.Helper()
	paths, _, err := client.Children(dir)
	must(tb, except(err, zk.ErrNoNode))
	slices.SortFunc(paths, func(a, b string) int { return sequenceOf(a) - sequenceOf(b) })
	for i, name := range paths {
		paths[i] = dir + "/" + name
	}
	return paths
}

// dial returns a plain client, to see and harm what a store keeps.
func dial(tb testing.TB, addr string) *zk.Conn {
	tb.Helper()
	client, _, err := zk.Connect([]string{addr}, time.Minute, zk.WithLogger(log.New(io.Discard, "", 0)))
	must(tb, err)
	tb.Cleanup(client.Close)
	return client
}

func open(tb testing.TB, addr, prefix string) *Store {
	tb.Helper()
	return openAll(tb, []string{addr}, Prefix(prefix))
}

func openAll(tb testing.TB, addrs []string, opts ...Option) *Store {
	tb.Helper()
	store, err := New(context.Background(), addrs, opts...)
	must(tb, err)
	tb.Cleanup(func() { _ = store.Close() })
	return store
}
