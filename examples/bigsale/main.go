// Bigsale is a sale with too many buyers to put a lock in their way.
//
// One replica warms the stock into Redis, in segments, under a lock. Each buyer
// then takes a unit with an atomic decrement, and asynq workers save the orders
// through Once and the fence.
//
//	go run ./examples/bigsale -redis localhost:6379
//
// That runs a whole sale in a temporary database. To add workers, and kill them
// as you like, give them the same sale and database:
//
//	go run ./examples/bigsale -sale spring -db spring.db -worker
//	go run ./examples/bigsale -sale spring -db spring.db
package main

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"flag"
	"fmt"
	"log"
	"net/url"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"
	_ "modernc.org/sqlite"

	"github.com/pawl-go/pawl/core"
	"github.com/pawl-go/pawl/core/redisstore"
	"github.com/pawl-go/pawl/sqlfence"
)

func main() {
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	addr := flag.String("redis", "localhost:6379", "the address of Redis")
	name := flag.String("sale", "", "the sale's name (default a new one)")
	file := flag.String("db", "", "the sale's SQLite file (default a temporary one)")
	stock := flag.Int("stock", 1000, "units for sale")
	buyers := flag.Int("buyers", 5000, "buyers who want one each")
	worker := flag.Bool("worker", false, "only save orders, until interrupted")
	flag.Parse()

	switch {
	case *stock < 0 || *buyers < 0:
		return errors.New("-stock and -buyers must be at least 0")
	case (*name == "") != (*file == "") || *worker && *name == "":
		return errors.New("-sale and -db go together, and -worker needs them")
	case *name == "":
		dir, err := os.MkdirTemp("", "bigsale")
		if err != nil {
			return err
		}
		defer os.RemoveAll(dir)
		*name, *file = rand.Text(), filepath.Join(dir, "sale.db")
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	s, err := openSale(ctx, *name, *addr, *file)
	if err != nil {
		return err
	}
	defer s.close()
	server, err := s.startWorker(s.save)
	if err != nil {
		return err
	}
	defer server.Shutdown()
	if *worker {
		<-ctx.Done()
		return nil
	}

	if err := s.sell(ctx, *stock, *buyers); err != nil {
		return err
	}
	orders, err := s.settle(ctx)
	if err == nil {
		fmt.Printf("%d buyers, %d orders saved\n", *buyers, orders)
	}
	return err
}

// A sale is one replica's connections.
type sale struct {
	name  string
	rdb   *redis.Client
	db    *sql.DB
	store *redisstore.Store
	locks *core.Locker
	guard *sqlfence.Guard
	tasks *asynq.Client
}

func openSale(ctx context.Context, name, addr, file string) (*sale, error) {
	db, err := sql.Open("sqlite", "file:"+url.PathEscape(file)+"?_pragma=busy_timeout(30000)&_pragma=journal_mode(WAL)")
	if err != nil {
		return nil, err
	}
	db.SetMaxOpenConns(1) // SQLite has one writer
	rdb := redis.NewClient(&redis.Options{Addr: addr})
	s := &sale{name: name, rdb: rdb, db: db, guard: sqlfence.New(db, sqlfence.SQLite), tasks: asynq.NewClientFromRedisClient(rdb)}

	if _, err = db.ExecContext(ctx, schema); err == nil {
		err = s.guard.Migrate(ctx)
	}
	if err == nil {
		s.store, err = redisstore.New(ctx, rdb)
	}
	if err != nil {
		return nil, errors.Join(err, rdb.Close(), db.Close())
	}
	// A short lease, so that the orders of a dead worker are soon free.
	s.locks = core.New(s.store, core.TTL(2*time.Second))
	return s, nil
}

func (s *sale) close() {
	if err := errors.Join(s.store.Close(), s.rdb.Close(), s.db.Close()); err != nil {
		log.Print(err)
	}
}

// sell stands in for a shop's front end and its crowd.
func (s *sale) sell(ctx context.Context, stock, buyers int) error {
	if err := s.warm(ctx, stock); err != nil {
		return err
	}
	crowd, ctx := errgroup.WithContext(ctx)
	crowd.SetLimit(32)
	for i := range buyers {
		crowd.Go(func() error {
			if err := s.buy(ctx, fmt.Sprint("buyer", i)); !errors.Is(err, errSoldOut) {
				return err
			}
			return nil
		})
	}
	return crowd.Wait()
}
