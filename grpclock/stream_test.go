package grpclock_test

import (
	"context"
	"errors"
	"io"
	"sync/atomic"
	"testing"

	"google.golang.org/grpc/codes"
	pb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/dynamicpb"

	"github.com/pawl-go/pawl/core"
	"github.com/pawl-go/pawl/grpclock"
)

type responses interface {
	Recv() (*pb.StreamingOutputCallResponse, error)
}

// drain reads a stream to its end, and returns its status.
func drain(stream responses) error {
	for {
		if _, err := stream.Recv(); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
	}
}

// watch makes a server-streaming call for key.
func watch(ctx context.Context, client pb.TestServiceClient, key string) error {
	stream, err := client.StreamingOutputCall(ctx, message(key))
	if err != nil {
		return err
	}
	return drain(stream)
}

// converse sends messages on a two-way stream, which it leaves open for more.
func converse(ctx context.Context, client pb.TestServiceClient, bodies ...string) error {
	stream, err := client.FullDuplexCall(ctx)
	if err != nil {
		return err
	}
	for _, body := range bodies {
		_ = stream.Send(message(body)) // a failure shows in Recv
	}
	return drain(stream)
}

var byTenant = grpclock.Metadata("", "tenant")

func asTenant(t *testing.T) context.Context {
	return metadata.AppendToOutgoingContext(t.Context(), "tenant", t.Name())
}

func TestAStreamKeyedByMetadataIsLockedBeforeItsHandler(t *testing.T) {
	t.Parallel()
	l := newLocker(t)
	var runs atomic.Int64
	client := serve(t, service{duplex: func(s duplexServer) error {
		runs.Add(1)
		if _, ok := core.Token(s.Context(), t.Name()); !ok {
			t.Error("the handler has no token")
		}
		return s.Send(&pb.StreamingOutputCallResponse{})
	}}, locking(l, byTenant, impatient))

	must(t, converse(asTenant(t), client))
	wantFree(t, l, t.Name())
	occupy(t, t.Name())
	wantStatus(t, converse(asTenant(t), client), codes.Aborted, grpclock.ReasonBusy)
	wantStatus(t, converse(t.Context(), client), codes.InvalidArgument, grpclock.ReasonInvalid)
	if runs.Load() != 1 {
		t.Errorf("the handler ran %d times, want 1", runs.Load())
	}
}

func TestAContextFetchedBeforeTheFirstMessageGainsTheHold(t *testing.T) {
	t.Parallel()
	l, key := newLocker(t), t.Name()
	client := serve(t, service{duplex: func(s duplexServer) error {
		early := s.Context()
		child, cancel := context.WithCancel(early)
		defer cancel()
		if _, err := s.Recv(); err != nil {
			return err
		}
		if err := l.Do(child, core.Key(key), succeed, core.Wait(0)); err != nil {
			t.Errorf("locking the key again: %v", err)
		}
		breakHold(child, t, l, key)
		for _, ctx := range []context.Context{child, early, s.Context()} {
			<-ctx.Done()
			if cause := context.Cause(ctx); !errors.Is(cause, core.ErrLost) {
				t.Errorf("the cause is %v, want ErrLost", cause)
			}
		}
		return nil
	}}, locking(l, byPayload))
	wantStatus(t, converse(t.Context(), client, key), codes.Internal, grpclock.ReasonLost)
}

func TestARefusedFirstMessageEndsTheCallWhateverTheHandlerDoes(t *testing.T) {
	t.Parallel()
	occupy(t, t.Name())
	var attempts atomic.Int64
	client := serve(t, service{duplex: func(s duplexServer) error {
		attempts.Add(1)
		ctx := s.Context()
		for range 2 {
			_, err := s.Recv()
			wantStatus(t, err, codes.Aborted, grpclock.ReasonBusy)
		}
		wantStatus(t, s.Send(&pb.StreamingOutputCallResponse{}), codes.Aborted, grpclock.ReasonBusy)
		<-ctx.Done()
		return nil
	}}, locking(newLocker(t), byPayload, impatient, grpclock.RetryAfter(0)), retrying)
	wantStatus(t, converse(t.Context(), client, t.Name(), "free"), codes.Aborted, grpclock.ReasonBusy)
	if attempts.Load() != 5 {
		t.Errorf("the client made %d attempts, want all 5 of its policy", attempts.Load())
	}
}

