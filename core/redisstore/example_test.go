package redisstore_test

import (
	"context"
	"log"

	"github.com/redis/go-redis/v9"

	"github.com/pawl-go/pawl/core"
	"github.com/pawl-go/pawl/core/redisstore"
)

func ExampleNew() {
	ctx := context.Background()

	client := redis.NewClient(&redis.Options{Addr: "localhost:6379"})
	store, err := redisstore.New(ctx, client)
	if err != nil {
		log.Fatal(err)
	}
	defer store.Close()
	locks := core.New(store)

	err = locks.Do(ctx, core.Key("sku/42"), func(context.Context) error {
		log.Print("no other replica is here")
		return nil
	})
	if err != nil {
		log.Print(err)
	}
}
