package doctest_test

import (
	"context"
	"crypto/tls"
	"database/sql"
	"errors"
	"log"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"
	"github.com/robfig/cron/v3"
	"google.golang.org/grpc"

	"github.com/pawl-go/pawl/core"
	"github.com/pawl-go/pawl/core/redisstore"
	"github.com/pawl-go/pawl/cronlock"
	"github.com/pawl-go/pawl/ginlock"
	"github.com/pawl-go/pawl/sqlfence"
)

// These examples are the snippets of pages that span several packages. They are
// compiled, and not run.

func Example_readme() {
	var (
		ctx        = context.Background()
		db         *sql.DB
		r          *gin.Engine
		pay        gin.HandlerFunc
		sendReport func(context.Context) error
	)

	store, err := redisstore.New(ctx, redis.NewClient(&redis.Options{Addr: "localhost:6379"}))
	if err != nil {
		log.Fatal(err)
	}
	locks := core.New(store)

	r.POST("/orders/:id/pay", ginlock.Middleware(locks, ginlock.IntParam("order/", "id")), pay)

	jobs := cronlock.New(cron.New(), locks)
	if _, err := jobs.AddFunc("report", "CRON_TZ=UTC 0 3 * * *", sendReport); err != nil {
		log.Fatal(err)
	}
	jobs.Start()

	guard := sqlfence.New(db, sqlfence.Postgres) // guard.Migrate creates its table
	sku := core.Key("sku/42")
	err = locks.Do(ctx, sku, func(ctx context.Context) error {
		return guard.Tx(ctx, sku, func(ctx context.Context, tx *sql.Tx) error {
			_, err := tx.ExecContext(ctx, "UPDATE stock SET n = n - 1 WHERE sku = 42")
			return err
		})
	})
	log.Print(err)
}

func Example_oneServer() {
	ctx := context.Background()

	client := redis.NewClient(&redis.Options{
		Addr:      "redis:6379",
		Username:  "shop",
		Password:  os.Getenv("REDIS_PASSWORD"),
		TLSConfig: &tls.Config{},
	})
	store, err := redisstore.New(ctx, client)
	if err != nil {
		log.Fatal(err)
	}
	defer store.Close()
	locks := core.New(store)

	log.Print(locks.Shutdown(ctx))
}

func Example_sentinel() {
	client := redis.NewFailoverClient(&redis.FailoverOptions{
		MasterName:    "locks",
		SentinelAddrs: []string{"sentinel-1:26379", "sentinel-2:26379", "sentinel-3:26379"},
	})
	log.Print(redisstore.New(context.Background(), client))
}

func Example_cluster() {
	client := redis.NewClusterClient(&redis.ClusterOptions{
		Addrs: []string{"redis-1:6379", "redis-2:6379", "redis-3:6379"},
	})
	log.Print(redisstore.New(context.Background(), client))
}

func Example_shutdown() {
	var (
		httpServer  *http.Server
		grpcServer  *grpc.Server
		asynqServer *asynq.Server
		jobs        *cronlock.Cron
		locks       *core.Locker
		store       *redisstore.Store
		client      *redis.Client
	)

	signalled, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, os.Interrupt)
	defer stop()
	<-signalled.Done()

	ctx, cancel := context.WithTimeout(context.Background(), 25*time.Second)
	defer cancel()
	context.AfterFunc(ctx, grpcServer.Stop) // GracefulStop has no deadline of its own

	jobs.Stop()
	err := httpServer.Shutdown(ctx)
	grpcServer.GracefulStop()
	asynqServer.Shutdown()
	err = errors.Join(err, locks.Shutdown(ctx), store.Close(), client.Close())

	log.Print(err)
}
