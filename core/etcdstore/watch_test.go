package etcdstore_test

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"

	"github.com/pawl-go/pawl/core"
	"github.com/pawl-go/pawl/core/internal/queue/queuetest"
	"github.com/pawl-go/pawl/internal/rig"
)

// A relay passes a key from one client to another, whose watches it can spoil.
// Nothing renews the entries, so no poll makes up for a missed event.
type relay struct {
	clientv3.Watcher
	t                *testing.T
	holders, waiters core.Store

	afterJoin, afterRead chan func() // run before the waiter's store sees that reply
	watches              atomic.Int32
	failWatch            atomic.Pointer[context.CancelFunc] // the newest
	deaf                 atomic.Bool
}

func newRelay(t *testing.T) *relay {
	r := &relay{t: t, afterJoin: make(chan func(), 1), afterRead: make(chan func(), 1)}
	client := dialWith(t, clientv3.Config{Endpoints: []string{server(t)}, DialOptions: []grpc.DialOption{grpc.WithChainUnaryInterceptor(r.intercept)}})
	r.Watcher, client.Watcher = client.Watcher, r
	prefix := queuetest.NewPrefix()
	r.holders, r.waiters = open(t, dial(t, server(t)), prefix), open(t, client, prefix)
	return r
}

func (r *relay) intercept(ctx context.Context, method string, request, reply any, cc *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption) error {
	err := invoke(ctx, method, request, reply, cc, opts...)
	var moment chan func()
	if txn, ok := request.(*pb.TxnRequest); ok && txn.Success[0].GetRequestTxn() != nil {
		moment = r.afterJoin
	} else if read, ok := request.(*pb.RangeRequest); ok && strings.Contains(string(read.Key), "/keys/") {
		moment = r.afterRead
	}
	select {
	case act := <-moment:
		act()
	default:
	}
	return err
}

func (r *relay) Watch(ctx context.Context, key string, opts ...clientv3.OpOption) clientv3.WatchChan {
	r.watches.Add(1)
	ctx, cancel := context.WithCancel(ctx)
	r.failWatch.Store(&cancel)
	if r.deaf.Load() {
		opts = append(opts, clientv3.WithFilterPut(), clientv3.WithFilterDelete())
	}
	return r.Watcher.Watch(ctx, key, opts...)
}

// handOver has a holder leave at the given moment, and awaits its waiter's grant.
func (r *relay) handOver(moment chan<- func(), first func()) {
	r.t.Helper()
	holder := queuetest.Join(r.t, r.holders, "key", 1, queuetest.Long)
	moment <- func() {
		first()
		if err := r.holders.Release(r.t.Context(), holder.Entry); err != nil {
			r.t.Error(err)
		}
	}
	waiter := queuetest.Join(r.t, r.waiters, "key", 1, queuetest.Long)
	waiter.AwaitGrant()
	waiter.Release()
}

func TestWaiterIsWokenWheneverItsBlockerGoes(t *testing.T) {
	t.Parallel()
	for name, handOver := range map[string]func(*relay){
		"BeforeItWatches":    func(r *relay) { r.handOver(r.afterJoin, func() {}) },
		"AfterItsLastRead":   func(r *relay) { r.handOver(r.afterRead, func() {}) },
		"AfterItsWatchFails": func(r *relay) { r.handOver(r.afterRead, func() { (*r.failWatch.Load())() }) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRelay(t)
			for range 5 { // on a new watch, and then on one that was kept
				handOver(r)
				r.handOver(r.afterRead, func() {})
			}
		})
	}
}

func TestHandOversOnABusyKeySetNoNewWatch(t *testing.T) {
	t.Parallel()
	r := newRelay(t)
	rig.Await(t, "a hand-over on a kept watch", func() error { // a slow one may outlast it
		r.handOver(r.afterRead, func() {})
		if r.watches.Swap(0) > 0 {
			return errors.New("it set a watch")
		}
		return nil
	})
}

func TestDeafWatchIsReplacedThoughItIsInDemand(t *testing.T) {
	t.Parallel()
	r := newRelay(t)
	r.deaf.Store(true)
	queuetest.Join(t, r.holders, "key", 1, queuetest.Long)
	rig.Await(t, "a second watch", func() error {
		watching := make(chan struct{})
		r.afterRead <- func() { close(watching) }
		waiter := queuetest.Join(t, r.waiters, "key", 1, queuetest.Long)
		<-watching
		waiter.Release()
		if r.watches.Load() < 2 {
			return errors.New("the first is still in use")
		}
		return nil
	})
}
