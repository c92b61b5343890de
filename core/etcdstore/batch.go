package etcdstore

import (
	"context"
	"runtime"
	"slices"
	"sync"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/pawl-go/pawl/core/internal/queue"
)

// maxBatch is under the server's default limit of 128 operations.
const maxBatch = 64

// A batcher lets calls that are ready at the same moment share a transaction.
// No call waits for a timer or for another's reply, so a slow one holds up none.
type batcher struct {
	kv clientv3.KV

	mu      sync.Mutex
	open    *batch
	callers int
}

// A batch has at most one call for each key, since its writes all get one revision,
// and that orders the key's queue.
type batch struct {
	keys []string
	ops  []clientv3.Op
	done chan struct{}
	resp *clientv3.TxnResponse
	err  error
}

// do applies op, which concerns only key, and returns its result and revision.
// After an error it may still be applied.
func (w *batcher) do(ctx context.Context, key string, op clientv3.Op) (*pb.ResponseOp, int64, error) {
	w.mu.Lock()
	b := w.open
	first := b == nil || len(b.ops) == maxBatch || slices.Contains(b.keys, key)
	if first {
		b = &batch{done: make(chan struct{})}
	}
	i := len(b.ops)
	b.keys, b.ops = append(b.keys, key), append(b.ops, op)
	if w.callers++; first && w.callers > 1 {
		w.open = b
		w.mu.Unlock()
		runtime.Gosched() // for the goroutines that are ready to run
		w.mu.Lock()
		if w.open == b {
			w.open = nil
		}
	}
	alone := first && len(b.ops) == 1
	w.mu.Unlock()
	defer func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.callers--
	}()

	if alone {
		w.commit(ctx, b)
	} else if first {
		go func() { // one caller's cancellation must not fail the others
			ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), queue.CallTimeout)
			defer cancel()
			w.commit(ctx, b)
		}()
	}
	select {
	case <-b.done:
	case <-ctx.Done():
		return nil, 0, ctx.Err()
	}
	if b.err != nil {
		return nil, 0, b.err
	}
	return b.resp.Responses[i], b.resp.Header.Revision, nil
}

func (w *batcher) commit(ctx context.Context, b *batch) {
	b.resp, b.err = w.kv.Txn(ctx).Then(b.ops...).Commit()
	close(b.done)
}
