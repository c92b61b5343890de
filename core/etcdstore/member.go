package etcdstore

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/pawl-go/pawl/core"
	"github.com/pawl-go/pawl/core/internal/queue"
)

// A member is one entry's etcd key.
type member struct {
	*session
	key, base   string
	slot        int
	reader      bool
	barrierPath string
	barrier     *atomic.Int64

	mu         sync.Mutex
	joined     bool
	unanswered int // joins that may yet be applied
	deletes    int // that were sent
	left       bool
}

func (s *session) Member(key string, limit int) queue.Member {
	generation, slot := s.slots.take(key)
	i := int(s.members.Add(1) % uint32(len(s.barriers)))
	return &member{
		session: s, key: key, slot: slot, reader: limit == core.Unlimited,
		base:        queue.NodeName(fmt.Sprintf("%x-%d-%d", int64(s.lease), generation, slot), limit),
		barrierPath: fmt.Sprintf("%sbarriers/%x/%d", s.root, int64(s.lease), i), barrier: &s.barriers[i],
	}
}

func (m *member) Join(ctx context.Context, data []byte, ifEmpty bool) (queue.Node, []string, error) {
	for {
		resp, err := persist(ctx, func(ctx context.Context) (*pb.TxnResponse, error) { return m.sendJoin(ctx, data, ifEmpty) })
		if err != nil {
			return queue.Node{}, nil, sessionError(err)
		}
		found := func(op int) []*mvccpb.KeyValue { return resp.Responses[op].GetResponseRange().GetKvs() }
		var node queue.Node
		switch {
		case resp.Succeeded:
			node.Created = resp.Header.Revision
		case len(found(0)) > 0:
			node.Created = found(0)[0].CreateRevision
		case !ifEmpty || len(found(1)) == 0:
			var revision int64 // the barrier is gone if the lease is
			for _, kv := range found(2) {
				revision = kv.ModRevision
			}
			m.barrier.Store(revision)
			continue
		}
		if node.Created != 0 {
			node.Name = nodeName(m.base, node.Created)
		}
		switch rivals := found(1); {
		case !m.reader:
			return node, namesInOrder(m.queuePath(m.key), rivals), nil
		case len(rivals) == 0:
			return node, []string{node.Name}, nil
		}
		names, err := m.Queue(ctx, m.key)
		return node, names, err
	}
}

// sendJoin lists only the entry's rivals, so that a reader costs the same
// however many others there are.
func (m *member) sendJoin(ctx context.Context, data []byte, ifEmpty bool) (*pb.TxnResponse, error) {
	dir := m.queuePath(m.key)
	path, rivalsEnd := dir+m.base, clientv3.GetPrefixRangeEnd(dir)
	if m.reader {
		rivalsEnd = dir + queue.Reader
	}
	conditions := []clientv3.Cmp{writtenAt(path, 0), writtenAt(m.barrierPath, m.barrier.Load())}
	if ifEmpty {
		conditions = append(conditions, writtenAt(dir, 0).WithRange(rivalsEnd))
	}
	list := clientv3.OpGet(dir, clientv3.WithRange(rivalsEnd), clientv3.WithKeysOnly())

	m.mu.Lock()
	leaving := m.left || m.deletes > 0
	m.unanswered++
	m.mu.Unlock()
	if leaving {
		return nil, core.ErrLost
	}
	result, revision, err := m.writes.do(ctx, m.key, clientv3.OpTxn(conditions,
		[]clientv3.Op{clientv3.OpPut(path, string(data), clientv3.WithLease(m.lease)), list},
		[]clientv3.Op{clientv3.OpGet(path), list, clientv3.OpGet(m.barrierPath)}))
	if err != nil {
		return nil, err
	}
	resp := result.GetResponseTxn()
	resp.Header = &pb.ResponseHeader{Revision: revision} // a nested transaction has none of its own
	m.mu.Lock()
	defer m.mu.Unlock()
	m.unanswered--
	m.joined = m.joined || resp.Succeeded
	return resp, nil
}

func (m *member) Leave(ctx context.Context) (missing bool, err error) {
	missing, err = persist(ctx, m.sendLeave)
	if err != nil {
		return false, sessionError(err)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	repeated := m.deletes > 1
	if !m.left {
		m.left = true
		m.slots.free(m.key, m.slot, repeated)
	}
	return missing && !repeated, nil
}

func (m *member) sendLeave(ctx context.Context) (missing bool, err error) {
	m.mu.Lock()
	unsure := m.unanswered > 0
	needed := !m.left && (m.joined || unsure) // once it has left, the etcd key may be another's
	if needed {
		m.deletes++
	}
	m.mu.Unlock()

	path := m.queuePath(m.key) + m.base
	switch {
	case !needed:
		return false, nil
	case unsure:
		_, err := m.client.Txn(ctx).Then(clientv3.OpPut(m.barrierPath, "", clientv3.WithLease(m.lease)), clientv3.OpDelete(path)).Commit()
		return false, err
	}
	result, _, err := m.writes.do(ctx, m.key, clientv3.OpDelete(path))
	return err == nil && result.GetResponseDeleteRange().GetDeleted() == 0, err
}
