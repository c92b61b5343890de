package main

import (
	"context"
	"io"
	"log"

	"github.com/go-zookeeper/zk"
	"github.com/redis/go-redis/v9"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/concurrency"
	"go.uber.org/zap"

	"github.com/pawl-go/pawl/core"
	"github.com/pawl-go/pawl/core/etcdstore"
	"github.com/pawl-go/pawl/core/memstore"
	"github.com/pawl-go/pawl/core/redisstore"
	"github.com/pawl-go/pawl/core/redlock"
	"github.com/pawl-go/pawl/core/zkstore"
	"github.com/pawl-go/pawl/internal/rig"
)

// storeLoads put one hot key, and then distinct keys, on each other store.
func storeLoads() (loads []load) {
	for _, store := range []struct {
		name      string
		peers     bool
		libraries func(sc *scope, s *servers, contended bool) []library
	}{
		{"Redlock", true, onRedlock},
		{"etcd", true, onEtcd},
		{"ZooKeeper", true, onZooKeeper},
		{"Topologies", false, onTopologies},
	} {
		add := func(name string, c crowd) {
			loads = append(loads, load{store.name + ": " + name, store.peers, func(sc *scope, s *servers) []contender {
				return c.contenders(store.libraries(sc, s, c.keys > 0)...)
			}})
		}
		add("one key, 4x16", hotKey)
		add("distinct keys, 64 goroutines", distinctKeys)
	}
	return loads
}

// onStore is Pawl on its defaults, with a store of its own for each client.
func onStore[S interface {
	core.Store
	io.Closer
}](sc *scope, name string, open func(context.Context) (S, error)) library {
	return library{name, func() client { return pawlClient(core.New(own(sc, must(open(context.Background())))), exclusive) }}
}

func onRedlock(sc *scope, s *servers, contended bool) []library {
	var addrs []string
	for _, server := range s.trio() {
		addrs = append(addrs, server.Addr)
	}
	ours := onStore(sc, ourName, func(ctx context.Context) (*redlock.Store, error) {
		var clients []redis.UniversalClient
		for _, server := range s.trio() {
			clients = append(clients, server.Client(sc))
		}
		return redlock.New(ctx, clients)
	})
	return append([]library{ours}, redsyncs(sc, contended, addrs...)...)
}

func onEtcd(sc *scope, _ *servers, _ bool) []library {
	addrs := rig.StartEtcd(sc, 1).Addrs()
	dial := func() *clientv3.Client {
		return own(sc, must(clientv3.New(clientv3.Config{Endpoints: addrs, Logger: zap.NewNop()})))
	}
	return []library{
		onStore(sc, ourName, func(ctx context.Context) (*etcdstore.Store, error) { return etcdstore.New(ctx, dial()) }),
		{"concurrency.Mutex", func() client { return etcdMutexClient(sc, dial()) }},
	}
}

// etcdMutexClient gives each caller a session, which it keeps for the next:
// mutexes on one session do not exclude each other.
func etcdMutexClient(sc *scope, etcd *clientv3.Client) client {
	spare := make(chan *concurrency.Session, peerPool)
	return func(ctx context.Context, key string, work func()) error {
		var session *concurrency.Session
		select {
		case session = <-spare:
		default:
			session = own(sc, must(concurrency.NewSession(etcd)))
		}
		defer func() { spare <- session }()
		mutex := concurrency.NewMutex(session, "/peer/"+key)
		if err := mutex.Lock(ctx); err != nil {
			return err
		}
		work()
		return mutex.Unlock(context.Background())
	}
}

func onZooKeeper(sc *scope, _ *servers, _ bool) []library {
	addrs := rig.StartZooKeeper(sc, 1).Addrs()
	return []library{
		onStore(sc, ourName, func(ctx context.Context) (*zkstore.Store, error) { return zkstore.New(ctx, addrs) }),
		{"zk.Lock", func() client {
			conn, _, err := zk.Connect(addrs, core.DefaultTTL, zk.WithLogger(log.New(io.Discard, "", 0)))
			check(err)
			sc.Cleanup(conn.Close)
			return func(_ context.Context, key string, work func()) error {
				lock := zk.NewLock(conn, "/peer/"+key, zk.WorldACL(zk.PermAll))
				if err := lock.Lock(); err != nil {
					return err
				}
				work()
				return lock.Unlock()
			}
		}},
	}
}

func onTopologies(sc *scope, s *servers, _ bool) []library {
	onRedis := func(name string, dial func() redis.UniversalClient) library {
		return onStore(sc, name, func(ctx context.Context) (*redisstore.Store, error) { return redisstore.New(ctx, dial()) })
	}
	primary, cluster := rig.StartRedis(sc), rig.StartCluster(sc, 0)
	primary.StartReplica(sc)
	memory := memstore.New()
	return []library{
		onRedis("one Redis", func() redis.UniversalClient { return s.redis().Client(sc) }),
		onRedis("with a replica that acknowledges", func() redis.UniversalClient { return primary.Client(sc) }),
		onRedis("Cluster of three", func() redis.UniversalClient { return cluster.Client(sc) }),
		onStore(sc, "memstore", func(context.Context) (*memstore.Store, error) { return memory, nil }),
	}
}