func TestAStreamBlockedInRecvLearnsOfALoss(t *testing.T) {
	t.Parallel()
	for name, claim := range map[string]grpclock.ClaimFunc{"metadata": byTenant, "message": byPayload} {
		t.Run(name, func(t *testing.T) {
			l, key := newLocker(t), t.Name()
			var runs atomic.Int64
			client := serve(t, service{duplex: func(s duplexServer) error {
				runs.Add(1)
				if _, err := s.Recv(); err != nil {
					return err
				}
				broken := make(chan struct{})
				go func() {
					defer close(broken)
					breakHold(s.Context(), t, l, key)
				}()
				_, blocked := s.Recv() // the client sends no more
				_, next := s.Recv()
				for _, err := range []error{blocked, next, s.Send(&pb.StreamingOutputCallResponse{})} {
					if !errors.Is(err, core.ErrLost) {
						t.Errorf("after the loss got %v, want ErrLost", err)
					}
				}
				<-broken
				return nil
			}}, locking(l, claim), retrying)
			wantStatus(t, converse(asTenant(t), client, key), codes.Internal, grpclock.ReasonLost)
			wantFree(t, l, key)
			if runs.Load() != 1 {
				t.Errorf("the handler ran %d times, want 1", runs.Load())
			}
		})
	}
}

func TestMessagesOfAnyTypeReachTheHandlerIntactAndInOrder(t *testing.T) {
	t.Parallel()
	bodies := []string{t.Name(), "second", "", "fourth"}
	client := serve(t, service{duplex: func(s duplexServer) error {
		reused := new(pb.StreamingOutputCallRequest)
		dynamic := dynamicpb.NewMessage(reused.ProtoReflect().Descriptor())
		for i, into := range []proto.Message{reused, reused, reused, dynamic} {
			if err := s.RecvMsg(into); err != nil || !proto.Equal(into, message(bodies[i])) {
				t.Errorf("message %d is %v (%v), want %q", i, into, err, bodies[i])
			}
		}
		if tokens := core.Tokens(s.Context()); len(tokens) != 1 {
			t.Errorf("the stream holds %v, want the first message's key alone", tokens)
		}
		if _, err := s.Recv(); err != io.EOF { //nolint:errorlint // handlers compare it so
			t.Errorf("the stream ended with %v, want io.EOF", err)
		}
		return nil
	}}, locking(newLocker(t), byPayload))
	stream, err := client.FullDuplexCall(t.Context())
	must(t, err)
	for _, body := range bodies {
		must(t, stream.Send(message(body)))
	}
	must(t, stream.CloseSend())
	must(t, drain(stream))
}

func TestAnExemptStreamMaySpeakFirst(t *testing.T) {
	t.Parallel()
	client := serve(t, service{duplex: func(s duplexServer) error {
		return s.Send(&pb.StreamingOutputCallResponse{})
	}}, locking(newLocker(t), grpclock.PerMethod(nil)))
	must(t, converse(t.Context(), client))
}

func TestALockGainedAfterTheHandlerReturnedIsReleased(t *testing.T) {
	t.Parallel()
	acquired, returned, received := make(chan struct{}), make(chan struct{}), make(chan error)
	l := newLocker(t, core.Observe(core.ObserverFunc(func(_ context.Context, e core.Event) {
		if e.Kind == core.EventAcquired {
			close(acquired)
			<-returned
		}
	})))
	client := serve(t, service{duplex: func(s duplexServer) error {
		go func() {
			_, err := s.Recv()
			received <- err
		}()
		<-acquired
		return nil
	}}, locking(l, byPayload))
	must(t, converse(t.Context(), client, t.Name()))
	close(returned)
	wantStatus(t, <-received, codes.Canceled, "")
	wantFree(t, l, t.Name())
}
