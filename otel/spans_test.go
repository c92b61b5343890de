package otel_test

import (
	"context"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"testing"
	"time"

	"github.com/gin-gonic/gin"
	"go.opentelemetry.io/contrib/instrumentation/github.com/gin-gonic/gin/otelgin"
	"go.opentelemetry.io/contrib/instrumentation/google.golang.org/grpc/otelgrpc"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	pb "google.golang.org/grpc/interop/grpc_testing"

	"github.com/pawl-go/pawl/core"
	"github.com/pawl-go/pawl/ginlock"
	"github.com/pawl-go/pawl/grpclock"
)

func (w *world) work(ctx context.Context) {
	_, span := w.traces.Tracer("test").Start(ctx, "work")
	span.End()
}

func attr(span sdktrace.ReadOnlySpan, key attribute.Key) attribute.Value {
	set := attribute.NewSet(span.Attributes()...)
	value, _ := set.Value(key)
	return value
}

// wantNesting checks the spans of one request, which end in a known order.
func (w *world) wantNesting(name string) {
	w.Helper()
	spans := w.spans.Ended()
	if len(spans) != 4 {
		w.Fatalf("got %d spans, want 4", len(spans))
	}
	wait, work, hold, server := spans[0], spans[1], spans[2], spans[3]
	if wait.Name() != "pawl.wait" || hold.Name() != "pawl.hold" {
		w.Errorf("the spans are %q and %q", wait.Name(), hold.Name())
	}
	for child, parent := range map[sdktrace.ReadOnlySpan]sdktrace.ReadOnlySpan{wait: server, hold: server, work: hold} {
		if !child.Parent().Equal(parent.SpanContext()) {
			w.Errorf("%q is not a child of %q", child.Name(), parent.Name())
		}
	}
	if got := attr(hold, "pawl.name").AsString(); got != name {
		w.Errorf("the name is %q, want %q", got, name)
	}
}

func TestSpansNestUnderOtelgin(t *testing.T) {
	w := newWorld(t)
	gin.SetMode(gin.TestMode)
	r := gin.New()
	r.Use(otelgin.Middleware("shop", otelgin.WithTracerProvider(w.traces)))
	r.GET("/orders/:id", ginlock.Middleware(w.locks, ginlock.Param("order/", "id")), func(c *gin.Context) { w.work(c.Request.Context()) })
	r.ServeHTTP(httptest.NewRecorder(), httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/orders/7", nil))
	w.wantNesting("/orders/:id")
}

type service struct {
	pb.UnimplementedTestServiceServer
	w *world
}

func (s service) EmptyCall(ctx context.Context, req *pb.Empty) (*pb.Empty, error) {
	s.w.work(ctx)
	return req, nil
}

func TestSpansNestUnderOtelgrpc(t *testing.T) {
	w := newWorld(t)
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	w.must(err)
	server := grpc.NewServer(
		grpc.StatsHandler(otelgrpc.NewServerHandler(otelgrpc.WithTracerProvider(w.traces))),
		grpc.ChainUnaryInterceptor(grpclock.UnaryServerInterceptor(w.locks, grpclock.Method(""))))
	pb.RegisterTestServiceServer(server, service{w: w})
	go func() { _ = server.Serve(listener) }()
	conn, err := grpc.NewClient(listener.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials()))
	w.must(err)
	_, err = pb.NewTestServiceClient(conn).EmptyCall(t.Context(), &pb.Empty{})
	w.must(err)
	w.must(conn.Close())
	server.GracefulStop()
	w.wantNesting(pb.TestService_EmptyCall_FullMethodName)
}

func TestOutagesAndLossesAreSpanErrorsAndBusyIsNot(t *testing.T) {
	inBubble(t, func(w *world) {
		odd := core.Key("k\xff")
		_ = w.locks.Do(w.Context(), odd, func(context.Context) error {
			_ = w.locks.Do(w.Context(), odd, lasting(0), core.Wait(0))
			time.Sleep(2 * time.Second)
			return nil
		}, core.MaxHold(time.Second))
		w.store.SetDown(true)
		_ = w.locks.Do(w.Context(), odd, lasting(0), core.Wait(0))
		w.store.SetDown(false)
		w.must(w.locks.Shutdown(w.Context()))

		var got []string
		for _, span := range w.spans.Ended() {
			if span.Status().Code == codes.Error {
				got = append(got, span.Name()+" failed: "+attr(span, "error.type").AsString())
			} else {
				got = append(got, span.Name()+" "+attr(span, "pawl.outcome").AsString())
			}
			if keys := attr(span, "pawl.keys").AsStringSlice(); !slices.Equal(keys, []string{"k\uFFFD"}) {
				w.Errorf("%s has keys %q", span.Name(), keys)
			}
		}
		if want := []string{"pawl.wait acquired", "pawl.wait busy", "pawl.hold failed: max_hold", "pawl.wait failed: unavailable"}; !slices.Equal(got, want) {
			w.Errorf("got spans %q, want %q", got, want)
		}
	})
}

func TestBothSpansDescribeTheCallAndOnlyTheWaitHasAnOutcome(t *testing.T) {
	inBubble(t, func(w *world) {
		w.must(w.locks.Do(w.Context(), key, lasting(0)))
		w.must(w.locks.Shutdown(w.Context()))
		wait, hold := w.spans.Ended()[0], w.spans.Ended()[1]
		shared := []attribute.KeyValue{
			attribute.String("pawl.name", "n"), attribute.StringSlice("pawl.keys", []string{"k"}), attribute.Int("pawl.key_count", 1),
			attribute.Bool("pawl.exclusive", true), attribute.Bool("pawl.nested", false), attribute.Bool("pawl.standby", false),
		}
		for span, attrs := range map[sdktrace.ReadOnlySpan][]attribute.KeyValue{
			wait: append(slices.Clone(shared), attribute.String("pawl.outcome", "acquired")),
			hold: shared,
		} {
			if got, want := attribute.NewSet(span.Attributes()...), attribute.NewSet(attrs...); !got.Equals(&want) {
				w.Errorf("%s has %v, want %v", span.Name(), span.Attributes(), attrs)
			}
		}
		if links := hold.Links(); len(links) != 1 || !links[0].SpanContext.Equal(wait.SpanContext()) {
			w.Errorf("a hold with no parent has the links %v, want one to its wait", links)
		}
	})
}
