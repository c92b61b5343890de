package main

import (
	"context"
	"database/sql"
	"encoding/json"
	"slices"
	"time"

	"github.com/hibiken/asynq"

	"github.com/pawl-go/pawl/asynqlock"
	"github.com/pawl-go/pawl/core"
)

// The keys of orders are the last word: no unit and no buyer is in two.
const schema = `
CREATE TABLE IF NOT EXISTS sales (name TEXT PRIMARY KEY, stock INTEGER NOT NULL);
CREATE TABLE IF NOT EXISTS orders (
	sale  TEXT NOT NULL,
	buyer TEXT NOT NULL,
	unit  INTEGER NOT NULL,
	PRIMARY KEY (sale, buyer),
	UNIQUE (sale, unit)
)`

type order struct {
	Buyer string
	Unit  int
}

// buy is the buyer's whole request: it touches neither a lock nor the database.
func (s *sale) buy(ctx context.Context, buyer string) error {
	o, err := s.reserve(ctx, buyer)
	if err != nil {
		return err
	}
	return s.enqueue(ctx, o)
}

func (s *sale) enqueue(ctx context.Context, o order) error {
	payload, err := json.Marshal(o)
	if err != nil {
		return err
	}
	_, err = s.tasks.EnqueueContext(ctx, asynq.NewTask("order", payload), asynq.Queue(s.name))
	return err
}

func (s *sale) orderKey(o order) string { return "bigsale/" + s.name + "/order/" + o.Buyer }

// startWorker saves orders until the server is shut down.
func (s *sale) startWorker(save func(context.Context, order) error) (*asynq.Server, error) {
	mux := asynq.NewServeMux()
	mux.Use(asynqlock.Once(s.locks, func(t *asynq.Task) (string, error) {
		var o order
		err := json.Unmarshal(t.Payload(), &o)
		return s.orderKey(o), err
	}, 24*time.Hour))
	mux.HandleFunc("order", func(ctx context.Context, t *asynq.Task) error {
		var o order
		if err := json.Unmarshal(t.Payload(), &o); err != nil {
			return err
		}
		return save(ctx, o)
	})
	cfg := asynq.Config{Concurrency: 4, Queues: map[string]int{s.name: 1}, LogLevel: asynq.WarnLevel}
	server := asynq.NewServerFromRedisClient(s.rdb, asynqlock.Config(cfg))
	return server, server.Start(mux)
}

// save writes an order. Once keeps duplicates away from the database, and the
// fence a worker that was paused. The conflict clause is for the one repeat that
// neither stops: that after a crash between the commit and Once's mark.
func (s *sale) save(ctx context.Context, o order) error {
	return s.guard.Tx(ctx, core.Held(ctx), func(ctx context.Context, tx *sql.Tx) error {
		_, err := tx.ExecContext(ctx,
			`INSERT INTO orders VALUES (?, ?, ?) ON CONFLICT (sale, buyer) DO NOTHING`, s.name, o.Buyer, o.Unit)
		return err
	})
}

// settle returns once every reservation is an order. When the workers make no
// progress, it enqueues the rest again: a shop may have died before it enqueued,
// and asynq takes a minute or two to notice a dead worker.
func (s *sale) settle(ctx context.Context) (orders int, err error) {
	missing, err := s.reservations(ctx)
	if err != nil {
		return 0, err
	}
	for orders = len(missing); len(missing) > 0; {
		select {
		case <-time.After(time.Second):
		case <-ctx.Done():
			return 0, ctx.Err()
		}
		saved, err := s.saved(ctx)
		if err != nil {
			return 0, err
		}
		before := len(missing)
		missing = slices.DeleteFunc(missing, func(o order) bool { return saved[o] })
		if len(missing) < before {
			continue
		}
		for _, o := range missing {
			if err := s.enqueue(ctx, o); err != nil {
				return 0, err
			}
		}
	}
	return orders, nil
}

func (s *sale) saved(ctx context.Context) (map[order]bool, error) {
	rows, err := s.db.QueryContext(ctx, `SELECT buyer, unit FROM orders WHERE sale = ?`, s.name)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	saved := make(map[order]bool)
	for rows.Next() {
		var o order
		if err := rows.Scan(&o.Buyer, &o.Unit); err != nil {
			return nil, err
		}
		saved[o] = true
	}
	return saved, rows.Err()
}
