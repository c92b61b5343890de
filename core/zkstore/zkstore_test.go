package zkstore

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/pawl-go/pawl/core"
	"github.com/pawl-go/pawl/core/internal/queue/queuetest"
	"github.com/pawl-go/pawl/internal/rig"
)

func stat(t *testing.T, client *zk.Conn, path string) *zk.Stat {
	t.Helper()
	_, stat, err := client.Get(path)
	must(t, err)
	return stat
}

func TestUsedKeysLeaveNoNodesAndTheirGrantsStillRise(t *testing.T) {
	t.Parallel()
	prefix, admin := queuetest.NewPrefix(), dial(t, server(t))
	store := open(t, server(t), prefix)
	var first int64
	for i := range 1000 {
		e := queuetest.Join(t, store, strconv.Itoa(i), 1, queuetest.Long)
		if i == 0 {
			first = e.Status.Grant
		}
		if i%10 == 0 { // the last to leave is not the one that made the directory
			waiter := queuetest.Join(t, store, e.Key, 1, queuetest.Long)
			e.Release()
			e = waiter
		}
		e.Release()
	}
	if left := children(t, admin, prefix+"/v1/keys"); len(left) > 0 {
		t.Errorf("%d directories are left", len(left))
	}
	again := queuetest.Join(t, store, "0", 1, queuetest.Long).Status.Grant
	if created := stat(t, admin, children(t, admin, prefix+"/v1/keys/0")[0]).Czxid; again <= first || again != created {
		t.Errorf("grant %d came after %d, for a node created at %d", again, first, created)
	}
}

func TestDirectoryOfADeadClientIsSwept(t *testing.T) {
	t.Parallel()
	prefix, admin := queuetest.NewPrefix(), dial(t, server(t))
	store := open(t, server(t), prefix)
	queuetest.Join(t, store, "live", 1, queuetest.Long)
	queuetest.Join(t, store, "dead", 1, queuetest.Long)
	must(t, admin.Delete(children(t, admin, prefix+"/v1/keys/dead")[0], anyVersion))

	open(t, server(t), prefix)
	queuetest.AwaitCount(t, "the sweep", 1, func() int { return len(children(t, admin, prefix+"/v1/keys")) })
	if len(children(t, admin, prefix+"/v1/keys/live")) != 1 {
		t.Error("the sweep took a live entry")
	}
}

func TestTryTakesAKeyWhoseDirectoryWasLeftEmpty(t *testing.T) {
	t.Parallel()
	prefix, admin := queuetest.NewPrefix(), dial(t, server(t))
	store := open(t, server(t), prefix)
	_, err := admin.Create(prefix+"/v1/keys/key", nil, zk.FlagPersistent, zk.WorldACL(zk.PermAll))
	must(t, err)
	e := queuetest.NewEntry(t, store, "key", 1, queuetest.Long)
	e.Try = true
	if must(t, e.Acquire(t.Context())); e.Status.Grant == 0 {
		t.Error("a free key was busy")
	}
}

func TestOnlyExpiredMarksAreSwept(t *testing.T) {
	t.Parallel()
	prefix, admin := queuetest.NewPrefix(), dial(t, server(t))
	store := open(t, server(t), prefix)
	open(t, server(t), prefix) // sweeps too
	var id uint64
	raise := func(name string, value int64, ttl time.Duration) {
		id++
		_, err := store.Raise(t.Context(), core.Mark{Name: name, Value: value, TTL: ttl, ID: id})
		must(t, err)
	}
	for name, ttls := range map[string][2]time.Duration{
		"extended": {time.Second, time.Hour}, "made_permanent": {time.Second, 0},
		"made_brief": {0, time.Millisecond}, "a little extended": {time.Second, 4 * time.Second},
	} {
		raise(name, 1, ttls[0])
		raise(name, 2, ttls[1])
	}
	for i := range 2*sweepBatch + 1 {
		raise(strconv.Itoa(i), 1, time.Millisecond)
	}
	marks := prefix + "/v1/marks"
	queuetest.AwaitCount(t, "the marks that last", 2, func() int { return len(children(t, admin, marks)) })
	queuetest.AwaitCount(t, "one reminder", 1, func() int { return len(children(t, admin, prefix+"/v1/due")) })
	if left := slices.Sorted(slices.Values(children(t, admin, marks))); !slices.Equal(left, []string{marks + "/extended", marks + "/made_permanent"}) {
		t.Errorf("the marks left are %v", left)
	}
}

