package grpclock_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	pb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/pawl-go/pawl/core"
	"github.com/pawl-go/pawl/core/memstore"
	"github.com/pawl-go/pawl/grpclock"
)

func TestReplicasServeOneCallAtATimeWithRisingTokens(t *testing.T) {
	t.Parallel()
	key := t.Name()
	var inside, last, calls atomic.Int64
	work := func(ctx context.Context) error {
		if inside.Add(1) != 1 {
			t.Error("two handlers are inside")
		}
		defer inside.Add(-1)
		token, _ := core.Token(ctx, key)
		if before := last.Swap(token); token <= before {
			t.Errorf("token %d follows %d", token, before)
		}
		calls.Add(1)
		time.Sleep(time.Millisecond) // room for an intruder
		return nil
	}
	svc := service{unary: work, output: func(s outputServer) error { return work(s.Context()) }}
	var wg sync.WaitGroup
	for range 3 {
		client := serve(t, svc, locking(newLocker(t), byPayload, patient))
		for range 20 {
			wg.Go(func() {
				_, err := client.UnaryCall(t.Context(), request(key))
				wantStatus(t, err, codes.OK, "")
			})
			wg.Go(func() { wantStatus(t, watch(t.Context(), client, key), codes.OK, "") })
		}
	}
	wg.Wait()
	if calls.Load() != 120 {
		t.Errorf("%d handlers ran, want 120", calls.Load())
	}
}

func TestSuccessIsNeverFollowedByBusy(t *testing.T) {
	t.Parallel()
	var clients [2]pb.TestServiceClient
	for i := range clients {
		clients[i] = serve(t, service{unary: succeed}, locking(newLocker(t), byPayload, impatient))
	}
	for i := range 50 {
		_, err := clients[i%2].UnaryCall(t.Context(), request(t.Name()))
		must(t, err)
	}
}

func TestBusyIsAbortedWithOneDelayInRetryInfoAndPushback(t *testing.T) {
	t.Parallel()
	key := t.Name() + "\xff\x00é" // not fit for a protobuf string as it is
	occupy(t, key)
	client := serve(t, service{unary: neverRuns(t)}, locking(newLocker(t), byPayload, impatient, grpclock.RetryAfter(time.Minute)))

	var trailer metadata.MD
	_, err := client.UnaryCall(t.Context(), request(key), grpc.Trailer(&trailer))
	wantStatus(t, err, codes.Aborted, grpclock.ReasonBusy)
	var delay time.Duration
	for _, detail := range status.Convert(err).Details() {
		if info, ok := detail.(*errdetails.RetryInfo); ok {
			delay = info.GetRetryDelay().AsDuration()
		}
	}
	if delay < time.Minute || delay > 90*time.Second {
		t.Errorf("RetryInfo says %v, want 60 to 90 s", delay)
	}
	if got := trailer["grpc-retry-pushback-ms"]; !slices.Equal(got, []string{strconv.FormatInt(delay.Milliseconds(), 10)}) {
		t.Errorf("the pushback is %q, want %v once", got, delay)
	}
	if !strings.Contains(err.Error(), t.Name()) {
		t.Errorf("%q does not name the key", err)
	}
}

func TestARetryPolicyOutlastsBusy(t *testing.T) {
	t.Parallel()
	unlock := occupy(t, t.Name())
	var refusals atomic.Int64
	freeAtSecondRefusal := core.Observe(core.ObserverFunc(func(_ context.Context, e core.Event) {
		if e.Kind == core.EventFailed && refusals.Add(1) == 2 {
			_ = unlock()
		}
	}))
	client := serve(t, service{unary: succeed}, locking(newLocker(t, freeAtSecondRefusal), byPayload, impatient, grpclock.RetryAfter(0)), retrying)
	_, err := client.UnaryCall(t.Context(), request(t.Name()))
	if err != nil || refusals.Load() != 2 {
		t.Errorf("got %v after %d refusals, want success after 2", err, refusals.Load())
	}
}

