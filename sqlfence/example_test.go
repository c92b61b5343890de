package sqlfence_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/pawl-go/pawl/core"
	"github.com/pawl-go/pawl/core/memstore"
	"github.com/pawl-go/pawl/sqlfence"
)

func openShop() *sql.DB {
	db, err := sql.Open("sqlite", ":memory:")
	if err != nil {
		log.Fatal(err)
	}
	db.SetMaxOpenConns(1) // Each connection to :memory: is a database of its own.
	if _, err := db.Exec("CREATE TABLE stock (sku INT, n INT); INSERT INTO stock VALUES (42, 100)"); err != nil {
		log.Fatal(err)
	}
	return db
}

func Example() {
	ctx, locks, db := context.Background(), core.New(memstore.New()), openShop()
	defer db.Close()

	guard := sqlfence.New(db, sqlfence.SQLite)
	if err := guard.Migrate(ctx); err != nil {
		log.Fatal(err)
	}

	sku := core.Key("sku/42")
	var left int
	err := locks.Do(ctx, sku, func(ctx context.Context) error {
		return guard.Tx(ctx, sku, func(ctx context.Context, tx *sql.Tx) error {
			return tx.QueryRowContext(ctx, "UPDATE stock SET n = n - 1 WHERE sku = 42 RETURNING n").Scan(&left)
		})
	})
	fmt.Println(left, err)
	// Output: 99 <nil>
}

// A holder loses its lock, and writes after its successor has.
func ExampleStaleError() {
	ctx, store, db := context.Background(), memstore.New(), openShop()
	defer db.Close()
	locks, guard, sku := core.New(store), sqlfence.New(db, sqlfence.SQLite), core.Key("sku/42")
	if err := guard.Migrate(ctx); err != nil {
		log.Fatal(err)
	}
	sell := func(ctx context.Context) error {
		return guard.Tx(ctx, sku, func(ctx context.Context, tx *sql.Tx) error {
			_, err := tx.ExecContext(ctx, "UPDATE stock SET n = n - 1 WHERE sku = 42")
			return err
		})
	}

	err := locks.Do(ctx, sku, func(paused context.Context) error {
		store.Lose("sku/42")
		fmt.Println("successor:", locks.Do(ctx, sku, sell))
		return sell(paused)
	})
	if stale, ok := errors.AsType[*sqlfence.StaleError](err); ok {
		fmt.Println("refused:", stale.Key, stale.Token < stale.Fence)
	}
	// Output:
	// successor: <nil>
	// refused: sku/42 true
}

func ExampleGuard_Check() {
	ctx, db := context.Background(), openShop()
	defer db.Close()
	locks, guard, sku := core.New(memstore.New()), sqlfence.New(db, sqlfence.SQLite), core.Key("sku/42")
	if err := guard.Migrate(ctx); err != nil {
		log.Fatal(err)
	}

	err := locks.Do(ctx, sku, func(ctx context.Context) error {
		tx, err := db.BeginTx(ctx, nil)
		if err != nil {
			return err
		}
		defer func() { _ = tx.Rollback() }()
		if err := guard.Check(ctx, tx, sku); err != nil {
			return err
		}
		if _, err := tx.ExecContext(ctx, "UPDATE stock SET n = n - 1 WHERE sku = 42"); err != nil {
			return err
		}
		return tx.Commit()
	})
	fmt.Println(err)
	// Output: <nil>
}

func ExampleGuard_Prune() {
	ctx, db := context.Background(), openShop()
	defer db.Close()
	guard := sqlfence.New(db, sqlfence.SQLite)
	if err := guard.Migrate(ctx); err != nil {
		log.Fatal(err)
	}

	pruned, err := guard.Prune(ctx, 30*24*time.Hour)
	fmt.Println(pruned, err)
	// Output: 0 <nil>
}

func ExampleSchema() {
	schema, err := sqlfence.Schema(sqlfence.Postgres, sqlfence.Table("shop.fence"))
	if err != nil {
		log.Fatal(err)
	}
	fmt.Print(schema)
	// Output:
	// CREATE TABLE IF NOT EXISTS "shop"."fence" (
	//     name    BYTEA NOT NULL PRIMARY KEY,
	//     token   BIGINT NOT NULL,
	//     used_at BIGINT NOT NULL,
	//     format  SMALLINT NOT NULL DEFAULT 1
	// );
}
