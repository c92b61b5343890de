package main

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/gin-gonic/gin"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health/grpc_health_v1"

	"github.com/pawl-go/pawl/core"
	"github.com/pawl-go/pawl/ginlock"
	"github.com/pawl-go/pawl/grpclock"
	"github.com/pawl-go/pawl/otel"
)

// A front starts one replica of a service whose handler takes its lock in the
// given way, or through the adapter if l is set, and returns a caller of it.
type front func(sc *scope, l *core.Locker, lock client) client

// inHandler is the lock of a handler that an adapter has locked already.
func inHandler(_ context.Context, _ string, work func()) error {
	work()
	return nil
}

// noLock shows the most that any lock could reach behind a framework.
var noLock = library{"no lock", func() client { return inHandler }}

var patient = core.Wait(core.Forever) // as the peers are

func adapterLoads() []load {
	return append(append(frontLoads("gin", ginFront), frontLoads("gRPC", grpcFront)...),
		load{name: "Cost of otel, distinct keys, 64 goroutines", setUp: otelCost(distinctKeys)},
		load{name: "Cost of otel, one goroutine", setUp: otelCost(crowd{clients: 1, goroutines: 1})})
}

func frontLoads(name string, serve front) []load {
	adapter := func(sc *scope, addr string) library {
		return library{ourName, func() client { return serve(sc, redisLocker(sc, addr), inHandler) }}
	}
	behind := func(sc *scope, lib library) library {
		return library{lib.name, func() client { return serve(sc, nil, lib.open()) }}
	}
	versus := func(c crowd) func(*scope, *servers) []contender {
		return func(sc *scope, s *servers) []contender {
			libraries := []library{adapter(sc, s.redis().Addr)}
			for _, peer := range peers(sc, s.redis().Addr, true) {
				libraries = append(libraries, behind(sc, peer))
			}
			return append(c.contenders(libraries...), c.unchecked().contenders(behind(sc, noLock))...)
		}
	}
	return []load{
		{name + ": 1,000 keys, Zipf, 4x16", true, versus(skewedKeys)},
		{name + ": one key, 4x16", true, versus(hotKey)},
		{"Cost of the " + name + " adapter, distinct keys, 64 goroutines", false, func(sc *scope, s *servers) []contender {
			bare := behind(sc, pawl(sc, s.redis().Addr))
			bare.name = "Do in the handler"
			return distinctKeys.contenders(bare, adapter(sc, s.redis().Addr))
		}},
	}
}

// errands carries each caller's work to the handler, by a number in the request.
type errands struct {
	last atomic.Int64
	work sync.Map
}

func (e *errands) send(work func(), request func(number string) error) error {
	number := strconv.FormatInt(e.last.Add(1), 10)
	e.work.Store(number, work)
	defer e.work.Delete(number)
	return request(number)
}

func (e *errands) run(ctx context.Context, lock client, key, number string) error {
	return lock(ctx, key, func() {
		found, _ := e.work.Load(number)
		if work, ok := found.(func()); ok { // else the caller has gone
			work()
		}
	})
}

func ginFront(sc *scope, l *core.Locker, lock client) client {
	gin.SetMode(gin.ReleaseMode)
	var e errands
	router := gin.New()
	if l != nil {
		router.Use(ginlock.Middleware(l, ginlock.Param("", "key"), ginlock.With(patient)))
	}
	router.POST("/:errand/:key", func(c *gin.Context) {
		if e.run(c.Request.Context(), lock, c.Param("key"), c.Param("errand")) != nil {
			c.Status(http.StatusServiceUnavailable)
			return
		}
		c.Status(http.StatusNoContent)
	})
	server := httptest.NewServer(router)
	sc.Cleanup(server.Close)
	caller := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: peerPool}}

	return func(ctx context.Context, key string, work func()) error {
		return e.send(work, func(number string) error {
			reply, err := caller.Do(must(http.NewRequestWithContext(ctx, http.MethodPost, server.URL+"/"+number+"/"+key, nil)))
			if err != nil {
				return err
			}
			defer reply.Body.Close()
			if reply.StatusCode != http.StatusNoContent {
				return fmt.Errorf("the reply is %s", reply.Status)
			}
			return nil
		})
	}
}

// errandServer borrows gRPC's health service, whose request is one string.
type errandServer struct {
	grpc_health_v1.UnimplementedHealthServer
	errands
	lock client
}

func (s *errandServer) Check(ctx context.Context, req *grpc_health_v1.HealthCheckRequest) (*grpc_health_v1.HealthCheckResponse, error) {
	key, number, _ := strings.Cut(req.GetService(), " ")
	return &grpc_health_v1.HealthCheckResponse{}, s.run(ctx, s.lock, key, number)
}

func grpcFront(sc *scope, l *core.Locker, lock client) client {
	var opts []grpc.ServerOption
	if l != nil {
		claim := grpclock.Request(func(req *grpc_health_v1.HealthCheckRequest) (core.Claim, error) {
			key, _, _ := strings.Cut(req.GetService(), " ")
			return core.Key(key), nil
		})
		opts = append(opts, grpc.UnaryInterceptor(grpclock.UnaryServerInterceptor(l, claim, grpclock.With(patient))))
	}
	server, service := grpc.NewServer(opts...), &errandServer{lock: lock}
	grpc_health_v1.RegisterHealthServer(server, service)
	listener := must(new(net.ListenConfig).Listen(context.Background(), "tcp", "127.0.0.1:0"))
	go func() { _ = server.Serve(listener) }()
	sc.Cleanup(server.Stop)
	conn := own(sc, must(grpc.NewClient(listener.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials()))))
	caller := grpc_health_v1.NewHealthClient(conn)

	return func(ctx context.Context, key string, work func()) error {
		return service.send(work, func(number string) error {
			_, err := caller.Check(ctx, &grpc_health_v1.HealthCheckRequest{Service: key + " " + number})
			return err
		})
	}
}

func otelCost(c crowd) func(*scope, *servers) []contender {
	return func(sc *scope, s *servers) []contender {
		observed := func(name string, opts ...otel.Option) library {
			meters := sdkmetric.NewMeterProvider(sdkmetric.WithReader(sdkmetric.NewManualReader()))
			lib := pawl(sc, s.redis().Addr, otel.Observe(append(opts, otel.WithMeterProvider(meters))...))
			lib.name = name
			return lib
		}
		sampled := func(share float64) otel.Option {
			return otel.WithTracerProvider(sdktrace.NewTracerProvider(sdktrace.WithSampler(sdktrace.TraceIDRatioBased(share))))
		}
		return c.contenders(pawl(sc, s.redis().Addr),
			observed("metrics"), observed("metrics, and 1% of traces", sampled(0.01)), observed("metrics, and all traces", sampled(1)))
	}
}
