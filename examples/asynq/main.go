// Asynq is one replica of a service that pays invoices. Each replica
// enqueues the same four invoices, and schedules the same statement. Start
// several on one Redis: each invoice is paid once a day, an account makes one
// payment at a time, and there is one statement a tick.
//
//	go run ./examples/asynq -redis localhost:6379
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"
	"github.com/robfig/cron/v3"

	"github.com/pawl-go/pawl/asynqlock"
	"github.com/pawl-go/pawl/core"
	"github.com/pawl-go/pawl/core/redisstore"
	"github.com/pawl-go/pawl/cronlock"
)

type payment struct{ Invoice, Account string }

func decode(t *asynq.Task) (p payment, err error) {
	err = json.Unmarshal(t.Payload(), &p)
	return p, err
}

func account(t *asynq.Task) (core.Claim, error) {
	if t.Type() != "pay" {
		return core.None(), nil
	}
	p, err := decode(t)
	return core.Key("account/" + p.Account), err
}

func invoice(t *asynq.Task) (string, error) {
	if t.Type() != "pay" {
		return "", asynqlock.ErrExempt
	}
	p, err := decode(t)
	return "invoice/" + p.Invoice, err
}

func main() {
	addr := flag.String("redis", "localhost:6379", "the address of Redis")
	spec := flag.String("spec", "@every 5s", "when a statement is sent")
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

	server := asynq.NewServerFromRedisClient(rdb, asynqlock.Config(asynq.Config{Concurrency: 10}))
	mux := asynq.NewServeMux()
	mux.Use(asynqlock.Middleware(locks, account))
	mux.Use(asynqlock.Once(locks, invoice, 24*time.Hour))
	mux.HandleFunc("pay", func(_ context.Context, t *asynq.Task) error {
		_, err := fmt.Fprintf(out, "paid %s\n", t.Payload())
		return err
	})
	mux.HandleFunc("statement", func(context.Context, *asynq.Task) error {
		_, err := fmt.Fprintln(out, "sent a statement")
		return err
	})
	if err := server.Start(mux); err != nil {
		return err
	}

	err = produce(ctx, asynqlock.NewClient(rdb, locks), cronlock.New(cron.New(), locks), spec)

	server.Shutdown()
	grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
	defer cancel()
	return errors.Join(err, locks.Shutdown(grace))
}

// produce enqueues the invoices, and then statements until ctx ends.
func produce(ctx context.Context, client *asynqlock.Client, jobs *cronlock.Cron, spec string) error {
	for _, p := range []payment{{"1", "ada"}, {"2", "ada"}, {"3", "ada"}, {"4", "bo"}} {
		payload, err := json.Marshal(p)
		if err != nil {
			return err
		}
		_, err = client.Enqueue(context.WithoutCancel(ctx), "invoice/"+p.Invoice, asynq.NewTask("pay", payload))
		if err != nil && !errors.Is(err, asynq.ErrDuplicateTask) {
			return err
		}
	}
	if _, err := client.Schedule(jobs, "statement", spec, asynq.NewTask("statement", nil)); err != nil {
		return err
	}
	jobs.Start()
	<-ctx.Done()
	<-jobs.Stop().Done()
	return nil
}
