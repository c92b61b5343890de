package etcdstore

import (
	"context"
	"errors"
	"fmt"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/pawl-go/pawl/core/internal/queue"
)

const retryPause = 25 * time.Millisecond

// resendDelays are the times between the copies of an unanswered call. They come
// in close pairs, since the client deals calls to the members in turn, and the
// calls in between often bring the turn back to the silent one.
var resendDelays = []time.Duration{500 * time.Millisecond, retryPause, time.Second, retryPause, 2 * time.Second}

// persist repeats a call while it meets a broken connection, an election or
// silence, so call must be safe to repeat and to overlap. A member that has no
// leader is made to refuse, so that the next try can go to another.
func persist[R any](ctx context.Context, call func(context.Context) (R, error)) (R, error) {
	return hedge(clientv3.WithRequireLeader(ctx), resendDelays, func(ctx context.Context) (R, error) {
		for {
			resp, err := call(ctx)
			if err == nil || !transient(err) {
				return resp, err
			}
			if !queue.Sleep(ctx, retryPause) {
				return resp, fmt.Errorf("%w: %w", ctx.Err(), err)
			}
		}
	})
}

// hedge starts a second call beside one that outlasts the first delay, and so on.
// The client goes on using a member that has gone silent, and a write that was
// passed to a dead leader is never answered. The first call is kept, as it may
// only be slow. None runs on after hedge returns.
func hedge[R any](ctx context.Context, delays []time.Duration, call func(context.Context) (R, error)) (R, error) {
	if len(delays) == 0 {
		return call(ctx)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var (
		second    R
		secondErr error
		finished  = make(chan struct{})
	)
	timer := time.AfterFunc(delays[0], func() {
		defer close(finished)
		defer cancel()
		second, secondErr = hedge(ctx, delays[1:], call)
	})
	first, err := call(ctx)
	if timer.Stop() {
		return first, err
	}
	interrupted := err != nil && ctx.Err() != nil
	cancel()
	if <-finished; interrupted {
		return second, secondErr
	}
	return first, err
}

func transient(err error) bool {
	if known, ok := errors.AsType[rpctypes.EtcdError](err); ok {
		return known.Code() == codes.Unavailable
	}
	return status.Code(err) == codes.Unavailable
}