func TestRaiseNoticesAMarkThatWasSweptAndRaisedAgain(t *testing.T) {
	t.Parallel()
	prefix, admin := queuetest.NewPrefix(), dial(t, server(t))
	store := open(t, server(t), prefix)
	_, err := store.Raise(t.Context(), core.Mark{Name: "mark", Value: 1, TTL: 300 * time.Millisecond, ID: 1})
	must(t, err)
	_, swap, err := store.backend.Mark(t.Context(), "mark")
	must(t, err)

	queuetest.AwaitCount(t, "the sweep", 0, func() int { return len(children(t, admin, prefix+"/v1/marks")) })
	_, err = store.Raise(t.Context(), core.Mark{Name: "mark", Value: 9, ID: 2})
	must(t, err)
	if done, err := swap(t.Context(), []byte(`{"value":"2"}`), 0); done || err != nil {
		t.Errorf("a raise from before the sweep replaced a greater value: %v, %v", done, err)
	}
}

func TestWaitersShareOneWatchOnWhatTheyWaitFor(t *testing.T) {
	t.Parallel()
	prefix, admin := queuetest.NewPrefix(), dial(t, server(t))
	writers, readers := open(t, server(t), prefix), open(t, server(t), prefix)
	for range 3 {
		queuetest.Join(t, writers, "key", 1, queuetest.Long)
	}
	for range 10 {
		queuetest.Join(t, readers, "key", core.Unlimited, queuetest.Long)
	}
	nodes := children(t, admin, prefix+"/v1/keys/key")
	session := fmt.Sprintf("0x%x\n", uint64(stat(t, admin, nodes[3]).EphemeralOwner))
	rig.Await(t, "a watch on the last writer alone", func() error {
		conn, err := net.Dial("tcp", server(t))
		must(t, err)
		defer conn.Close()
		_, err = io.WriteString(conn, "wchc")
		must(t, err)
		report, _ := io.ReadAll(conn)
		_, watches, _ := strings.Cut(string(report), session)
		watches, _, _ = strings.Cut(watches, "0x")
		if !slices.Equal(strings.Fields(watches), nodes[2:3]) {
			return fmt.Errorf("the readers watch %q", watches)
		}
		return nil
	})
}

func TestLeaseLeavesOutWhatAFollowerMayNotHaveReported(t *testing.T) {
	t.Parallel()
	const ttl = 4 * time.Second
	store := open(t, server(t), queuetest.NewPrefix())
	e := queuetest.Join(t, store, "key", 1, ttl)
	for opened, tick := time.Now(), time.Tick(ttl/16); time.Since(opened) < ttl/2; <-tick {
		age := time.Since(opened) // of the handshake, which does reach the leader
		status, err := store.Renew(t.Context(), e.Entry)
		// A beat that comes during the call may be that much later.
		if limit := ttl - min(age, ttl/4) + time.Since(opened) - age; err == nil && status.Lease > limit {
			t.Fatalf("the lease is %v, want at most %v", status.Lease, limit)
		}
	}
}

func TestNoSessionOutgrowsOneTransaction(t *testing.T) {
	t.Parallel()
	prefix, admin := queuetest.NewPrefix(), dial(t, server(t))
	store := open(t, server(t), prefix)
	for i := range 700 {
		queuetest.Join(t, store, strconv.Itoa(i)+strings.Repeat("/", core.MaxKeyLen-3), 1, queuetest.Long)
	}
	pathBytes := map[int64]int{}
	for _, dir := range children(t, admin, prefix+"/v1/keys") {
		node := children(t, admin, dir)[0]
		pathBytes[stat(t, admin, node).EphemeralOwner] += len(node)
	}
	for _, n := range pathBytes {
		if n > maxSessionPaths+1024 || len(pathBytes) != 2 {
			t.Errorf("the bytes in each session's paths are %v", pathBytes)
		}
	}
}

func TestStoreOutlivesTheLossOfItsNodes(t *testing.T) {
	t.Parallel()
	prefix, admin := queuetest.NewPrefix(), dial(t, server(t))
	store := open(t, server(t), prefix)
	queuetest.Join(t, store, "key", 1, queuetest.Long).Release()
	for _, node := range append(children(t, admin, prefix+"/v1"), prefix+"/v1", prefix) {
		must(t, admin.Delete(node, anyVersion))
	}
	queuetest.UseEveryCall(t, store)
}