func TestTheDefaultWaitIsBounded(t *testing.T) {
	t.Parallel()
	occupy(t, t.Name())
	client := serve(t, service{unary: neverRuns(t)}, locking(newLocker(t), byPayload))
	_, err := client.UnaryCall(t.Context(), request(t.Name()))
	wantStatus(t, err, codes.Aborted, grpclock.ReasonBusy)
}

func TestAnOutageIsUnavailableAndOnlyTheServerSeesWhy(t *testing.T) {
	t.Parallel()
	redis, proxy := server(t).ProxiedClient(t)
	l := lockerOn(t, redis)
	proxy.Refuse()
	seen := make(chan error, 1)
	logging := grpc.UnaryInterceptor(func(ctx context.Context, req any, _ *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
		reply, err := next(ctx, req)
		seen <- err
		return reply, err
	})
	client := serve(t, service{unary: neverRuns(t)}, append(locking(l, byPayload, impatient), logging))

	_, err := client.UnaryCall(t.Context(), request(t.Name()))
	wantStatus(t, err, codes.Unavailable, grpclock.ReasonUnavailable)
	if got, want := status.Convert(err).Message(), (&core.Error{Key: t.Name(), Err: core.ErrUnavailable}).Error(); got != want {
		t.Errorf("the client read %q, want %q", got, want)
	}
	if err := <-seen; !errors.Is(err, core.ErrUnavailable) {
		t.Errorf("the outer interceptor saw %v, want ErrUnavailable", err)
	}
}

func TestADeadlineWhileWaitingIsDeadlineExceeded(t *testing.T) {
	t.Parallel()
	occupy(t, t.Name())
	hurry := grpc.UnaryInterceptor(func(ctx context.Context, req any, _ *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
		ctx, cancel := context.WithTimeout(ctx, 20*time.Millisecond)
		defer cancel()
		return next(ctx, req)
	})
	client := serve(t, service{unary: neverRuns(t)}, append(locking(newLocker(t), byPayload, patient), hurry))
	_, err := client.UnaryCall(t.Context(), request(t.Name()))
	wantStatus(t, err, codes.DeadlineExceeded, "")
}

func TestABadClaimIsRefusedBeforeTheHandler(t *testing.T) {
	t.Parallel()
	failing := func(err error) grpclock.ClaimFunc {
		return func(context.Context, string, any) (core.Claim, error) { return core.Key("k"), err }
	}
	tenant := grpclock.Metadata("tenant/", "Tenant")
	wrongType := grpclock.Request(func(*pb.Empty) (core.Claim, error) { return core.None(), nil })
	for name, c := range map[string]struct {
		claim  grpclock.ClaimFunc
		key    string
		md     []string
		lock   []core.Option
		code   codes.Code
		reason string
	}{
		"empty key":         {claim: byPayload, code: codes.InvalidArgument, reason: grpclock.ReasonInvalid},
		"long key":          {claim: byPayload, key: strings.Repeat("é", 1<<16), code: codes.InvalidArgument, reason: grpclock.ReasonInvalid},
		"no metadata":       {claim: tenant, code: codes.InvalidArgument, reason: grpclock.ReasonInvalid},
		"empty metadata":    {claim: tenant, md: []string{"tenant", ""}, code: codes.InvalidArgument, reason: grpclock.ReasonInvalid},
		"repeated metadata": {claim: tenant, md: []string{"tenant", "a", "tenant", "b"}, code: codes.InvalidArgument, reason: grpclock.ReasonInvalid},
		"plain error":       {claim: failing(errors.New("no \xff")), code: codes.InvalidArgument, reason: grpclock.ReasonInvalid},
		"status error":      {claim: failing(status.Error(codes.NotFound, "no")), code: codes.NotFound},
		"context error":     {claim: failing(context.DeadlineExceeded), code: codes.DeadlineExceeded},
		"wrong type":        {claim: wrongType, code: codes.Internal},
		"bad option":        {claim: byPayload, key: "k", lock: []core.Option{core.TTL(0)}, code: codes.Internal},
	} {
		t.Run(name, func(t *testing.T) {
			client := serve(t, service{unary: neverRuns(t)}, locking(newLocker(t), c.claim, grpclock.With(c.lock...)))
			_, err := client.UnaryCall(metadata.AppendToOutgoingContext(t.Context(), c.md...), request(c.key))
			wantStatus(t, err, c.code, c.reason)
		})
	}
}

