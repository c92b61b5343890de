// Package pgxfence is package sqlfence for native pgx. The two share their
// table, options and errors, so one service can use each on the same keys.
package pgxfence

import (
	"context"
	"database/sql"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pawl-go/pawl/core"
	"github.com/pawl-go/pawl/sqlfence"
	"github.com/pawl-go/pawl/sqlfence/internal/fence"
)

// DB is a *pgxpool.Pool or a *pgx.Conn.
type DB interface {
	BeginTx(ctx context.Context, options pgx.TxOptions) (pgx.Tx, error)
	Exec(ctx context.Context, query string, args ...any) (pgconn.CommandTag, error)
	Query(ctx context.Context, query string, args ...any) (pgx.Rows, error)
}

// A Guard fences the transactions of one database. It is as safe for concurrent
// use as its DB.
type Guard struct {
	db    DB
	fence *fence.Fence
}

// New returns a Guard for db. It makes no call to the database.
func New(db DB, opts ...sqlfence.Option) *Guard {
	return &Guard{db: db, fence: fence.New(querier{db}, fence.Postgres, opts)}
}

// Migrate is like [sqlfence.Guard.Migrate].
func (g *Guard) Migrate(ctx context.Context) error { return g.fence.Migrate(ctx) }

// Tx is like [sqlfence.Guard.Tx].
func (g *Guard) Tx(ctx context.Context, c core.Claim, fn func(context.Context, pgx.Tx) error) error {
	return fence.Run(ctx, g.fence, c, g.begin, func(ctx context.Context, t transaction) error {
		return fn(ctx, t.tx)
	})
}

// Check is like [sqlfence.Guard.Check]. Call it before any other statement of
// tx, and roll back if it fails.
func (g *Guard) Check(ctx context.Context, tx pgx.Tx, c core.Claim) error {
	if tx == nil {
		return fence.Invalid("Check needs a transaction, and got nil")
	}
	return g.fence.Check(ctx, querier{tx}, c)
}

// Prune is like [sqlfence.Guard.Prune], which states its risk.
func (g *Guard) Prune(ctx context.Context, age time.Duration) (int64, error) {
	return g.fence.Prune(ctx, age)
}

// Reset is like [sqlfence.Guard.Reset], which states its risk.
func (g *Guard) Reset(ctx context.Context) error { return g.fence.Reset(ctx) }

// levels matches the mapping of pgx's database/sql driver.
var levels = map[sql.IsolationLevel]pgx.TxIsoLevel{
	sql.LevelDefault:         "",
	sql.LevelReadUncommitted: pgx.ReadUncommitted,
	sql.LevelReadCommitted:   pgx.ReadCommitted,
	sql.LevelRepeatableRead:  pgx.RepeatableRead,
	sql.LevelSnapshot:        pgx.RepeatableRead,
	sql.LevelSerializable:    pgx.Serializable,
}

func (g *Guard) begin(ctx context.Context, _ time.Duration) (transaction, error) {
	level, ok := levels[g.fence.Isolation]
	if !ok {
		return transaction{}, fence.Invalid("PostgreSQL has no isolation level %v", g.fence.Isolation)
	}
	tx, err := g.db.BeginTx(ctx, pgx.TxOptions{IsoLevel: level})
	return transaction{querier{tx}, tx}, err
}

type transaction struct {
	querier
	tx pgx.Tx
}

func (t transaction) Commit(ctx context.Context) error { return t.tx.Commit(ctx) }

func (t transaction) End(ctx context.Context) {
	grace, cancel := fence.Grace(ctx)
	defer cancel()
	_ = t.tx.Rollback(grace)
}

// querier makes a fence.Querier of a pgx handle.
type querier struct {
	handle interface {
		Exec(ctx context.Context, query string, args ...any) (pgconn.CommandTag, error)
		Query(ctx context.Context, query string, args ...any) (pgx.Rows, error)
	}
}

func (q querier) Exec(ctx context.Context, query string, args ...any) (int64, error) {
	tag, err := q.handle.Exec(ctx, query, args...)
	return tag.RowsAffected(), err
}

func (q querier) Query(ctx context.Context, each func(fence.Row) error, query string, args ...any) error {
	rows, err := q.handle.Query(ctx, query, args...)
	if err != nil {
		return err
	}
	defer rows.Close()
	return fence.Each(rows, each)
}
