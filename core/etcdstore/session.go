package etcdstore

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/pawl-go/pawl/core/internal/queue"
)

// revokeTimeout is how long closing a session waits for the server.
const revokeTimeout = time.Second

// A session is one etcd lease.
type session struct {
	*backend
	lease   clientv3.LeaseID
	timeout time.Duration

	// A write whose reply never came may still be applied, later than the delete
	// that was meant to undo it, and the lease would then keep its key alive. So
	// each join requires that a barrier key is as it last saw it, and such a
	// delete rewrites that key. There are many, so that few other joins have to
	// try again. These are their revisions.
	barriers [64]atomic.Int64
	members  atomic.Uint32

	slots   slots
	writes  batcher
	watches watches
}

func (b *backend) Open(ctx context.Context, timeout time.Duration) (queue.Session, error) {
	granted, err := b.grant(ctx, timeout)
	if err != nil {
		return nil, err
	}
	return &session{backend: b, lease: granted.ID, timeout: time.Duration(granted.TTL) * time.Second, writes: batcher{kv: b.client}}, nil
}

func (s *session) Timeout() time.Duration { return s.timeout }

// Beat follows the keep-alive with a read. A leader answers a keep-alive alone,
// even after it has been deposed, when its successor's clock is the one that
// counts. A read needs a quorum, and one in the same term shows that there was
// no successor yet.
func (s *session) Beat(ctx context.Context) (time.Time, error) {
	for {
		sent := time.Now()
		kept, err := persist(ctx, func(ctx context.Context) (*clientv3.LeaseKeepAliveResponse, error) {
			return s.client.KeepAliveOnce(ctx, s.lease)
		})
		if err != nil {
			return time.Time{}, sessionError(err)
		}
		read, err := s.get(ctx, s.root)
		if err != nil {
			return time.Time{}, err
		}
		if read.Header.GetRaftTerm() == kept.GetRaftTerm() {
			return sent.Add(s.timeout), nil
		}
	}
}

func (s *session) Close() {
	s.watches.close()
	ctx, cancel := context.WithTimeout(context.Background(), revokeTimeout)
	defer cancel()
	s.revoke(ctx, s.lease)
}

func sessionError(err error) error {
	if errors.Is(err, rpctypes.ErrLeaseNotFound) {
		return queue.ErrSessionOver
	}
	return err
}
