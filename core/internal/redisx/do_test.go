package redisx

import (
	"bytes"
	"context"
	"errors"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/pawl-go/pawl/core"
	"github.com/pawl-go/pawl/internal/rig"
)

func TestAnAbandonedAcquireLeavesWhatItsRepeatWasGranted(t *testing.T) {
	t.Parallel()
	s, n := openStore(t, nil)
	e := newEntry(t)
	abandoned := s.entryOp(opAcquire, e)
	abandoned.over.Store(true) // its caller gave up while it was in flight
	repeat := mustAcquire(t, s, e)

	n.send([]*op{abandoned})
	awaitIdle(t, n.others)
	if status, err := s.Renew(t.Context(), e); err != nil || status.Grant != repeat.Grant {
		t.Fatalf("the entry had grant %d, and now has %d, %v", repeat.Grant, status.Grant, err)
	}
}

func TestAnAbandonedAcquireThatLandsAfterItsReleaseIsUndone(t *testing.T) {
	t.Parallel()
	s, n := openStore(t, nil)
	e := newEntry(t)
	abandoned := s.entryOp(opAcquire, e)
	abandoned.over.Store(true)
	mustRelease(t, s, e)

	n.send([]*op{abandoned})
	awaitFree(t, s, e.Key)
}

// TCP sends a lost packet again after 200 ms or more, by when a lone caller has
// given up on its connection, and may have locked and unlocked through another.
func TestALoneAcquireThatTheNetworkHeldBackIsUndone(t *testing.T) {
	t.Parallel()
	e := newEntry(t)
	var held atomic.Pointer[[]byte]
	s, n := openStore(t, wrapConns(func(conn net.Conn) net.Conn {
		return lossyConn{conn, func(b []byte) bool {
			return bytes.Contains(b, []byte(e.Key)) && held.CompareAndSwap(nil, new(bytes.Clone(b)))
		}}
	}))
	awaitIdle(t, n.others)
	rig.Await(t, "a lone acquire", func() error {
		n.near.Store(true)
		if o := s.entryOp(opAcquire, e); !n.sendAlone(o) || o.err == nil || held.Load() == nil {
			return errors.New("it was not written")
		}
		return nil
	})
	mustAcquire(t, s, e)
	mustRelease(t, s, e)

	late, err := new(net.Dialer).DialContext(t.Context(), "tcp", sharedServer(t).Addr)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = late.Close() }()
	if _, err := late.Write(*held.Load()); err != nil {
		t.Fatal(err)
	}
	reply := make([]byte, 1)
	if _, err := late.Read(reply); err != nil || reply[0] != '*' {
		t.Fatalf("the late acquire gave %q, %v", reply, err)
	}
	awaitFree(t, s, e.Key)
}

func TestAGrantInABatchThatNobodyAwaitsIsPushed(t *testing.T) {
	t.Parallel()
	s, n := openStore(t, nil)
	awaitSubscription(t, s)
	old := newEntry(t)
	mustAcquire(t, s, old)
	var told atomic.Int64
	next, notify := old, func(n core.Notice) { told.Add(n.Grant) }
	next.ID, next.Limit = 2, core.Unlimited // so the queue is a hash
	if status, err := s.Acquire(t.Context(), next, notify); err != nil || status.Grant != 0 {
		t.Fatalf("Acquire = %+v, %v", status, err)
	}

	n.send([]*op{s.releaseOp(old), s.acquireOp(next, notify)}) // an earlier try, which lands late
	rig.Await(t, "news of the grant", func() error {
		if told.Load() == 0 {
			return errors.New("none came")
		}
		return nil
	})
}

func TestAnOpThatNobodyAwaitsGetsPastAStuckBatch(t *testing.T) {
	t.Parallel()
	s, n := openStore(t, nil)
	e := newEntry(t)
	mustAcquire(t, s, e)
	awaitIdle(t, n.others)
	other, _ := openStore(t, nil) // a call through s would move the lane on

	n.near.Store(true) // so one batch goes at a time
	if !n.others.alone(func() {
		n.submit(s.entryOp(opRelease, e))
		awaitFree(t, other, e.Key)
	}) {
		t.Fatal("the lane is not idle")
	}
}

// A timeout of -2 is how go-redis is told that a connection, such as a tunnel's,
// cannot have deadlines.
func TestAClientWithoutDeadlinesIsGivenNone(t *testing.T) {
	t.Parallel()
	var deadlines atomic.Int64
	s, n := openStore(t, func(opts *redis.Options) {
		opts.ReadTimeout, opts.WriteTimeout = -2, -2
		wrapConns(func(conn net.Conn) net.Conn { return tunnelConn{conn, &deadlines} })(opts)
	})
	for range 5 {
		awaitIdle(t, n.others)
		n.near.Store(true)
		if _, err := s.Inspect(t.Context(), t.Name()); err != nil {
			t.Fatal(err)
		}
	}
	if n := deadlines.Load(); n > 0 {
		t.Fatalf("%d deadlines were set", n)
	}
}

func TestABusyServerDoesNotPassForADistantOne(t *testing.T) {
	n := node{store: new(Store)}
	n.measure(100*time.Microsecond, 1)
	for batch := range 3000 {
		if n.measure(2*time.Millisecond, 1); batch < 1000 && n.distant() {
			t.Fatalf("it is distant after %d slow batches", batch)
		}
	}
	if !n.distant() {
		t.Fatal("a server that is never quick again is not distant")
	}
}

func TestQuickReleasesDoNotHideADistantReplica(t *testing.T) {
	n := node{store: new(Store)}
	n.store.replicated.Store(true)
	n.measure(100*time.Microsecond, 1)
	if n.measure(20*time.Millisecond, 1); !n.distant() {
		t.Fatal("batches would go one at a time")
	}
}

func wrapConns(wrap func(net.Conn) net.Conn) func(*redis.Options) {
	return func(opts *redis.Options) {
		opts.Dialer = func(ctx context.Context, network, addr string) (net.Conn, error) {
			conn, err := new(net.Dialer).DialContext(ctx, network, addr)
			if err != nil {
				return nil, err
			}
			return wrap(conn), nil
		}
	}
}

type lossyConn struct {
	net.Conn
	loses func([]byte) bool
}

func (c lossyConn) Write(b []byte) (int, error) {
	if c.loses(b) {
		return len(b), nil
	}
	return c.Conn.Write(b)
}

type tunnelConn struct {
	net.Conn
	deadlines *atomic.Int64
}

func (c tunnelConn) SetWriteDeadline(time.Time) error {
	c.deadlines.Add(1)
	return errors.ErrUnsupported
}
