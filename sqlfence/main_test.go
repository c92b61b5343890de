package sqlfence_test

import (
	"context"
	"database/sql"
	"errors"
	"path/filepath"
	"testing"
	"time"

	_ "github.com/go-sql-driver/mysql"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	_ "github.com/jackc/pgx/v5/stdlib"
	"go.uber.org/goleak"
	_ "modernc.org/sqlite"

	"github.com/pawl-go/pawl/core"
	"github.com/pawl-go/pawl/internal/rig"
	"github.com/pawl-go/pawl/sqlfence"
	"github.com/pawl-go/pawl/sqlfence/pgxfence"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(rig.Main(m)) }

var (
	postgres    = rig.Shared(func(tb rig.TB) *rig.Postgres { return rig.StartPostgres(tb) })
	mySQLServer = rig.Shared(func(tb rig.TB) *rig.MySQL { return rig.StartMySQL(tb) })
)

// A backend is a database and a way to reach it. Both packages pass one suite.
type backend string

const (
	pgSQL  backend = "postgres"
	pgx5   backend = "pgx"
	mySQL  backend = "mysql"
	sqLite backend = "sqlite"
)

var (
	everywhere = []backend{pgSQL, pgx5, mySQL, sqLite}
	servers    = []backend{pgSQL, pgx5, mySQL}
	onPostgres = []backend{pgSQL, pgx5}
)

// on runs test on a new database of each backend, with the fence's table and a
// stock of 100.
func on(t *testing.T, backends []backend, test func(*testing.T, *database)) {
	t.Parallel()
	for _, b := range backends {
		t.Run(string(b), func(t *testing.T) {
			t.Parallel()
			d := &database{t: t, backend: b}
			switch b {
			case pgSQL, pgx5:
				d.driver, d.dialect, d.dsn = "pgx", sqlfence.Postgres, postgres(t).NewDatabase(t)
			case mySQL:
				d.driver, d.dialect, d.dsn = "mysql", sqlfence.MySQL, mySQLServer(t).NewDatabase(t)+"?charset=utf8mb4"
			case sqLite:
				d.driver, d.dialect = "sqlite", sqlfence.SQLite
				d.dsn = filepath.Join(t.TempDir(), "db") + "?_pragma=journal_mode(WAL)&_pragma=synchronous(off)&_pragma=busy_timeout(60000)"
			}
			d.db = d.open("")
			d.exec("CREATE TABLE stock (n BIGINT)")
			d.exec("INSERT INTO stock VALUES (100)")
			d.guard = d.newGuard("")
			check(t, d.Migrate(t.Context()))
			test(t, d)
		})
	}
}

type database struct {
	guard
	t           *testing.T
	backend     backend
	dialect     sqlfence.Dialect
	driver, dsn string
	db          *sql.DB // for looking on, outside any guard's pool
}

// guard hides the transaction types of the two packages.
type guard interface {
	Migrate(context.Context) error
	Prune(context.Context, time.Duration) (int64, error)
	Reset(context.Context) error
	tx(context.Context, core.Claim, work) error
	// checked runs before, Check and after in a transaction of its own.
	checked(ctx context.Context, c core.Claim, before, after work) error
}

type work func(context.Context, session) error

type session struct {
	exec func(query string) error
	scan func(query string, into any) error
	// open starts a query, and reads none of its result.
	open func(query string) (finish func(), err error)
}

func (d *database) open(params string) *sql.DB {
	db, err := sql.Open(d.driver, d.dsn+params)
	check(d.t, err)
	d.t.Cleanup(func() { _ = db.Close() })
	return db
}

// newGuard returns a guard with a pool of its own, as another replica has.
func (d *database) newGuard(params string, opts ...sqlfence.Option) guard {
	if d.backend != pgx5 {
		db := d.open(params)
		return sqlGuard{sqlfence.New(db, d.dialect, opts...), db}
	}
	pool, err := pgxpool.New(context.Background(), d.dsn+"&pool_max_conns=10"+params)
	check(d.t, err)
	d.t.Cleanup(pool.Close)
	return pgxGuard{pgxfence.New(pool, opts...), pool}
}

func (d *database) exec(query string) {
	d.t.Helper()
	_, err := d.db.Exec(query)
	check(d.t, err)
}

func (d *database) number(query string) (n int64) {
	d.t.Helper()
	check(d.t, d.db.QueryRow(query).Scan(&n))
	return n
}

func (d *database) wantStock(want int64) {
	d.t.Helper()
	if got := d.number("SELECT n FROM stock"); got != want {
		d.t.Fatalf("the stock is %d, want %d", got, want)
	}
}

