package asynqlock_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"
	"github.com/robfig/cron/v3"

	"github.com/pawl-go/pawl/asynqlock"
	"github.com/pawl-go/pawl/core"
	"github.com/pawl-go/pawl/core/memstore"
	"github.com/pawl-go/pawl/cronlock"
)

func ExampleOnce() {
	locks, mux := core.New(memstore.New()), asynq.NewServeMux()

	mux.Use(asynqlock.Once(locks, func(t *asynq.Task) (string, error) {
		if t.Type() != "charge" {
			return "", asynqlock.ErrExempt
		}
		return "charge/" + string(t.Payload()), nil
	}, 24*time.Hour))

	mux.HandleFunc("charge", func(_ context.Context, t *asynq.Task) error {
		fmt.Printf("charged order %s\n", t.Payload())
		return nil
	})
	for _, order := range []string{"7", "7", "8"} {
		if err := mux.ProcessTask(context.Background(), asynq.NewTask("charge", []byte(order))); err != nil {
			log.Fatal(err)
		}
	}
	// Output:
	// charged order 7
	// charged order 8
}

func ExampleClient() {
	ctx, locks := context.Background(), core.New(memstore.New())
	rdb := redis.NewClient(&redis.Options{Addr: "localhost:6379"})
	defer rdb.Close()

	client := asynqlock.NewClient(rdb, locks)
	_, err := client.Enqueue(ctx, "reindex/42", asynq.NewTask("reindex", []byte("42")))
	if err != nil && !errors.Is(err, asynq.ErrDuplicateTask) {
		log.Fatal(err)
	}

	jobs := cronlock.New(cron.New(cron.WithLocation(time.UTC)), locks)
	if _, err := client.Schedule(jobs, "digest", "0 7 * * *", asynq.NewTask("digest", nil)); err != nil {
		log.Fatal(err)
	}
	jobs.Start()
	defer func() { <-jobs.Stop().Done() }()
}
