package etcdstore_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"

	"github.com/pawl-go/pawl/core"
	"github.com/pawl-go/pawl/core/etcdstore"
	"github.com/pawl-go/pawl/core/internal/queue/queuetest"
	"github.com/pawl-go/pawl/internal/rig"
)

// intercept returns a client whose writes go through hook.
func intercept(t *testing.T, hook func(send func(context.Context) error) error) *clientv3.Client {
	return dialWith(t, clientv3.Config{Endpoints: []string{server(t)}, DialOptions: []grpc.DialOption{
		grpc.WithChainUnaryInterceptor(func(ctx context.Context, method string, request, reply any, cc *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption) error {
			send := func(ctx context.Context) error { return invoke(ctx, method, request, reply, cc, opts...) }
			if txn, ok := request.(*pb.TxnRequest); ok && txn.Success[0].GetRequestRange() == nil {
				return hook(send)
			}
			return send(ctx)
		}),
	}})
}

func TestJoinThatLandsAfterItsReleaseAddsNothing(t *testing.T) {
	t.Parallel()
	var calls atomic.Int32
	var late func(context.Context) error
	client := intercept(t, func(send func(context.Context) error) error {
		if calls.Add(1) == 1 {
			late = send
			return context.DeadlineExceeded
		}
		return send(context.Background())
	})
	prefix := queuetest.NewPrefix()
	store := open(t, client, prefix)
	e := queuetest.NewEntry(t, store, "key", 1, queuetest.Long)
	if e.Acquire(t.Context()) == nil {
		t.Fatal("Acquire succeeded without a reply")
	}
	e.Release()
	must(t, late(t.Context()))
	if n := count(t, client, prefix+"/v1/keys/"); n > 0 {
		t.Fatalf("%d entries are left on a lease that lives on", n)
	}
	for range 100 { // some of them meet the same barrier
		e := queuetest.Join(t, store, "key", 1, queuetest.Long)
		e.AwaitGrant()
		e.Release()
	}
}

func TestDeleteThatLandsLateSparesTheNextEntry(t *testing.T) {
	t.Parallel()
	var releasing atomic.Bool
	var late func(context.Context) error
	client := intercept(t, func(send func(context.Context) error) error {
		if releasing.Swap(false) {
			late = send
			return rpctypes.ErrGRPCTimeout
		}
		return send(context.Background())
	})
	store := open(t, client, queuetest.NewPrefix())
	first := queuetest.Join(t, store, "key", 1, queuetest.Long)
	releasing.Store(true)
	first.Release()
	next := queuetest.Join(t, store, "key", 1, queuetest.Long)
	must(t, late(t.Context()))
	_, err := store.Renew(t.Context(), next.Entry)
	must(t, err)
}

func TestKeyThatIsUsedAgainAddsNothingToEtcdsIndex(t *testing.T) {
	t.Parallel()
	prefix, client := queuetest.NewPrefix(), dial(t, server(t))
	store, paths := open(t, client, prefix), map[string]bool{}
	holder := queuetest.Join(t, store, "key", 1, queuetest.Long)
	for range 20 {
		next := queuetest.Join(t, store, "key", 1, queuetest.Long)
		resp, err := client.Get(t.Context(), prefix+"/v1/keys/", clientv3.WithPrefix())
		must(t, err)
		for _, kv := range resp.Kvs {
			paths[string(kv.Key)] = true
		}
		holder.Release()
		next.AwaitGrant()
		holder = next
	}
	if len(paths) > 10 { // two, unless a delete was slow enough to be sent twice
		t.Errorf("a queue of two has used %d etcd keys", len(paths))
	}
}

func TestEntriesThatJoinTogetherHaveGrantsOfTheirOwn(t *testing.T) {
	t.Parallel()
	store := open(t, dial(t, server(t)), queuetest.NewPrefix())
	queuetest.Join(t, store, "key", core.Unlimited, queuetest.Long)
	entries := make([]*queuetest.Entry, 200)
	var joins errgroup.Group
	for i := range entries {
		entries[i] = queuetest.NewEntry(t, store, strconv.Itoa(i%3), core.Unlimited, queuetest.Long)
		joins.Go(func() error { return entries[i].Acquire(t.Context()) })
	}
	must(t, joins.Wait())
	seen := map[string]bool{}
	for _, e := range entries {
		seen[fmt.Sprint(e.Key, " ", e.Status.Grant)] = true
	}
	if len(seen) != len(entries) {
		t.Errorf("%d entries have %d grants", len(entries), len(seen))
	}
}

func TestFreeKeyCostsOneWriteToLockAndOneToUnlock(t *testing.T) {
	t.Parallel()
	var writes atomic.Int32
	store := open(t, intercept(t, func(send func(context.Context) error) error {
		writes.Add(1)
		return send(context.Background())
	}), queuetest.NewPrefix())
	for _, limit := range []int{1, 3, core.Unlimited} {
		for _, try := range []bool{false, true} {
			rig.Await(t, "a cycle of two writes", func() error { // a slow write is sent twice
				e := queuetest.NewEntry(t, store, "key", limit, queuetest.Long)
				e.Try = try
				must(t, e.Acquire(t.Context()))
				e.Release()
				if n := writes.Swap(0); n != 2 || e.Status.Grant == 0 {
					return fmt.Errorf("limit %d, try %v: %d writes for grant %d", limit, try, n, e.Status.Grant)
				}
				return nil
			})
		}
	}
}

