// Cron is one replica of a service with a scheduled job. Start several
// on one Redis: each tick is printed by one of them, whichever you stop.
//
//	go run ./examples/cron -redis localhost:6379
package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/robfig/cron/v3"

	"github.com/pawl-go/pawl/core"
	"github.com/pawl-go/pawl/core/redisstore"
	"github.com/pawl-go/pawl/cronlock"
)

func main() {
	addr := flag.String("redis", "localhost:6379", "the address of Redis")
	spec := flag.String("spec", "@every 2s", "when the job runs")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if err := run(ctx, *addr, *spec, os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, addr, spec string, out io.Writer) error {
	rdb := redis.NewClient(&redis.Options{Addr: addr})
	defer rdb.Close()
	store, err := redisstore.New(ctx, rdb)
	if err != nil {
		return err
	}
	defer store.Close()
	locks := core.New(store)

	report := func(ctx context.Context) error {
		token, _ := core.Token(ctx, cronlock.Key("report"))
		_, err := fmt.Fprintf(out, "%s token %d\n", cronlock.Tick(ctx).Format(time.TimeOnly), token)
		return err
	}

	jobs := cronlock.New(cron.New(cron.WithLocation(time.UTC)), locks)
	if _, err := jobs.AddFunc("report", spec, report); err != nil {
		return err
	}
	jobs.Start()
	<-ctx.Done()
	<-jobs.Stop().Done()
	return nil
}
