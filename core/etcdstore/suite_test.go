package etcdstore_test

import (
	"context"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/goleak"
	"go.uber.org/zap"

	"github.com/pawl-go/pawl/core"
	"github.com/pawl-go/pawl/core/etcdstore"
	"github.com/pawl-go/pawl/core/internal/queue"
	"github.com/pawl-go/pawl/core/internal/queue/queuetest"
	"github.com/pawl-go/pawl/core/storetest"
	"github.com/pawl-go/pawl/internal/rig"
)

var server = rig.Shared(func(tb rig.TB) string { return rig.StartEtcd(tb, 1).Members[0].Addr })

var must = queuetest.Must

func TestMain(m *testing.M) { goleak.VerifyTestMain(rig.Main(m)) }

func TestSuite(t *testing.T) {
	t.Parallel()
	prefix, admin := queuetest.NewPrefix(), dial(t, server(t))
	storetest.Run(t, storetest.Harness{
		Open: func(tb testing.TB, _ time.Duration) storetest.Client {
			proxy := rig.StartProxy(tb, server(tb))
			return storetest.Client{
				Store: open(tb, dial(tb, proxy.Addr), prefix),
				Cut:   proxy.Stall, Heal: proxy.Resume,
				DropReply: func() { proxy.DropReply(rig.Cut, prefix+"/v1/") },
			}
		},
		Footprint: func(tb testing.TB, key string) int { return count(tb, admin, prefix+"/v1/keys/"+queue.Encode(key)+"/") },
	})
}

func TestSessions(t *testing.T) {
	t.Parallel()
	admin := dial(t, server(t))
	queuetest.Run(t, queuetest.Harness{
		Server:   server,
		Ensemble: func(tb rig.TB) *rig.Ensemble { return rig.StartEtcd(tb, 3) },
		Open: func(tb testing.TB, prefix string, addrs ...string) core.Store {
			return open(tb, dial(tb, addrs...), prefix)
		},
		Remove: func(tb testing.TB, path string) {
			_, err := admin.Delete(tb.Context(), path)
			must(tb, err)
		},
		Entries: func(tb testing.TB, dir string) (paths []string) {
			resp, err := admin.Get(tb.Context(), dir+"/", clientv3.WithPrefix(), clientv3.WithSort(clientv3.SortByCreateRevision, clientv3.SortAscend))
			must(tb, err)
			for _, kv := range resp.Kvs {
				paths = append(paths, string(kv.Key))
			}
			return paths
		},
	})
}

func dial(tb testing.TB, endpoints ...string) *clientv3.Client {
	tb.Helper()
	return dialWith(tb, clientv3.Config{Endpoints: endpoints})
}

func dialWith(tb testing.TB, cfg clientv3.Config) *clientv3.Client {
	tb.Helper()
	cfg.Logger = zap.NewNop()
	client, err := clientv3.New(cfg)
	must(tb, err)
	tb.Cleanup(func() { _ = client.Close() })
	return client
}

func open(tb testing.TB, client *clientv3.Client, prefix string) *etcdstore.Store {
	tb.Helper()
	store, err := etcdstore.New(context.Background(), client, etcdstore.Prefix(prefix))
	must(tb, err)
	tb.Cleanup(func() { _ = store.Close() })
	return store
}

func count(tb testing.TB, client *clientv3.Client, prefix string) int {
	tb.Helper()
	resp, err := client.Get(context.Background(), prefix, clientv3.WithPrefix(), clientv3.WithCountOnly())
	must(tb, err)
	return int(resp.Count)
}