// awaitBlocked waits until n sessions are in the middle of changing a fence.
func (d *database) awaitBlocked(n int64) {
	query := "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'"
	if d.backend == mySQL {
		query = "SELECT count(*) FROM information_schema.processlist WHERE db = DATABASE() AND info RLIKE '^(INSERT|DELETE)'"
	}
	rig.Await(d.t, "a blocked session", func() error {
		if d.number(query) < n {
			return errors.New("too few are blocked")
		}
		return nil
	})
}

type sqlGuard struct {
	*sqlfence.Guard
	db *sql.DB
}

func sqlSession(tx *sql.Tx) session {
	return session{
		exec: func(query string) error { _, err := tx.Exec(query); return err },
		scan: func(query string, into any) error { return tx.QueryRow(query).Scan(into) },
		open: func(query string) (func(), error) {
			rows, err := tx.Query(query) //nolint:rowserrcheck // The result is left unread on purpose.
			return func() { _ = rows.Close() }, err
		},
	}
}

func (g sqlGuard) tx(ctx context.Context, c core.Claim, fn work) error {
	return g.Tx(ctx, c, func(ctx context.Context, tx *sql.Tx) error { return fn(ctx, sqlSession(tx)) })
}

func (g sqlGuard) checked(ctx context.Context, c core.Claim, before, after work) error {
	tx, err := g.db.Begin()
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }()
	if err := errors.Join(before(ctx, sqlSession(tx)), g.Check(ctx, tx, c)); err != nil {
		return err
	}
	return errors.Join(after(ctx, sqlSession(tx)), tx.Commit())
}

type pgxGuard struct {
	*pgxfence.Guard
	pool *pgxpool.Pool
}

func pgxSession(tx pgx.Tx) session {
	ctx := context.Background()
	return session{
		exec: func(query string) error { _, err := tx.Exec(ctx, query); return err },
		scan: func(query string, into any) error { return tx.QueryRow(ctx, query).Scan(into) },
		open: func(query string) (func(), error) {
			rows, err := tx.Query(ctx, query)
			return rows.Close, err
		},
	}
}

func (g pgxGuard) tx(ctx context.Context, c core.Claim, fn work) error {
	return g.Tx(ctx, c, func(ctx context.Context, tx pgx.Tx) error { return fn(ctx, pgxSession(tx)) })
}

func (g pgxGuard) checked(ctx context.Context, c core.Claim, before, after work) error {
	return pgx.BeginFunc(context.Background(), g.pool, func(tx pgx.Tx) error {
		if err := errors.Join(before(ctx, pgxSession(tx)), g.Check(ctx, tx, c)); err != nil {
			return err
		}
		return after(ctx, pgxSession(tx))
	})
}

var sku = core.Key("sku")

func nothing(context.Context, session) error { return nil }

func sellOne(_ context.Context, s session) error { return s.exec("UPDATE stock SET n = n - 1") }

// at returns a context with token for each of keys, or else for sku.
func at(t *testing.T, token int64, keys ...string) context.Context {
	tokens := map[string]int64{"sku": token}
	for _, key := range keys {
		tokens[key] = token
	}
	return core.WithTokens(t.Context(), tokens)
}

func lock(t *testing.T, locks *core.Locker, c core.Claim) (context.Context, func() error) {
	t.Helper()
	held, unlock, err := locks.Lock(t.Context(), c)
	check(t, err)
	t.Cleanup(func() { _ = unlock() })
	return held, unlock
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, targets ...error) {
	t.Helper()
	for _, target := range targets {
		if !errors.Is(err, target) {
			t.Fatalf("the error is %v, want one matching %q", err, target)
		}
	}
}

// background runs fn, and returns a function that awaits its error.
func background(fn func() error) func() error {
	done := make(chan error, 1)
	go func() { done <- fn() }()
	return func() error { return <-done }
}

// park starts a transaction with run, and returns once first has run in it. It
// stays open until finish gives it a result.
func park(t *testing.T, first work, run func(work) error) (finish func(error) error) {
	t.Helper()
	inside, result, done := make(chan struct{}), make(chan error), make(chan error, 1)
	go func() {
		done <- run(func(ctx context.Context, s session) error {
			if err := first(ctx, s); err != nil {
				return err
			}
			close(inside)
			return <-result
		})
	}()
	select {
	case <-inside:
	case err := <-done:
		t.Fatalf("the transaction ended early: %v", err)
	}
	t.Cleanup(func() { close(result) })
	return func(err error) error {
		result <- err
		return <-done
	}
}
