// Metrics serves Pawl's metrics for Prometheus at /metrics, and its panel at
// /locks, while it runs some work that has every kind of trouble.
//
//	go run ./examples/metrics
//	prometheus --config.file examples/metrics/prometheus.yml
package main

import (
	"context"
	"errors"
	"flag"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	otelprom "go.opentelemetry.io/otel/exporters/prometheus"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"

	"github.com/pawl-go/pawl/core"
	"github.com/pawl-go/pawl/internal/storeurl"
	pawlotel "github.com/pawl-go/pawl/otel"
	"github.com/pawl-go/pawl/otel/panel"
)

func main() {
	url := flag.String("store", "memory://", "the URL of the lock store")
	addr := flag.String("addr", "127.0.0.1:9464", "the address to serve on")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := run(ctx, *url, *addr)
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

// run serves until ctx ends.
func run(ctx context.Context, url, addr string) error {
	store, closeStore, err := storeurl.Open(ctx, url)
	if err != nil {
		return err
	}
	defer closeStore() //nolint:errcheck // the program is ending

	registry := prometheus.NewRegistry()
	exporter, err := otelprom.New(otelprom.WithRegisterer(registry))
	if err != nil {
		return err
	}
	meters := sdkmetric.NewMeterProvider(sdkmetric.WithReader(exporter))
	page := panel.New(store)
	locks := core.New(store, pawlotel.Observe(pawlotel.WithMeterProvider(meters)), page.Observe())

	mux := http.NewServeMux()
	mux.Handle("/metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	mux.Handle("/locks", page)

	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", addr)
	if err != nil {
		return err
	}
	server := &http.Server{Handler: mux, ReadHeaderTimeout: 5 * time.Second}
	go server.Serve(listener) //nolint:errcheck // it ends with Close
	log.Printf("serving http://%[1]s/metrics and http://%[1]s/locks", listener.Addr())
	return errors.Join(work(ctx, locks), server.Close())
}
