package zkstore

import (
	"context"
	"errors"
	"iter"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/pawl-go/pawl/core"
	"github.com/pawl-go/pawl/core/internal/queue"
)

// maxSessionPaths bounds the bytes in the paths of a session's entries. A session
// ends in one transaction that lists them all, and servers cannot exchange or
// reload one that is much over their jute.maxbuffer of 1 MiB.
const maxSessionPaths = 512 << 10

// errControlExpired must not match core.ErrLost, as no entry is concerned.
var errControlExpired = errors.New("the ZooKeeper session has expired")

// backend is the [queue.Backend] of ZooKeeper.
type backend struct {
	layout
	cfg     *config
	open    context.Context // ends at close
	shut    context.CancelFunc
	sweeper sync.WaitGroup

	conns sync.Map // of each *conn that is not yet closed

	mu      sync.Mutex
	control *conn // for all but entries; replaced when it expires
}

func (*backend) TimeoutUnit() time.Duration { return time.Millisecond }

func (b *backend) Full(entries, keyBytes int) bool {
	const nameLen = 64 // at most, with its slashes and length
	return entries*(len(b.keysDir())+nameLen)+keyBytes > maxSessionPaths
}

func (b *backend) Latest(ctx context.Context) (queue.Nodes, error) {
	return control(ctx, b, func(c *conn) (queue.Nodes, error) { return c, c.quorumWrite() })
}

func (b *backend) Keys(ctx context.Context, prefix string) iter.Seq2[[]string, error] {
	return func(yield func([]string, error) bool) {
		ctx, cancel := context.WithTimeout(ctx, queue.CallTimeout)
		defer cancel()
		yield(control(ctx, b, func(c *conn) ([]string, error) {
			if err := c.quorumWrite(); err != nil {
				return nil, err
			}
			keys, err := c.children(c.keysDir())
			return slices.DeleteFunc(keys, func(key string) bool { return !strings.HasPrefix(key, prefix) }), err
		}))
	}
}

// control is [call] on the control conn.
func control[R any](ctx context.Context, b *backend, op func(*conn) (R, error)) (result R, err error) {
	for {
		c, err := b.controlConn()
		if err == nil {
			err = c.setUp(ctx)
		}
		if err == nil {
			result, err = call(ctx, c, func() (R, error) { return op(c) })
		}
		if !errors.Is(err, errControlExpired) {
			return result, err
		}
	}
}

func (b *backend) controlConn() (c *conn, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.open.Err() != nil {
		return nil, core.ErrClosed
	}
	if b.control == nil || b.control.life.Err() != nil {
		b.control, err = b.connect(core.DefaultTTL, errControlExpired)
	}
	return b.control, err
}

func (b *backend) close() {
	b.mu.Lock()
	b.shut()
	if b.control != nil {
		b.control.end(core.ErrClosed)
	}
	b.mu.Unlock()
	for key := range b.conns.Range {
		if c, ok := key.(*conn); ok && c.life.Err() != nil { // else it has a holder
			<-c.closed
		}
	}
	b.sweeper.Wait()
}