func TestClaimsAndNamesFollowTheMethodAndMetadata(t *testing.T) {
	t.Parallel()
	const method = pb.TestService_UnaryCall_FullMethodName
	prefix := t.Name()
	for name, c := range map[string]struct {
		claim grpclock.ClaimFunc
		lock  []core.Option
		want  string
	}{
		"method":   {claim: grpclock.Method(prefix), want: prefix + method + " as " + method},
		"metadata": {claim: grpclock.Metadata(prefix, "Tenant"), lock: []core.Option{core.Name("own")}, want: prefix + "acme as own"},
		"listed":   {claim: grpclock.PerMethod(map[string]grpclock.ClaimFunc{method: byPayload}), want: prefix + " as " + method},
		"unlisted": {claim: grpclock.PerMethod(map[string]grpclock.ClaimFunc{"/a.B/C": byPayload})},
	} {
		t.Run(name, func(t *testing.T) {
			var got atomic.Value
			got.Store("")
			l := newLocker(t, core.Observe(core.ObserverFunc(func(_ context.Context, e core.Event) {
				got.Store(strings.Join(e.Claim.Keys(), ",") + " as " + e.Name)
			})))
			client := serve(t, service{unary: succeed}, locking(l, c.claim, grpclock.With(c.lock...)))
			_, err := client.UnaryCall(metadata.AppendToOutgoingContext(t.Context(), "tenant", "acme"), request(prefix))
			if err != nil || got.Load() != c.want {
				t.Errorf("locked %q (%v), want %q", got.Load(), err, c.want)
			}
		})
	}
}

func TestMistakesInSetUpPanicAtOnce(t *testing.T) {
	t.Parallel()
	for name, setUp := range map[string]func(){
		"short method": func() { grpclock.PerMethod(map[string]grpclock.ClaimFunc{"Transfer": byPayload}) },
		"no slash":     func() { grpclock.PerMethod(map[string]grpclock.ClaimFunc{"bank.Bank/Transfer": byPayload}) },
		"nil claim":    func() { grpclock.PerMethod(map[string]grpclock.ClaimFunc{"/bank.Bank/Transfer": nil}) },
		"nil locker":   func() { grpclock.UnaryServerInterceptor(nil, byPayload) },
		"nil trust":    func() { grpclock.UnaryTokenInterceptor(nil) },
		"negative":     func() { grpclock.RetryAfter(-1) },
	} {
		t.Run(name, func(t *testing.T) {
			defer func() {
				if got := fmt.Sprint(recover()); !strings.HasPrefix(got, "grpclock: ") {
					t.Errorf("recovered %s, want a panic that names the mistake", got)
				}
			}()
			setUp()
		})
	}
}

func TestALossReplacesTheReplyAndIsNeverRetried(t *testing.T) {
	t.Parallel()
	for name, result := range map[string]func(context.Context) error{
		"success":   succeed,
		"cancelled": context.Context.Err,
		"aborted":   func(context.Context) error { return status.Error(codes.Aborted, "again") },
	} {
		t.Run(name, func(t *testing.T) {
			l, key := newLocker(t), t.Name()
			var runs atomic.Int64
			client := serve(t, service{unary: func(ctx context.Context) error {
				runs.Add(1)
				breakHold(ctx, t, l, key)
				<-ctx.Done()
				return result(ctx)
			}}, locking(l, byPayload), retrying)
			reply, err := client.UnaryCall(t.Context(), request(key))
			wantStatus(t, err, codes.Internal, grpclock.ReasonLost)
			if reply != nil || runs.Load() != 1 {
				t.Errorf("got reply %v after %d runs, want none after 1", reply, runs.Load())
			}
		})
	}
}

