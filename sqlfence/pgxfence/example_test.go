package pgxfence_test

import (
	"context"
	"log"
	"os"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/pawl-go/pawl/core"
	"github.com/pawl-go/pawl/core/memstore"
	"github.com/pawl-go/pawl/sqlfence/pgxfence"
)

// The tests of package sqlfence run on this package too.

func Example() {
	ctx, locks := context.Background(), core.New(memstore.New())
	pool, err := pgxpool.New(ctx, os.Getenv("DATABASE_URL"))
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()

	guard := pgxfence.New(pool)
	accounts := core.Key("account/1", "account/2")
	err = locks.Do(ctx, accounts, func(ctx context.Context) error {
		return guard.Tx(ctx, accounts, func(ctx context.Context, tx pgx.Tx) error {
			if _, err := tx.Exec(ctx, "UPDATE account SET cents = cents - 500 WHERE id = 1"); err != nil {
				return err
			}
			_, err := tx.Exec(ctx, "UPDATE account SET cents = cents + 500 WHERE id = 2")
			return err
		})
	})
	if err != nil {
		log.Print(err)
	}
}
