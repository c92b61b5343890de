package etcdstore

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/pawl-go/pawl/core/internal/queue"
)

// A member is one entry's key.
type member struct {
	*session
	key, name   string
	dir         string
	barrierPath string
	barrier     *atomic.Int64

	joined     atomic.Bool
	unanswered atomic.Int32 // joins that may yet be applied
	deletes    atomic.Int32
}

func (s *session) Member(key, name string) queue.Member {
	i := int(s.members.Add(1) % uint32(len(s.barriers)))
	return &member{
		session: s, key: key, name: name, dir: s.queuePath(key),
		barrierPath: fmt.Sprintf("%sbarriers/%x/%d", s.root, int64(s.lease), i), barrier: &s.barriers[i],
	}
}

func (m *member) Join(ctx context.Context, data []byte, ifEmpty bool) (queue.Node, []string, error) {
	// Only its rivals are listed at first, so that a reader costs the same
	// however many others there are.
	path, rivalsEnd := m.dir+m.name, clientv3.GetPrefixRangeEnd(m.dir)
	reader := strings.HasPrefix(m.name, queue.Reader)
	if reader {
		rivalsEnd = m.dir + queue.Reader
	}
	conditions := []clientv3.Cmp{writtenAt(path, 0)}
	if ifEmpty {
		conditions = append(conditions, writtenAt(m.dir, 0).WithRange(rivalsEnd))
	}
	put := clientv3.OpPut(path, string(data), clientv3.WithLease(m.lease))
	list := clientv3.OpGet(m.dir, clientv3.WithRange(rivalsEnd), clientv3.WithKeysOnly())
	for {
		resp, err := persist(ctx, func(ctx context.Context) (*clientv3.TxnResponse, error) {
			m.unanswered.Add(1)
			return m.client.Txn(ctx).If(append(conditions, writtenAt(m.barrierPath, m.barrier.Load()))...).
				Then(put, list).Else(clientv3.OpGet(path), list, clientv3.OpGet(m.barrierPath)).Commit()
		})
		if err != nil {
			return queue.Node{}, nil, sessionError(err)
		}
		m.unanswered.Add(-1)
		found := func(op int) []*mvccpb.KeyValue { return resp.Responses[op].GetResponseRange().GetKvs() }

		var node queue.Node
		switch {
		case resp.Succeeded:
			node = queue.Node{Name: m.name, Created: resp.Header.Revision}
			m.joined.Store(true)
		case len(found(0)) > 0:
			node = queue.Node{Name: m.name, Created: found(0)[0].CreateRevision}
			m.joined.Store(true)
		case !ifEmpty || len(found(1)) == 0:
			var revision int64 // the barrier is gone if the lease is
			for _, kv := range found(2) {
				revision = kv.ModRevision
			}
			m.barrier.Store(revision)
			continue
		}
		switch {
		case !reader:
			return node, namesInOrder(m.dir, found(1)), nil
		case len(found(1)) == 0:
			return node, []string{m.name}, nil
		}
		names, err := m.Queue(ctx, m.key)
		return node, names, err
	}
}

func (m *member) Leave(ctx context.Context) (missing bool, err error) {
	path := m.dir + m.name
	if m.unanswered.Load() > 0 {
		_, err := persist(ctx, func(ctx context.Context) (*clientv3.TxnResponse, error) {
			return m.client.Txn(ctx).Then(clientv3.OpPut(m.barrierPath, "", clientv3.WithLease(m.lease)), clientv3.OpDelete(path)).Commit()
		})
		return false, sessionError(err)
	}
	if !m.joined.Load() {
		return false, nil
	}
	resp, err := persist(ctx, func(ctx context.Context) (*clientv3.DeleteResponse, error) {
		m.deletes.Add(1)
		return m.client.Delete(ctx, path)
	})
	return err == nil && resp.Deleted == 0 && m.deletes.Load() == 1, err
}
