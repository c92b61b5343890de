package grpclock_test

import (
	"context"
	"net"
	"testing"

	"github.com/redis/go-redis/v9"
	"go.uber.org/goleak"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	pb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/status"

	"github.com/pawl-go/pawl/core"
	"github.com/pawl-go/pawl/core/redisstore"
	"github.com/pawl-go/pawl/grpclock"
	"github.com/pawl-go/pawl/internal/rig"
)

var server = rig.Shared(func(tb rig.TB) *rig.Redis { return rig.StartRedis(tb) })

func TestMain(m *testing.M) { goleak.VerifyTestMain(rig.Main(m)) }

// newLocker returns the Locker of a new replica. Tests keep apart by key.
func newLocker(t *testing.T, opts ...core.Option) *core.Locker {
	t.Helper()
	return lockerOn(t, server(t).Client(t), opts...)
}

func lockerOn(t *testing.T, client *redis.Client, opts ...core.Option) *core.Locker {
	t.Helper()
	store, err := redisstore.New(t.Context(), client)
	must(t, err)
	t.Cleanup(func() { _ = store.Close() })
	return core.New(store, opts...)
}

type (
	duplexServer = grpc.BidiStreamingServer[pb.StreamingOutputCallRequest, pb.StreamingOutputCallResponse]
	outputServer = grpc.ServerStreamingServer[pb.StreamingOutputCallResponse]
)

// service is gRPC's test service, with the handlers that a test gives it.
type service struct {
	pb.UnimplementedTestServiceServer
	unary  func(context.Context) error
	output func(outputServer) error
	duplex func(duplexServer) error
}

func (s service) UnaryCall(ctx context.Context, _ *pb.SimpleRequest) (*pb.SimpleResponse, error) {
	return &pb.SimpleResponse{}, s.unary(ctx)
}

func (s service) StreamingOutputCall(_ *pb.StreamingOutputCallRequest, stream outputServer) error {
	return s.output(stream)
}

func (s service) FullDuplexCall(stream duplexServer) error { return s.duplex(stream) }

// byPayload claims the key in the body of any of the service's requests.
var byPayload = grpclock.Request(func(req interface{ GetPayload() *pb.Payload }) (core.Claim, error) {
	return core.Key(string(req.GetPayload().GetBody())), nil
})

func request(key string) *pb.SimpleRequest {
	return &pb.SimpleRequest{Payload: &pb.Payload{Body: []byte(key)}}
}

func message(key string) *pb.StreamingOutputCallRequest {
	return &pb.StreamingOutputCallRequest{Payload: &pb.Payload{Body: []byte(key)}}
}

// locking installs both interceptors.
func locking(l *core.Locker, claim grpclock.ClaimFunc, opts ...grpclock.Option) []grpc.ServerOption {
	return []grpc.ServerOption{
		grpc.ChainUnaryInterceptor(grpclock.UnaryServerInterceptor(l, claim, opts...)),
		grpc.ChainStreamInterceptor(grpclock.StreamServerInterceptor(l, claim, opts...)),
	}
}

var (
	patient   = grpclock.With(core.Wait(core.Forever))
	impatient = grpclock.With(core.Wait(0))
)

// retrying gives a client a policy that would repeat every failure of a lock.
var retrying = grpc.WithDefaultServiceConfig(`{"methodConfig": [{"name": [{}], "retryPolicy": {
	"maxAttempts": 5, "initialBackoff": "0.001s", "maxBackoff": "0.001s", "backoffMultiplier": 1,
	"retryableStatusCodes": ["ABORTED", "UNAVAILABLE", "INTERNAL", "UNKNOWN"]}}]}`)

// serve starts a replica on loopback, and returns a client of it.
func serve(tb testing.TB, svc service, opts []grpc.ServerOption, dial ...grpc.DialOption) pb.TestServiceClient {
	tb.Helper()
	listener, err := new(net.ListenConfig).Listen(tb.Context(), "tcp", "127.0.0.1:0")
	must(tb, err)
	s := grpc.NewServer(append(opts, grpc.WaitForHandlers(true))...)
	pb.RegisterTestServiceServer(s, svc)
	go func() { _ = s.Serve(listener) }()
	tb.Cleanup(s.Stop)
	dial = append([]grpc.DialOption{grpc.WithTransportCredentials(insecure.NewCredentials())}, dial...)
	conn, err := grpc.NewClient(listener.Addr().String(), dial...)
	must(tb, err)
	tb.Cleanup(func() { _ = conn.Close() })
	return pb.NewTestServiceClient(conn)
}

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

func wantStatus(t *testing.T, err error, code codes.Code, reason string) {
	t.Helper()
	if status.Code(err) != code || grpclock.Reason(err) != reason {
		t.Errorf("got %v with reason %q, want %v with reason %q", err, grpclock.Reason(err), code, reason)
	}
}

// occupy holds key in another replica, until the result is called.
func occupy(t *testing.T, key string) func() error {
	t.Helper()
	_, unlock, err := newLocker(t).Lock(t.Context(), core.Key(key))
	must(t, err)
	t.Cleanup(func() { _ = unlock() })
	return unlock
}

func wantFree(t *testing.T, l *core.Locker, key string) {
	t.Helper()
	if info, err := l.Inspect(t.Context(), key); err != nil || info.Holding != 0 {
		t.Errorf("%q has %d holders (%v), want none", key, info.Holding, err)
	}
}

// breakHold breaks the hold of key in ctx, as an operator would.
func breakHold(ctx context.Context, t *testing.T, l *core.Locker, key string) {
	t.Helper()
	token, _ := core.Token(ctx, key)
	if ok, err := l.Break(context.WithoutCancel(ctx), key, token); !ok {
		t.Errorf("Break(%q, %d) found no hold: %v", key, token, err)
	}
}

func neverRuns(t *testing.T) func(context.Context) error {
	return func(context.Context) error {
		t.Error("the handler ran")
		return nil
	}
}

func succeed(context.Context) error { return nil }
