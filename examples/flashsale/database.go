package main

import (
	"context"
	"database/sql"
	"errors"
	"strings"

	_ "github.com/jackc/pgx/v5/stdlib"
	_ "modernc.org/sqlite"

	"github.com/pawl-go/pawl/core"
	"github.com/pawl-go/pawl/sqlfence"
)

type database struct {
	*sql.DB
	name  string
	guard *sqlfence.Guard
}

func openDatabase(url string) (*database, error) {
	name, driver, dialect, conns := "PostgreSQL", "pgx", sqlfence.Postgres, 4
	switch scheme, path, _ := strings.Cut(url, ":"); scheme {
	case "postgres", "postgresql":
	case "sqlite":
		name, driver, dialect, conns = "SQLite", "sqlite", sqlfence.SQLite, 1
		url = path + "?_txlock=immediate&_pragma=busy_timeout(60000)&_pragma=journal_mode(WAL)&_pragma=synchronous(OFF)"
	default:
		return nil, errors.New("-db must start with postgres://, or be sqlite:FILE")
	}
	db, err := sql.Open(driver, url)
	if err != nil {
		return nil, err
	}
	db.SetMaxOpenConns(conns)
	db.SetMaxIdleConns(conns)
	// A table of its own, because the example resets it.
	return &database{db, name, sqlfence.New(db, dialect, sqlfence.Table("flashsale_fence"))}, nil
}

func (db *database) create(ctx context.Context) error {
	_, err := db.ExecContext(ctx, `
		CREATE TABLE IF NOT EXISTS flashsale_items (sku TEXT PRIMARY KEY, stock INTEGER NOT NULL);
		CREATE TABLE IF NOT EXISTS flashsale_orders (sku TEXT NOT NULL, buyer TEXT NOT NULL);
		CREATE TABLE IF NOT EXISTS flashsale_refunds (buyer TEXT NOT NULL)`)
	if err != nil {
		return err
	}
	if err := db.guard.Migrate(ctx); err != nil {
		return err
	}
	return db.guard.Reset(ctx) // an earlier sale may have used another store
}

// restock forgets all sales, and puts stock of each item on the shelf.
func (db *database) restock(ctx context.Context, stock int, skus ...string) error {
	_, err := db.ExecContext(ctx, `DELETE FROM flashsale_items; DELETE FROM flashsale_orders; DELETE FROM flashsale_refunds`)
	for _, sku := range skus {
		if err == nil {
			_, err = db.ExecContext(ctx, `INSERT INTO flashsale_items (sku, stock) VALUES ($1, $2)`, sku, stock)
		}
	}
	return err
}

// unfencedTx is guard.Tx without the fence.
func (db *database) unfencedTx(ctx context.Context, _ core.Claim, fn func(context.Context, *sql.Tx) error) error {
	return db.guard.Tx(ctx, core.None(), fn)
}

func (db *database) refund(ctx context.Context, buyer string) error {
	_, err := db.ExecContext(ctx, `INSERT INTO flashsale_refunds (buyer) VALUES ($1)`, buyer)
	return err
}

// A tally is the result of a sale. Only a refused write leads to a refund.
type tally struct{ sold, stock, refused int }

func (db *database) tally(ctx context.Context) (t tally, err error) {
	err = db.QueryRowContext(ctx, `SELECT
		(SELECT COUNT(*) FROM flashsale_orders),
		(SELECT SUM(stock) FROM flashsale_items),
		(SELECT COUNT(*) FROM flashsale_refunds)`).Scan(&t.sold, &t.stock, &t.refused)
	return t, err
}
