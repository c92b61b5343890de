// Package sqlfence makes a SQL database refuse the writes of a holder that has
// lost its lock.
//
// A process that is paused past its lease wakes up believing that it still
// holds the lock. The fence is a row for each key with the highest token that
// the database has seen. A fenced transaction first raises that row to its own
// token, and fails with [ErrStale] if the row is already higher:
//
//	err := locks.Do(ctx, sku, func(ctx context.Context) error {
//		return guard.Tx(ctx, sku, decrement)
//	})
//
// The fence stops an old holder only once the new one has committed a raise. So
// a read that a later write depends on goes in a fenced transaction too, and
// every writer of the data must use the fence.
//
// The package imports no driver. Package pgxfence serves native pgx.
package sqlfence

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"time"

	"github.com/pawl-go/pawl/core"
	"github.com/pawl-go/pawl/sqlfence/internal/fence"
)

var (
	// ErrStale means that a later holder of the key has used the database. The
	// error is a [*StaleError].
	ErrStale = fence.ErrStale
	// ErrNoToken means that the context has neither an exclusive hold of the key
	// nor a token from [core.WithTokens]. For a shared or counted hold, the error
	// matches [core.ErrInvalid] too.
	ErrNoToken = fence.ErrNoToken
)

// StaleError is the error of a refused transaction. It has the Key, the caller's
// Token, and the higher token at which the Fence stands.
type StaleError = fence.StaleError

// A Dialect is a kind of database.
type Dialect int

// The dialects.
const (
	Postgres Dialect = iota + 1 // PostgreSQL 12 or later
	MySQL                       // MySQL or MariaDB, with InnoDB
	SQLite                      // SQLite 3.35 or later
)

var dialects = map[Dialect]*fence.Dialect{Postgres: fence.Postgres, MySQL: fence.MySQL, SQLite: fence.SQLite}

// An Option configures a Guard, here or in package pgxfence. A value out of
// range makes each call fail with [core.ErrInvalid].
type Option func(*fence.Config)

// Table names the fence's table, as name or schema.name in lower case. The
// default is pawl_fence.
func Table(name string) Option {
	return func(c *fence.Config) { c.Table = name }
}

// IdleTimeout sets how long a fenced transaction may be silent before
// PostgreSQL or MySQL ends it: from 1 s to 24 h, or [core.Forever]. That is also
// how long a holder frozen inside one can block its successor.
//
// The default is the hold's lease but at least 1 s, and [core.DefaultTTL] for a
// received token. MySQL rounds it up to whole seconds.
func IdleTimeout(d time.Duration) Option {
	return func(c *fence.Config) { c.Idle = &d }
}

// Isolation sets the level of the transactions that Tx begins. The default is
// the database's own. The fence works at every level.
func Isolation(level sql.IsolationLevel) Option {
	return func(c *fence.Config) { c.Isolation = level }
}

// ReportTo tells the observers of l of each refusal that has no hold to report
// to, as under a token from [core.WithTokens]. It takes no lock from l.
func ReportTo(l *core.Locker) Option {
	return func(c *fence.Config) { c.Locker = l }
}

// Schema returns the statement that [Guard.Migrate] runs, for teams that manage
// their own migrations.
func Schema(d Dialect, opts ...Option) (string, error) {
	return fence.New(nil, dialects[d], opts).Schema()
}

// A Guard fences the transactions of one database. It is safe for concurrent
// use.
type Guard struct {
	db      *sql.DB
	dialect *fence.Dialect
	fence   *fence.Fence
}

// New returns a Guard for db. It makes no call to the database.
func New(db *sql.DB, d Dialect, opts ...Option) *Guard {
	return &Guard{db: db, dialect: dialects[d], fence: fence.New(querier{db}, dialects[d], opts)}
}

// Migrate creates the fence's table unless it exists. Every replica may call it
// at start-up, all at once.
func (g *Guard) Migrate(ctx context.Context) error { return g.fence.Migrate(ctx) }

// Tx begins a transaction, raises the fence of each key of c to the token in
// ctx, runs fn, and commits if fn returns nil. An error, a panic or the end of
// ctx rolls back. For [core.None] it is a plain transaction.
//
// If a later holder has raised any of the fences, fn does not run, the error
// matches [ErrStale], and the hold's observers get [core.EventFenced]. If ctx
// ended because the hold was lost, the error matches [core.ErrLost].
//
// A deadlock or serialization failure at the fence is retried. Fn runs at most
// once, so one that comes later is returned. As with any transaction, a commit
// that fails for want of a reply may have landed.
func (g *Guard) Tx(ctx context.Context, c core.Claim, fn func(context.Context, *sql.Tx) error) error {
	return fence.Run(ctx, g.fence, c, g.begin, func(ctx context.Context, t *transaction) error {
		return fn(ctx, t.tx)
	})
}

// A Querier runs statements. It is satisfied by [*sql.Tx], and by the handles
// through which sqlc, sqlx and GORM pass one on.
type Querier interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
}

// Check raises the fence of each key of c in a transaction that the caller
// began. Call it before any other statement, and roll back if it fails. Its
// errors are those of [Guard.Tx], but it retries nothing.
//
// A tx without Commit and Rollback methods, such as a [*sql.DB], gives
// [core.ErrInvalid]: outside a transaction the fence would guard nothing.
//
// On MySQL, Check cannot apply [IdleTimeout], because it could not undo that
// when the transaction ends. Prefer Tx there.
func (g *Guard) Check(ctx context.Context, tx Querier, c core.Claim) error {
	if _, ok := tx.(driver.Tx); !ok || tx == (*sql.Tx)(nil) {
		return fence.Invalid("Check needs a transaction, and this %T is not one", tx)
	}
	return g.fence.Check(ctx, querier{tx}, c)
}

// Prune deletes the rows of keys that have had no fenced transaction for age,
// which is at least a minute, and returns how many. It works in small batches
// beside live traffic.
//
// A key without a row admits any token. So age must exceed the longest time for
// which a holder could be paused, or a token could wait in a queue: think days.
func (g *Guard) Prune(ctx context.Context, age time.Duration) (int64, error) {
	return g.fence.Prune(ctx, age)
}

// Reset deletes every row, for a change of store: the tokens of different
// stores are not comparable. Stop every holder from the old store first, since
// an empty table admits any token.
func (g *Guard) Reset(ctx context.Context) error { return g.fence.Reset(ctx) }