func TestALossFurtherDownIsNeverRetriedEither(t *testing.T) {
	t.Parallel()
	l := newLocker(t)
	var runs atomic.Int64
	downstream := serve(t, service{unary: func(ctx context.Context) error {
		runs.Add(1)
		return l.Do(ctx, core.Key(t.Name()+"/own"), func(ctx context.Context) error {
			breakHold(ctx, t, l, t.Name()+"/own")
			<-ctx.Done()
			return nil
		})
	}}, locking(l, byPayload), retrying)
	upstream := serve(t, service{unary: func(ctx context.Context) error {
		_, err := downstream.UnaryCall(ctx, request(t.Name()+"/down"))
		return err
	}}, locking(newLocker(t), byPayload), retrying)

	_, err := upstream.UnaryCall(t.Context(), request(t.Name()))
	wantStatus(t, err, codes.Internal, grpclock.ReasonLost)
	if runs.Load() != 1 {
		t.Errorf("the work ran %d times, want 1", runs.Load())
	}
}

func TestAHandlersErrorPassesAndItsPanicUnlocks(t *testing.T) {
	t.Parallel()
	l := newLocker(t)
	var calls atomic.Int64
	recovery := grpc.UnaryInterceptor(func(ctx context.Context, req any, _ *grpc.UnaryServerInfo, next grpc.UnaryHandler) (_ any, err error) {
		defer func() {
			if recover() != nil {
				err = status.Error(codes.DataLoss, "panicked")
			}
		}()
		return next(ctx, req)
	})
	client := serve(t, service{unary: func(context.Context) error {
		if calls.Add(1) == 2 {
			panic("boom")
		}
		return status.Error(codes.NotFound, "no")
	}}, append(locking(l, byPayload), recovery))
	for _, want := range []codes.Code{codes.NotFound, codes.DataLoss} {
		_, err := client.UnaryCall(t.Context(), request(t.Name()))
		wantStatus(t, err, want, "")
		wantFree(t, l, t.Name())
	}
}

func TestACancelledCallHoldsUntilItsHandlerReturns(t *testing.T) {
	t.Parallel()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	other, tried := newLocker(t), make(chan error)
	client := serve(t, service{unary: func(held context.Context) error {
		cancel()
		<-held.Done()
		tried <- other.Do(t.Context(), core.Key(t.Name()), succeed, core.Wait(50*time.Millisecond))
		return nil
	}}, locking(newLocker(t), byPayload))
	_, err := client.UnaryCall(ctx, request(t.Name()))
	wantStatus(t, err, codes.Canceled, "")
	if err := <-tried; !errors.Is(err, core.ErrBusy) {
		t.Errorf("while the handler ran, another got %v, want ErrBusy", err)
	}
	must(t, other.Do(t.Context(), core.Key(t.Name()), succeed))
}

// BenchmarkUnary shows what the interceptor adds to a bare lock cycle.
func BenchmarkUnary(b *testing.B) {
	l, req := core.New(memstore.New()), request("k")
	b.Run("lock", func(b *testing.B) {
		for b.Loop() {
			must(b, l.Do(context.Background(), core.Key("k"), succeed))
		}
	})
	b.Run("interceptor", func(b *testing.B) {
		intercept := grpclock.UnaryServerInterceptor(l, byPayload)
		info := &grpc.UnaryServerInfo{FullMethod: pb.TestService_UnaryCall_FullMethodName}
		for b.Loop() {
			_, err := intercept(context.Background(), req, info, func(context.Context, any) (any, error) { return req, nil })
			must(b, err)
		}
	})
}
