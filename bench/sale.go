package main

import (
	"context"
	"errors"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/pawl-go/pawl/core"
	"github.com/pawl-go/pawl/internal/rig"
	"github.com/pawl-go/pawl/sqlfence/pgxfence"
)

func saleLoads() []load {
	return []load{
		{name: "A sale on PostgreSQL, one item, 4x16", setUp: sales(hotKey)},
		{name: "A sale on PostgreSQL, distinct items, 64 goroutines", setUp: sales(distinctKeys)},
	}
}

// sales compares three ways to count a sale without losing an update.
func sales(c crowd) func(*scope, *servers) []contender {
	return func(sc *scope, s *servers) []contender {
		background := context.Background()
		url := rig.StartPostgres(sc, "-c", "max_connections=300").NewDatabase(sc)
		connect := func() *pgxpool.Pool {
			cfg := must(pgxpool.ParseConfig(url))
			cfg.MaxConns = 16
			pool := must(pgxpool.NewWithConfig(background, cfg))
			sc.Cleanup(pool.Close)
			return pool
		}
		admin := connect()
		must(admin.Exec(background, "CREATE TABLE sold (sku text PRIMARY KEY, n bigint)"))
		check(pgxfence.New(admin).Migrate(background))

		readThenWrite := func(ctx context.Context, tx pgx.Tx, read, sku string, work func()) error {
			var n int64
			err := tx.QueryRow(ctx, read, sku).Scan(&n)
			if errors.Is(err, pgx.ErrNoRows) { // a run's keys are new
				_, err = tx.Exec(ctx, "INSERT INTO sold VALUES ($1, 0) ON CONFLICT DO NOTHING", sku)
				return err
			} else if err != nil {
				return err
			}
			work()
			_, err = tx.Exec(ctx, "UPDATE sold SET n = $2 WHERE sku = $1", sku, n+1)
			return err
		}
		contenders := c.contenders(
			library{"Pawl on Redis, with the fence", func() client {
				locks, guard := redisLocker(sc, s.redis().Addr), pgxfence.New(connect())
				return func(ctx context.Context, sku string, work func()) error {
					return locks.Do(ctx, core.Key(sku), func(ctx context.Context) error {
						return guard.Tx(core.Detach(ctx), core.Key(sku), func(ctx context.Context, tx pgx.Tx) error {
							return readThenWrite(ctx, tx, "SELECT n FROM sold WHERE sku = $1", sku, work)
						})
					})
				}
			}},
			library{"SELECT … FOR UPDATE", func() client {
				pool := connect()
				// Cancelling a query would cost the next run a new connection.
				return func(_ context.Context, sku string, work func()) error {
					return pgx.BeginFunc(background, pool, func(tx pgx.Tx) error {
						return readThenWrite(background, tx, "SELECT n FROM sold WHERE sku = $1 FOR UPDATE", sku, work)
					})
				}
			}})
		return append(contenders, c.unchecked().contenders(library{"one statement", func() client {
			pool := connect()
			return func(_ context.Context, sku string, work func()) error {
				_, err := pool.Exec(background, "INSERT INTO sold VALUES ($1, 1) ON CONFLICT (sku) DO UPDATE SET n = sold.n + 1", sku)
				work()
				return err
			}
		}})...)
	}
}
