package redlock_test

import (
	"context"
	"log"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/pawl-go/pawl/core"
	"github.com/pawl-go/pawl/core/redlock"
)

func ExampleNew() {
	ctx := context.Background()
	var clients []redis.UniversalClient
	for _, addr := range []string{"redis-a:6379", "redis-b:6379", "redis-c:6379"} {
		clients = append(clients, redis.NewClient(&redis.Options{Addr: addr}))
	}
	store, err := redlock.New(ctx, clients, redlock.MaxTTL(15*time.Second))
	if err != nil {
		log.Fatal(err)
	}
	defer store.Close()

	locks := core.New(store)
	err = locks.Do(ctx, core.Key("invoice/42"), func(ctx context.Context) error {
		token, _ := core.Token(ctx, "invoice/42")
		log.Println("holding with token", token)
		return nil
	})
	if err != nil {
		log.Print(err)
	}
}