func TestSecureServerWithBoundedTimeouts(t *testing.T) {
	t.Parallel()
	const least, most = 20 * time.Second, 40 * time.Second
	servers := rig.StartZooKeeper(t, 1, rig.EnsembleTLS(), rig.EnsembleSettings("minSessionTimeout=20000", "maxSessionTimeout=40000"))
	secure := TLS(servers.Cert.ClientConfig())
	store := openAll(t, servers.Addrs(), secure, Digest("app", "s3cret"))

	t.Run("UserLocksOverTLS", func(t *testing.T) { queuetest.UseEveryCall(t, store) })
	t.Run("OthersAreRefused", func(t *testing.T) {
		for _, login := range []Option{Digest("", ""), Digest("app", "guessed")} {
			_, err := New(t.Context(), servers.Addrs(), secure, login)
			if !errors.Is(err, zk.ErrNoAuth) || strings.Contains(err.Error(), "guessed") {
				t.Errorf("got %v, want a refusal without the password", err)
			}
		}
		_, err := New(t.Context(), servers.Addrs(), TLS(nil)) // must not mean plain text
		if err == nil || !strings.Contains(err.Error(), "certificate") {
			t.Errorf("with an unknown authority: got %v", err)
		}
	})
	t.Run("ACLAdmitsAnotherUser", func(t *testing.T) {
		both := ACL(append(zk.DigestACL(zk.PermAll, "a", "1"), zk.DigestACL(zk.PermAll, "b", "2")...)...)
		openAll(t, servers.Addrs(), secure, Prefix("teams/shared"), both, Digest("a", "1"))
		queuetest.UseEveryCall(t, openAll(t, servers.Addrs(), secure, Prefix("/teams/shared/"), both, Digest("b", "2")))
	})
	t.Run("LeaseIsTheOneThatTheServerGranted", func(t *testing.T) {
		for ttl, granted := range map[time.Duration]time.Duration{time.Second: least, time.Hour: most} {
			e := queuetest.Join(t, store, ttl.String(), 1, ttl)
			if lease := e.Status.Lease; lease > granted || lease < granted/3 {
				t.Errorf("TTL %v has a lease of %v in a session of %v", ttl, lease, granted)
			}
		}
	})
}

func TestCredentialsAndWatchesSurviveANewSocket(t *testing.T) {
	t.Parallel()
	proxy := rig.StartProxy(t, server(t))
	opts := []Option{Prefix(queuetest.NewPrefix()), Digest("app", "s3cret")}
	holder := queuetest.Join(t, openAll(t, []string{server(t)}, opts...), "key", 1, queuetest.Long)
	store := openAll(t, []string{proxy.Addr}, opts...)
	waiter := queuetest.Join(t, store, "key", 1, queuetest.Long)
	for range 10 {
		proxy.CutAll()
		_, err := store.Renew(t.Context(), waiter.Entry)
		must(t, err)
	}
	holder.Release()
	waiter.AwaitGrant()
}

func TestSilentServerIsLeftForAnother(t *testing.T) {
	t.Parallel()
	silent := rig.StartProxy(t, server(t))
	silent.Stall()
	for range 2 { // the client shuffles them
		openAll(t, []string{silent.Addr, server(t)}, Prefix(queuetest.NewPrefix()))
	}
}

func TestNewNamesWhatIsWrong(t *testing.T) {
	t.Parallel()
	for want, c := range map[string]struct {
		servers []string
		opt     Option
		kind    error
	}{
		"at least one server":  {nil, Prefix("/a"), core.ErrInvalid},
		"not a ZooKeeper path": {[]string{server(t)}, Prefix("/a\x00"), core.ErrInvalid},
		"no user":              {[]string{server(t)}, Digest("", "s3cret"), core.ErrInvalid},
		"refused":              {[]string{rig.FreeAddr(t)}, Prefix("/a"), core.ErrUnavailable},
	} {
		if _, err := New(context.Background(), c.servers, c.opt); !errors.Is(err, c.kind) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %v and %q", err, c.kind, want)
		}
	}
}

func TestNodeFromAnExhaustedCounterSortsLast(t *testing.T) {
	for name, want := range map[string]int{
		"1_ID-1_0000000007": 7, "1_ID-1_2147483647": exhausted, "1_ID-1_-2147483648": exhausted, "stray": exhausted,
	} {
		if got := sequenceOf(name); got != want {
			t.Errorf("sequenceOf(%q) = %d, want %d", name, got, want)
		}
	}
}
