package redisx

import (
	"cmp"
	"context"
	"math"
	"slices"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

// A server is near if a batch takes less than this, so that its cost is mostly
// processing and not the network.
const nearTime, nearTimeEach = 500 * time.Microsecond, 10 * time.Microsecond

// A clusterClient is a [*redis.ClusterClient], or a wrapper around one.
type clusterClient interface {
	MasterForKey(ctx context.Context, key string) (*redis.Client, error)
	ForEachMaster(ctx context.Context, fn func(context.Context, *redis.Client) error) error
	ReloadState(ctx context.Context)
}

// A node is one endpoint: a server, whichever is primary behind Sentinel or a
// proxy, or one primary of a cluster.
type node struct {
	store    *Store
	client   redis.UniversalClient
	replicas replicas
	// Renewals have their own lane, so that no backlog costs a holder its lock.
	renewals, others *lane
	failure          atomic.Pointer[error] // of the last batch
	near             atomic.Bool           // by its last batch
	quickest         atomic.Int64          // the least time that a recent batch took
	moment           atomic.Pointer[moment]
}

func (s *Store) nodeFor(ctx context.Context, z *zone) (*node, error) {
	if s.cluster == nil {
		return s.nodeOf(s.client), nil
	}
	client, err := s.cluster.MasterForKey(ctx, z.key)
	if err != nil {
		return nil, err
	}
	return s.nodeOf(client), nil
}

func (s *Store) nodeOf(client redis.UniversalClient) *node {
	// A wrapper need not be comparable, but then it is the only node.
	direct, _ := client.(*redis.Client)
	known, ok := s.nodes.Load(direct)
	if !ok {
		n := &node{store: s, client: client}
		n.renewals, n.others = newLane(n), newLane(n)
		known, _ = s.nodes.LoadOrStore(direct, n)
	}
	n, _ := known.(*node)
	return n
}

func (n *node) laneFor(o *op) *lane {
	if o.kind == opRenew || o.kind == opPing {
		return n.renewals
	}
	return n.others
}

func (n *node) submit(o *op) { n.laneFor(o).submit(o) }

func (n *node) lastFailure() error {
	if err := n.failure.Load(); err != nil {
		return *err
	}
	return nil
}

// measure takes in how long a batch of so many ops took.
func (n *node) measure(took time.Duration, ops int) {
	n.near.Store(took < nearTime+time.Duration(ops)*nearTimeEach)
	// The quickest falls at once, and doubles in about 700 slower batches.
	quickest := n.quickest.Load()
	n.quickest.Store(min(int64(took), cmp.Or(quickest+quickest/1024, math.MaxInt64)))
}

// distant reports whether batches are slow because of the network. If it is the
// server that is busy, more and smaller batches would only make it busier. With
// replicas there is no telling, since only some batches wait for them.
func (n *node) distant() bool {
	return !n.near.Load() && (n.quickest.Load() > int64(nearTime) || n.store.replicated.Load())
}

// send runs a batch for a lane, and delivers each op.
func (n *node) send(batch []*op) {
	// A batch serves many callers, so none of their contexts may end it.
	ctx := context.Background()
	if n.store.voter != nil {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, voterTimeout)
		defer cancel()
	}
	n.run(ctx, n.client, batch)
	for _, o := range batch {
		n.deliver(o)
	}
}

// run gives each op of a batch its result or its error.
func (n *node) run(ctx context.Context, client redis.UniversalClient, batch []*op) {
	began := time.Now()
	scripts := n.store.groupIntoScripts(batch)
	needsAck := slices.ContainsFunc(batch, func(o *op) bool { return o.kind.needsAck() })

	var ack acknowledgement
	for inFull := false; ; {
		ack = n.planAck(needsAck)
		exchange(ctx, client, scripts, &ack, inFull)
		if !inFull && slices.ContainsFunc(scripts, (*script).unknownToServer) {
			inFull = true
		} else if !n.judgeAck(&ack) {
			break
		}
	}

	failure := ack.err
	for _, sc := range scripts {
		if err := sc.settle(n.store, &ack); err != nil {
			failure = err
		}
	}
	if failure == nil {
		n.measure(time.Since(began), len(batch))
	} else {
		n.near.Store(false)
	}
	if failure != nil && ctx.Err() == nil {
		n.failure.Store(new(failure))
	} else if failure == nil && needsAck {
		n.failure.Store(nil)
	}
}

// exchange makes one round trip. Errors are left in the commands.
func exchange(ctx context.Context, client redis.UniversalClient, scripts []*script, ack *acknowledgement, inFull bool) {
	if len(scripts) == 1 && !ack.survey && ack.asked == 0 {
		_ = client.Process(ctx, scripts[0].command(ctx, inFull))
		return
	}
	// WAIT covers only the writes of its own connection, hence one pipeline.
	pipe := client.Pipeline()
	for _, sc := range scripts {
		_ = pipe.Process(ctx, sc.command(ctx, inFull))
	}
	ack.enqueue(ctx, pipe)
	_, _ = pipe.Exec(ctx)
}