// Every kind of request hangs the first time, as on a member that has gone silent.
func TestNoCallWaitsForASilentMember(t *testing.T) {
	t.Parallel()
	var seen sync.Map
	client := dialWith(t, clientv3.Config{Endpoints: []string{server(t)}, DialOptions: []grpc.DialOption{
		grpc.WithChainUnaryInterceptor(func(ctx context.Context, method string, request, reply any, cc *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption) error {
			kind := method
			if txn, ok := request.(*pb.TxnRequest); ok {
				kind = fmt.Sprintf("%T", txn.Success[0].Request)
			}
			if _, again := seen.LoadOrStore(kind, nil); !again && !strings.HasSuffix(method, "Revoke") {
				<-ctx.Done()
				return ctx.Err()
			}
			return invoke(ctx, method, request, reply, cc, opts...)
		}),
	}})
	prefix := queuetest.NewPrefix()
	store := open(t, client, prefix)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()

	e := queuetest.NewEntry(t, store, "key", 1, queuetest.Long)
	must(t, e.Acquire(ctx))
	_, err := store.Renew(ctx, e.Entry)
	must(t, err)
	must(t, store.Release(ctx, e.Entry))
	if n := count(t, client, prefix+"/v1/keys/"); n > 0 {
		t.Errorf("%d entries are left", n)
	}
	if previous, err := store.Raise(ctx, core.Mark{Name: "mark", Value: 1, ID: 1}); previous != 0 || err != nil {
		t.Errorf("the first raise of a mark gave %d, %v", previous, err)
	}
}

// A watchLog notes the keys that a client watches.
type watchLog struct {
	clientv3.Watcher
	mu   sync.Mutex
	keys []string
}

func (w *watchLog) Watch(ctx context.Context, key string, opts ...clientv3.OpOption) clientv3.WatchChan {
	w.mu.Lock()
	w.keys = append(w.keys, key+string(clientv3.OpGet(key, opts...).RangeBytes()))
	w.mu.Unlock()
	return w.Watcher.Watch(ctx, key, opts...)
}

func (w *watchLog) watched() []string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.keys)
}

func TestWaitersShareOneWatchOnWhatTheyWaitFor(t *testing.T) {
	t.Parallel()
	prefix, client := queuetest.NewPrefix(), dial(t, server(t))
	log := &watchLog{Watcher: client.Watcher}
	client.Watcher = log
	writers, readers := open(t, dial(t, server(t)), prefix), open(t, client, prefix)
	for range 3 {
		queuetest.Join(t, writers, "key", 1, queuetest.Long)
	}
	last, err := client.Get(t.Context(), prefix+"/v1/keys/key/", clientv3.WithLastCreate()...)
	must(t, err)
	for range 10 {
		queuetest.Join(t, readers, "key", core.Unlimited, queuetest.Long)
	}
	queuetest.AwaitCount(t, "one watch", 1, func() int { return len(log.watched()) })
	if got, want := log.watched()[0], string(last.Kvs[0].Key); got != want {
		t.Errorf("the readers watch %q, want the last writer, %q", got, want)
	}
}

// A deafWatcher never answers, like a stream to a member that has gone silent.
type deafWatcher struct{ clientv3.Watcher }

func (deafWatcher) Watch(ctx context.Context, _ string, _ ...clientv3.OpOption) clientv3.WatchChan {
	events := make(chan clientv3.WatchResponse)
	context.AfterFunc(ctx, func() { close(events) })
	return events
}

func TestWaiterWithADeafWatchDoesNotWaitForItsRenewal(t *testing.T) {
	t.Parallel()
	prefix, client := queuetest.NewPrefix(), dial(t, server(t))
	client.Watcher = deafWatcher{client.Watcher}
	store := open(t, client, prefix)
	holder := queuetest.Join(t, open(t, dial(t, server(t)), prefix), "key", 1, queuetest.Long)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	done := make(chan error)
	go func() {
		done <- core.New(store).Do(ctx, core.Key("key"), func(context.Context) error { return nil }, core.TTL(queuetest.Long))
	}()
	queuetest.AwaitCount(t, "the waiter", 2, func() int { return count(t, client, prefix+"/v1/keys/") })
	holder.Release()
	must(t, <-done)
}

// A deposedLeader answers keep-alives from a past term, and they count for nothing.
type deposedLeader struct {
	clientv3.Lease
	deposed atomic.Bool
}

