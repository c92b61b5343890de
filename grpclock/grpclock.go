// Package grpclock runs gRPC handlers under a distributed lock, and carries
// fencing tokens to the services that they call.
//
//	claim := grpclock.Metadata("tenant/", "tenant-id")
//	server := grpc.NewServer(grpc.ChainUnaryInterceptor(grpclock.UnaryServerInterceptor(locks, claim)))
//
// The handler's context is the held context of package core: it has the token,
// and ends when the lock is lost. Chain the interceptors after authentication,
// so that a stranger cannot occupy a key.
package grpclock

import (
	"context"
	"fmt"
	"time"

	"google.golang.org/grpc"

	"github.com/pawl-go/pawl/core"
)

const (
	defaultWait       = time.Second
	defaultRetryAfter = 100 * time.Millisecond
)

// An Option adjusts a server interceptor.
type Option func(*config)

type config struct {
	lock       []core.Option
	retryAfter time.Duration
}

// With passes options to each lock. The defaults are a [core.Wait] of 1 s and the
// full method as [core.Name].
func With(opts ...core.Option) Option {
	return func(c *config) { c.lock = append(c.lock, opts...) }
}

// RetryAfter sets the least time that a client is told to wait after "busy".
// Up to half as much again is added at random, so that clients spread out. The
// default is 100 ms. It panics unless d is from 0 to 24 h.
func RetryAfter(d time.Duration) Option {
	if d < 0 || d > 24*time.Hour {
		panic(fmt.Sprintf("grpclock: RetryAfter is %v, and must be from 0 to 24h", d))
	}
	return func(c *config) { c.retryAfter = d }
}

// UnaryServerInterceptor returns an interceptor that holds the claim of each
// call while its handler runs. [core.Held] gives the handler the claim, for a
// fence. The lock is released before the reply is sent, and a loss replaces the
// reply. See [ReasonBusy] for the errors.
func UnaryServerInterceptor(l *core.Locker, claim ClaimFunc, opts ...Option) grpc.UnaryServerInterceptor {
	in := newInterceptor(l, claim, opts)
	return func(ctx context.Context, req any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (reply any, err error) {
		held, unlock, err := in.lock(ctx, info.FullMethod, req)
		switch {
		case err != nil:
			return nil, err
		case held == nil:
			return handler(ctx, req)
		}
		defer func() {
			if loss := lossOf(ctx, unlock(), err); loss != nil {
				reply, err = nil, loss
			}
		}()
		return handler(held, req)
	}
}

type interceptor struct {
	config
	locker *core.Locker
	claim  ClaimFunc
}

func newInterceptor(l *core.Locker, claim ClaimFunc, opts []Option) *interceptor {
	if l == nil || claim == nil {
		panic("grpclock: an interceptor needs a Locker and a ClaimFunc")
	}
	c := config{lock: []core.Option{core.Wait(defaultWait)}, retryAfter: defaultRetryAfter}
	for _, opt := range opts {
		opt(&c)
	}
	return &interceptor{config: c, locker: l, claim: claim}
}

// lock takes the claim of a call. The held context is nil if the call claims
// nothing, and the error is ready for the client.
func (in *interceptor) lock(ctx context.Context, method string, req any) (held context.Context, unlock func() error, err error) {
	claim, err := in.claim(ctx, method, req)
	if err == nil {
		err = claim.Err()
	}
	if err != nil {
		return nil, nil, badClaim(err)
	}
	if len(claim.Keys()) == 0 {
		return nil, nil, nil
	}
	var buf [8]core.Option // keeps the usual few options off the heap
	opts := append(append(buf[:0], core.Name(method)), in.config.lock...)
	held, unlock, err = in.locker.Lock(ctx, claim, opts...)
	if err != nil {
		return nil, nil, notLocked(ctx, err, in.retryAfter)
	}
	return held, unlock, nil
}
