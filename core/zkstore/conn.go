package zkstore

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/pawl-go/pawl/core/internal/queue"
)

// electionWait is how long after losing its server a conn lets calls wait for
// another. After that, and once it has tried them all, calls fail with its next
// attempt to connect.
const electionWait = 1500 * time.Millisecond

// maxCalls bounds a conn's calls in flight. The server answers in order, so a
// backlog would hold up the heartbeat, for callers who may have given up.
const maxCalls = 128

// A conn is one ZooKeeper session, over any number of sockets. Left to itself
// the client would replace an expired session, and run queued calls in the new
// one. A conn ends instead.
type conn struct {
	layout
	cfg     *config
	zk      *zk.Conn
	life    context.Context
	end     context.CancelCauseFunc
	expired error         // the cause of an end that was not asked for
	closed  chan struct{} // closed once the client's goroutines are gone
	isSetUp atomic.Bool
	calls   chan struct{} // a place for each in flight

	mu        sync.Mutex
	socket    *socket
	connected bool
	changed   chan struct{} // closed and replaced when connected or failure changes
	failure   error         // of the last attempt to connect
	failures  int           // since it was last connected
	lost      time.Time     // when it was last connected, or else created
	greeted   time.Time     // just before the last handshake that succeeded
	timeout   time.Duration // asked for, and then the least that a server granted
	watches   map[string]*nodeWatch
}

// connect returns at once, and connects in the background.
func (b *backend) connect(timeout time.Duration, expired error) (*conn, error) {
	c := &conn{
		layout: b.layout, cfg: b.cfg, expired: expired, timeout: timeout, lost: time.Now(),
		calls:  make(chan struct{}, maxCalls),
		closed: make(chan struct{}), changed: make(chan struct{}), watches: make(map[string]*nodeWatch),
	}
	c.life, c.end = context.WithCancelCause(context.Background())
	servers := &serverList{conn: c}
	client, events, err := zk.Connect(b.cfg.servers, timeout,
		zk.WithHostProvider(servers), zk.WithDialer(servers.dial),
		zk.WithEventCallback(c.onEvent), // the channel drops events
		zk.WithLogger(log.New(io.Discard, "", 0)), zk.WithLogInfo(false))
	if err != nil {
		return nil, err
	}
	c.zk = client
	b.conns.Store(c, nil)
	context.AfterFunc(c.life, func() {
		c.mu.Lock()
		socket := c.socket
		c.mu.Unlock()
		client.Close()
		if socket != nil {
			_ = socket.Close()
		}
		for range events { // closed by the client's last goroutine
		}
		b.conns.Delete(c)
		close(c.closed)
	})
	return c, nil
}

// setUp authenticates, which the client repeats on each new socket, and makes
// sure of the layout.
func (c *conn) setUp(ctx context.Context) error {
	if c.isSetUp.Load() {
		return nil
	}
	err := c.do(ctx, func() error {
		if c.cfg.user != "" {
			if err := c.zk.AddAuth("digest", []byte(c.cfg.user+":"+c.cfg.password)); err != nil {
				return err
			}
		}
		if _, _, err := c.zk.Get(c.clock()); !errors.Is(err, zk.ErrNoNode) {
			return err
		}
		return c.createLayout()
	})
	if err == nil {
		c.isSetUp.Store(true)
	}
	return err
}

// onEvent runs on the client's own goroutines.
func (c *conn) onEvent(event zk.Event) {
	if event.Type != zk.EventSession {
		c.fire(event.Path)
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case event.State == zk.StateExpired:
		c.end(c.expired)
	case event.State == zk.StateHasSession:
		if granted := c.socket.granted(); c.greeted.IsZero() || granted < c.timeout {
			c.timeout = granted
		}
		c.greeted = c.socket.dialled
		c.setState(true, nil)
	case event.State == zk.StateDisconnected && c.connected:
		c.lost = time.Now()
		c.setState(false, nil)
	case event.State == zk.StateDisconnected && c.socket != nil:
		c.setState(false, fmt.Errorf("%s gave no session", c.socket.RemoteAddr()))
	}
}

// setState needs c.mu.
func (c *conn) setState(connected bool, failure error) {
	c.connected, c.failure = connected, failure
	if c.failures++; failure == nil {
		c.failures = 0
	}
	close(c.changed)
	c.changed = make(chan struct{})
}

func (c *conn) awaitServer(ctx context.Context) error {
	for waited := false; ; waited = true {
		c.mu.Lock()
		connected, changed, failure := c.connected, c.changed, c.failure
		down := c.failures >= len(c.cfg.servers) && time.Since(c.lost) > electionWait
		c.mu.Unlock()
		switch {
		case c.life.Err() != nil:
			return context.Cause(c.life)
		case ctx.Err() != nil && failure != nil:
			return fmt.Errorf("%w: %s", ctx.Err(), failure.Error())
		case connected, ctx.Err() != nil:
			return ctx.Err()
		case waited && down:
			return fmt.Errorf("no ZooKeeper server is in reach: %s", failure.Error())
		}
		select {
		case <-changed:
		case <-c.life.Done():
		case <-ctx.Done():
		}
	}
}

// call runs op, which uses the client, and repeats it if the socket breaks. The
// client takes no context, so op may run on after call has returned.
func call[R any](ctx context.Context, c *conn, op func() (R, error)) (R, error) {
	return callWithin(ctx, c, c.calls, op)
}

// callWithin is call, with a place in calls taken for as long as op runs.
func callWithin[R any](ctx context.Context, c *conn, calls chan struct{}, op func() (R, error)) (none R, err error) {
	type outcome struct {
		result R
		err    error
	}
	for {
		if err := c.awaitServer(ctx); err != nil {
			return none, err
		}
		select {
		case calls <- struct{}{}:
		case <-ctx.Done():
			return none, ctx.Err()
		}
		done := make(chan outcome, 1)
		go func() {
			result, err := op()
			<-calls
			done <- outcome{result, err}
		}()
		select {
		case <-ctx.Done():
			return none, ctx.Err()
		case o := <-done:
			if errors.Is(o.err, zk.ErrSessionExpired) {
				c.end(c.expired)
			} else if !interrupted(o.err) {
				return o.result, o.err
			}
		}
		queue.Sleep(ctx, minRedialPause)
	}
}

// do is call for an op with no result.
func (c *conn) do(ctx context.Context, op func() error) error {
	_, err := call(ctx, c, func() (struct{}, error) { return struct{}{}, op() })
	return err
}

// interrupted reports whether a request's socket failed, whatever became of the request.
func interrupted(err error) bool {
	return err != nil && except(err, zk.ErrConnectionClosed, zk.ErrClosing, zk.ErrNoServer, zk.ErrSessionMoved) == nil
}

// quorumWrite changes nothing, but is answered only once a quorum has logged
// it, and this server has applied all that came before. Sync asks no quorum.
func (c *conn) quorumWrite() error {
	_, err := c.zk.Multi(&zk.CheckVersionRequest{Path: c.root, Version: anyVersion})
	return except(err, zk.ErrNoNode)
}
