package etcdstore

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/pawl-go/pawl/core"
	"github.com/pawl-go/pawl/core/internal/queue"
)

const pageSize = 1000

// backend is the [queue.Backend] of etcd. All its reads are linearizable.
type backend struct {
	client *clientv3.Client
	root   string  // ends in a slash
	reads  batcher // apart from writes, since a transaction that only reads is not logged
}

func (b *backend) queuePath(key string) string { return b.root + "keys/" + key + "/" }

func (*backend) TimeoutUnit() time.Duration { return time.Second }

func (*backend) Full(int, int) bool { return false }

func (b *backend) Latest(context.Context) (queue.Nodes, error) { return b, nil }

func (b *backend) Queue(ctx context.Context, key string) ([]string, error) {
	path := b.queuePath(key)
	resp, err := b.get(ctx, path, clientv3.WithPrefix(), clientv3.WithKeysOnly())
	if err != nil {
		return nil, err
	}
	return namesInOrder(path, resp.Kvs), nil
}

func namesInOrder(path string, kvs []*mvccpb.KeyValue) []string {
	slices.SortFunc(kvs, func(a, b *mvccpb.KeyValue) int { return cmp.Compare(a.CreateRevision, b.CreateRevision) })
	names := make([]string, len(kvs))
	for i, kv := range kvs {
		names[i] = nodeName(string(kv.Key[len(path):]), kv.CreateRevision)
	}
	return names
}

// nodeName tells apart the entries that one etcd key has stood for.
func nodeName(base string, created int64) string { return base + "@" + strconv.FormatInt(created, 10) }

func baseOf(name string) string { return name[:strings.LastIndexByte(name, '@')] }

func createdOf(name string) int64 {
	created, _ := strconv.ParseInt(name[len(baseOf(name))+1:], 10, 64) // nodeName wrote it
	return created
}

func (b *backend) Read(ctx context.Context, key, name string) (queue.Node, error) {
	path := b.queuePath(key) + baseOf(name)
	kvs, err := persist(ctx, func(ctx context.Context) ([]*mvccpb.KeyValue, error) {
		result, _, err := b.reads.do(ctx, path, clientv3.OpGet(path))
		return result.GetResponseRange().GetKvs(), err
	})
	if err != nil {
		return queue.Node{}, err
	}
	if len(kvs) == 0 || nodeName(baseOf(name), kvs[0].CreateRevision) != name {
		return queue.Node{}, core.ErrLost
	}
	kv := kvs[0]
	return queue.Node{Name: name, Created: kv.CreateRevision, Version: kv.ModRevision, Data: kv.Value}, nil
}

func (b *backend) Update(ctx context.Context, key string, n queue.Node) (bool, error) {
	return b.swap(ctx, b.queuePath(key)+baseOf(n.Name), n.Version, n.Data, clientv3.WithIgnoreLease())
}

func (b *backend) Keys(ctx context.Context, prefix string) iter.Seq2[[]string, error] {
	return func(yield func([]string, error) bool) {
		dir := b.root + "keys/"
		end := clientv3.GetPrefixRangeEnd(dir + prefix)
		for from := dir + prefix; ; {
			ctx, cancel := context.WithTimeout(ctx, queue.CallTimeout)
			resp, err := b.get(ctx, from, clientv3.WithRange(end), clientv3.WithKeysOnly(), clientv3.WithLimit(pageSize))
			cancel()
			if err != nil {
				yield(nil, err)
				return
			}
			keys := make([]string, len(resp.Kvs))
			for i, kv := range resp.Kvs {
				keys[i], _, _ = strings.Cut(string(kv.Key[len(dir):]), "/")
			}
			if keys = slices.Compact(keys); !yield(keys, nil) || !resp.More {
				return
			}
			from = clientv3.GetPrefixRangeEnd(b.queuePath(keys[len(keys)-1]))
		}
	}
}

// Mark gives a mark that expires a lease of its own, so that etcd clears it.
func (b *backend) Mark(ctx context.Context, name string) ([]byte, queue.Swap, error) {
	path := b.root + "marks/" + name
	resp, err := b.get(ctx, path)
	if err != nil {
		return nil, nil, err
	}
	old := &mvccpb.KeyValue{}
	if len(resp.Kvs) > 0 {
		old = resp.Kvs[0]
	}
	return old.Value, func(ctx context.Context, data []byte, ttl time.Duration) (bool, error) {
		lease := clientv3.NoLease
		if ttl > 0 {
			granted, err := b.grant(ctx, ttl)
			if err != nil {
				return false, err
			}
			lease = granted.ID
		}
		done, err := b.swap(ctx, path, old.ModRevision, data, clientv3.WithLease(lease))
		switch {
		case errors.Is(err, rpctypes.ErrLeaseNotFound): // it ran out first
			return false, nil
		case done:
			b.revoke(ctx, clientv3.LeaseID(old.Lease))
		case err == nil:
			b.revokeIfUnused(ctx, lease, path)
		}
		return done, err
	}, nil
}

// revokeIfUnused looks first, since a swap that was sent twice fails though it
// has set the mark.
func (b *backend) revokeIfUnused(ctx context.Context, lease clientv3.LeaseID, path string) {
	if lease == clientv3.NoLease {
		return
	}
	if resp, err := b.get(ctx, path); err == nil && (len(resp.Kvs) == 0 || resp.Kvs[0].Lease != int64(lease)) {
		b.revoke(ctx, lease)
	}
}

func (b *backend) get(ctx context.Context, path string, opts ...clientv3.OpOption) (*clientv3.GetResponse, error) {
	return persist(ctx, func(ctx context.Context) (*clientv3.GetResponse, error) { return b.client.Get(ctx, path, opts...) })
}

// swap puts data at path if that was last written at the given revision.
func (b *backend) swap(ctx context.Context, path string, revision int64, data []byte, lease clientv3.OpOption) (bool, error) {
	resp, err := persist(ctx, func(ctx context.Context) (*clientv3.TxnResponse, error) {
		return b.client.Txn(ctx).If(writtenAt(path, revision)).Then(clientv3.OpPut(path, string(data), lease)).Commit()
	})
	return err == nil && resp.Succeeded, err
}

// writtenAt takes revision 0 for a path that does not exist.
func writtenAt(path string, revision int64) clientv3.Cmp {
	return clientv3.Compare(clientv3.ModRevision(path), "=", revision)
}

// grant asks for a lease of at least ttl.
func (b *backend) grant(ctx context.Context, ttl time.Duration) (*clientv3.LeaseGrantResponse, error) {
	seconds := min(int64((ttl-1)/time.Second)+1, clientv3.MaxLeaseTTL)
	return persist(ctx, func(ctx context.Context) (*clientv3.LeaseGrantResponse, error) { return b.client.Grant(ctx, seconds) })
}

// revoke only tidies: a lease that it misses runs out.
func (b *backend) revoke(ctx context.Context, lease clientv3.LeaseID) {
	if lease != clientv3.NoLease {
		_, _ = b.client.Revoke(clientv3.WithRequireLeader(ctx), lease)
	}
}
