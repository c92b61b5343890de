package grpclock

import (
	"context"
	"reflect"
	"sync"
	"sync/atomic"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/pawl-go/pawl/core"
)

// errFinished is for a goroutine that uses a stream after its handler returned.
var errFinished = status.Error(codes.Canceled, "grpclock: the stream's handler has returned")

// StreamServerInterceptor returns an interceptor that holds the claim of each
// stream until its handler returns. See [ReasonBusy] for the errors.
//
// A claim that needs no message is taken before the handler starts. Otherwise
// it is taken when the handler receives the first message, before the handler
// sees it; if that fails, Recv returns the error, and so does the call. The
// stream's context gains the hold even if the handler fetched it earlier.
//
// After a loss Send and Recv fail, and so does a Recv that was blocked.
func StreamServerInterceptor(l *core.Locker, claim ClaimFunc, opts ...Option) grpc.StreamServerInterceptor {
	in := newInterceptor(l, claim, opts)
	return func(srv any, ss grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) (err error) {
		s := &stream{ServerStream: ss, in: in, method: info.FullMethod}
		if err := s.lock(nil); err != nil {
			return err
		}
		defer func() { err = s.finish(err) }()
		return handler(srv, s)
	}
}

type stream struct {
	grpc.ServerStream
	in     *interceptor
	method string

	asked bool // the first message has been claimed; Recv alone uses this
	hold  atomic.Pointer[hold]

	// mu guards the fields below, and the setting of hold. A handler may
	// receive on one goroutine while it sends, or returns, on another.
	mu       sync.Mutex
	early    *earlyContext
	refusal  error // why the first message could not be locked
	finished bool
}

type hold struct {
	ctx    context.Context
	lease  context.Context // ends only on a loss or at unlock
	unlock func() error
}

func (h *hold) err() error {
	ended := h.lease.Err() != nil // read first, so that a loss never passes for an unlock
	if loss := core.Lost(h.ctx); loss != nil {
		return lost(loss)
	}
	if ended {
		return errFinished
	}
	return nil
}

func (s *stream) lock(req any) error {
	held, unlock, err := s.in.lock(s.ServerStream.Context(), s.method, req)
	s.mu.Lock()
	finished := s.finished
	switch {
	case finished:
	case err != nil:
		s.refusal = err
		s.early.end(err)
	case held != nil:
		s.hold.Store(&hold{ctx: held, lease: core.Detach(held), unlock: unlock})
		if early := s.early; early != nil {
			context.AfterFunc(held, func() { early.end(context.Cause(held)) })
		}
	}
	s.mu.Unlock()
	if finished && held != nil {
		_ = unlock() // no work ran under it
		return errFinished
	}
	return err
}

// finish unlocks, and returns the call's result.
func (s *stream) finish(handlerErr error) error {
	s.mu.Lock()
	s.finished = true
	h, refusal, early := s.hold.Load(), s.refusal, s.early
	s.mu.Unlock()
	defer early.end(nil)
	if refusal != nil {
		return refusal
	}
	if h != nil {
		if loss := lossOf(s.ServerStream.Context(), h.unlock(), handlerErr); loss != nil {
			return loss
		}
	}
	return handlerErr
}

// err says why the stream must not be used, if it must not.
func (s *stream) err() error {
	if h := s.hold.Load(); h != nil {
		return h.err()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.refusal
}

func (s *stream) Context() context.Context {
	s.mu.Lock()
	defer s.mu.Unlock()
	if h := s.hold.Load(); h != nil {
		return h.ctx
	}
	if s.early == nil {
		ctx, cancel := context.WithCancelCause(s.ServerStream.Context())
		s.early = &earlyContext{Context: ctx, cancel: cancel, hold: &s.hold}
		if s.refusal != nil || s.finished {
			cancel(s.refusal)
		}
	}
	return s.early
}

func (s *stream) SendMsg(m any) error {
	if err := s.err(); err != nil {
		return err
	}
	if err := s.ServerStream.SendMsg(m); err != nil {
		return err
	}
	return s.err() // flow control may have held the message up
}

func (s *stream) RecvMsg(m any) error {
	if err := s.err(); err != nil {
		return err
	}
	if h := s.hold.Load(); h != nil {
		return h.receive(s.ServerStream, m)
	}
	if err := s.ServerStream.RecvMsg(m); err != nil || s.asked {
		return err
	}
	s.asked = true
	return s.lock(m)
}

// receive is RecvMsg, cut short by a loss. Nothing interrupts gRPC's own but
// the end of the call, so that runs on a goroutine, and fills a copy of m that
// can be abandoned. No second one follows it, since the loss is final.
func (h *hold) receive(ss grpc.ServerStream, m any) error {
	target := reflect.ValueOf(m)
	if target.Kind() != reflect.Pointer || target.IsNil() {
		return ss.RecvMsg(m) // gRPC's to refuse
	}
	scratch := reflect.New(target.Type().Elem()).Convert(target.Type())
	scratch.Elem().Set(target.Elem()) // a dynamic message keeps its type here
	done := make(chan received, 1)
	go func() {
		var r received
		defer func() {
			r.panicked = recover()
			done <- r
		}()
		r.err = ss.RecvMsg(scratch.Interface())
	}()
	select {
	case <-h.lease.Done():
		return h.err()
	case r := <-done:
		if r.panicked != nil {
			panic(r.panicked) // where a recovery interceptor can catch it
		}
		if err := h.err(); err != nil {
			return err
		}
		target.Elem().Set(scratch.Elem())
		return r.err
	}
}

type received struct {
	err      error
	panicked any
}

// An earlyContext is the context of a stream that holds no lock yet. Once the
// stream does, it has the values of the held context, and ends with it.
type earlyContext struct {
	context.Context
	cancel context.CancelCauseFunc
	hold   *atomic.Pointer[hold]
}

func (c *earlyContext) Value(key any) any {
	if h := c.hold.Load(); h != nil {
		return h.ctx.Value(key)
	}
	return c.Context.Value(key)
}

// Err does not wait for the goroutine that passes a loss on to Done.
func (c *earlyContext) Err() error {
	if h := c.hold.Load(); h != nil && h.ctx.Err() != nil {
		c.end(context.Cause(h.ctx))
	}
	return c.Context.Err()
}

func (c *earlyContext) end(cause error) {
	if c != nil {
		c.cancel(cause)
	}
}