func (l *deposedLeader) KeepAliveOnce(ctx context.Context, id clientv3.LeaseID) (*clientv3.LeaseKeepAliveResponse, error) {
	if !l.deposed.Load() {
		return l.Lease.KeepAliveOnce(ctx, id)
	}
	time.Sleep(10 * time.Millisecond)
	return &clientv3.LeaseKeepAliveResponse{ResponseHeader: &pb.ResponseHeader{RaftTerm: 1}, ID: id, TTL: 2}, nil
}

func TestKeepAliveFromAPastTermExtendsNoLease(t *testing.T) {
	t.Parallel()
	client := dial(t, server(t))
	leader := &deposedLeader{Lease: client.Lease}
	client.Lease = leader
	store := open(t, client, queuetest.NewPrefix())
	const ttl = 2 * time.Second
	e := queuetest.Join(t, store, "key", 1, ttl)
	leader.deposed.Store(true)
	end := time.Now().Add(ttl)
	for tick := time.Tick(50 * time.Millisecond); ; <-tick {
		sent := time.Now()
		status, err := store.Renew(t.Context(), e.Entry)
		if err != nil {
			return
		}
		if over := sent.Add(status.Lease).Sub(end); over > 0 {
			t.Fatalf("the lease is overstated by %v", over)
		}
	}
}

func TestMarksLeaveNoKeysOrLeasesBehind(t *testing.T) {
	t.Parallel()
	prefix, client := queuetest.NewPrefix(), dial(t, server(t))
	store := open(t, client, prefix)
	raise := func(value int64, ttl time.Duration) {
		_, err := store.Raise(t.Context(), core.Mark{Name: "mark", Value: value, TTL: ttl, ID: uint64(value)})
		must(t, err)
	}
	raise(1, core.Forever-1)
	first, err := client.Get(t.Context(), prefix+"/v1/marks/mark")
	must(t, err)
	raise(2, time.Millisecond)
	if _, err := client.KeepAliveOnce(t.Context(), clientv3.LeaseID(first.Kvs[0].Lease)); !errors.Is(err, rpctypes.ErrLeaseNotFound) {
		t.Errorf("the lease of the old value: got %v, want it gone", err)
	}
	queuetest.AwaitCount(t, "the mark to be cleared", 0, func() int { return count(t, client, prefix) })
}

func TestStoredFormatIsVersion1(t *testing.T) {
	t.Parallel()
	prefix, client := queuetest.NewPrefix(), dial(t, server(t))
	_, err := client.Txn(t.Context()).Then(
		clientv3.OpPut(prefix+"/v1/keys/sku%2F42/3_7a-0-0", `{"holder":"web%201","since_ms":1,"lease_ms":2000,"place":5,"queued":4,"broken":true}`),
		clientv3.OpPut(prefix+"/v1/marks/%2Etick", `{"value":"9","previous":"8","call":"ID-2"}`),
	).Commit()
	must(t, err)
	store := open(t, client, prefix)
	info, err := store.Inspect(t.Context(), "sku/42")
	must(t, err)
	if h := info.Holders[0]; h.Holder != "web 1" || h.Limit != 3 || h.Token%core.TurnSize != 5 || h.Lease != 2*time.Second || h.Queued != 4 || !h.Broken {
		t.Errorf("got %+v", h)
	}
	if value, err := store.Raise(t.Context(), core.Mark{Name: ".tick"}); value != 9 {
		t.Errorf("the mark is %d, %v; want 9", value, err)
	}
}

func TestUserWithOnlyThePrefixLocksOverTLS(t *testing.T) {
	t.Parallel()
	servers := rig.StartEtcd(t, 1, rig.EnsembleTLS(), rig.EnsembleSettings("--bcrypt-cost=4"))
	cfg := clientv3.Config{Endpoints: servers.Addrs(), TLS: servers.Cert.ClientConfig()}
	ctx, admin := t.Context(), dialWith(t, cfg)
	done := func(_ any, err error) { must(t, err) }
	for _, name := range []string{"root", "app"} {
		done(admin.UserAdd(ctx, name, "s3cret"))
		done(admin.RoleAdd(ctx, name))
		done(admin.UserGrantRole(ctx, name, name))
	}
	done(admin.RoleGrantPermission(ctx, "app", "/app/", clientv3.GetPrefixRangeEnd("/app/"), clientv3.PermissionType(clientv3.PermReadWrite)))
	done(admin.AuthEnable(ctx))

	cfg.Username, cfg.Password = "app", "s3cret"
	client := dialWith(t, cfg)
	if _, err := etcdstore.New(ctx, client); !errors.Is(err, rpctypes.ErrPermissionDenied) {
		t.Errorf("New outside the user's prefix: got %v", err)
	}
	queuetest.UseEveryCall(t, open(t, client, "/app"))
}

func TestNewFailsWithoutAServer(t *testing.T) {
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	if _, err := etcdstore.New(ctx, dial(t, rig.FreeAddr(t))); !errors.Is(err, core.ErrUnavailable) {
		t.Errorf("got %v, want ErrUnavailable", err)
	}
	if _, err := etcdstore.New(ctx, nil); !errors.Is(err, core.ErrInvalid) {
		t.Errorf("with a nil client: got %v, want ErrInvalid", err)
	}
}
