package sqlfence_test

import (
	"context"
	"database/sql"
	"errors"
	"net"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/pawl-go/pawl/core"
	"github.com/pawl-go/pawl/core/memstore"
	"github.com/pawl-go/pawl/sqlfence"
	"github.com/pawl-go/pawl/sqlfence/pgxfence"
)

// overtake checks that a successor gets past a transaction that froze after
// first, and that the frozen one then cannot commit.
func overtake(t *testing.T, d *database, first work, run func(work) error) {
	t.Helper()
	wake := park(t, first, run)
	ctx, cancel := context.WithTimeout(at(t, 2), 30*time.Second)
	defer cancel()
	check(t, d.tx(ctx, sku, sellOne))
	if wake(nil) == nil {
		t.Error("the frozen transaction committed")
	}
	d.wantStock(99)
}

var oneSecond = sqlfence.IdleTimeout(time.Second)

func TestHolderFrozenInTxIsOvertaken(t *testing.T) {
	on(t, servers, func(t *testing.T, d *database) {
		g := d.newGuard("", oneSecond)
		overtake(t, d, sellOne, func(fn work) error { return g.tx(at(t, 1), sku, fn) })
	})
}

func TestHolderFrozenAfterCheckIsOvertaken(t *testing.T) {
	on(t, servers, func(t *testing.T, d *database) {
		var params string
		if d.backend == mySQL {
			params = "&wait_timeout=1" // as the manual advises
			if mySQLServer(t).MariaDB {
				params = "&idle_write_transaction_timeout=1"
			}
		}
		g := d.newGuard(params, oneSecond)
		overtake(t, d, sellOne, func(fn work) error { return g.checked(at(t, 1), sku, nothing, fn) })
	})
}

func TestHolderFrozenInALargeResultIsOvertaken(t *testing.T) {
	on(t, servers, func(t *testing.T, d *database) {
		query := "SELECT repeat('x', 10000) FROM generate_series(1, 20000)"
		if d.backend == mySQL {
			query = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 142) SELECT repeat('x', 10000) FROM n a, n b"
		}
		g := d.newGuard("", oneSecond)
		finish := func() {}
		overtake(t, d, func(_ context.Context, s session) error {
			closeRows, err := s.open(query)
			if err == nil {
				finish = closeRows
			}
			return err
		}, func(fn work) error {
			return g.tx(at(t, 1), sku, func(ctx context.Context, s session) error {
				defer func() { finish() }()
				return fn(ctx, s)
			})
		})
	})
}

// idleLimit returns the limit that the session of a fenced transaction has.
func idleLimit(ctx context.Context, d *database, g guard, c core.Claim) time.Duration {
	d.t.Helper()
	query := "SELECT setting::bigint FROM pg_settings WHERE name = 'idle_in_transaction_session_timeout'"
	if d.backend == mySQL {
		query = "SELECT @@wait_timeout * 1000"
	}
	var ms int64
	check(d.t, g.tx(ctx, c, func(_ context.Context, s session) error { return s.scan(query, &ms) }))
	return time.Duration(ms) * time.Millisecond
}

func TestIdleLimitFollowsTheShortestLease(t *testing.T) {
	on(t, servers, func(t *testing.T, d *database) {
		locks := core.New(memstore.New())
		limitUnder := func(ctx context.Context, g guard, ttl time.Duration, fenced core.Claim) (limit time.Duration) {
			err := locks.Do(ctx, core.Key("key"), func(ctx context.Context) error {
				limit = idleLimit(context.WithoutCancel(ctx), d, g, fenced)
				return nil
			}, core.TTL(ttl))
			if !errors.Is(err, core.ErrLost) { // A busy machine may outlast a short lease.
				check(t, err)
			}
			return limit
		}
		stricter := "&idle_in_transaction_session_timeout=7s"
		if d.backend == mySQL {
			stricter = "&wait_timeout=7"
		}
		key, ctx := core.Key("key"), at(t, 1)
		got := []time.Duration{
			limitUnder(ctx, d.guard, 20*time.Second, key),
			limitUnder(ctx, d.guard, 500*time.Millisecond, key),
			limitUnder(ctx, d.guard, 20*time.Second, key.And(sku)),
			limitUnder(ctx, d.newGuard("", sqlfence.IdleTimeout(time.Minute)), 20*time.Second, key),
			limitUnder(ctx, d.newGuard(stricter), 20*time.Second, key),
		}
		if want := []time.Duration{20 * time.Second, time.Second, core.DefaultTTL, time.Minute, 7 * time.Second}; !slices.Equal(got, want) {
			t.Errorf("the limits are %v, want %v", got, want)
		}
	})
}

func TestNoSettingLeaksIntoThePool(t *testing.T) {
	on(t, servers, func(t *testing.T, d *database) {
		params := "&idle_in_transaction_session_timeout=777s&pool_max_conns=1"
		query := "SELECT current_setting('idle_in_transaction_session_timeout') || current_setting('tcp_user_timeout')"
		switch d.backend {
		case pgSQL:
			params = "&idle_in_transaction_session_timeout=777s"
		case mySQL:
			params, query = "&wait_timeout=777", "SELECT CONCAT_WS(' ', @@wait_timeout, @@net_read_timeout, @@net_write_timeout)"
		}
		g := d.newGuard(params)
		if g, ok := g.(sqlGuard); ok {
			g.db.SetMaxOpenConns(1)
		}
		settings := func() (text string) {
			check(t, g.tx(t.Context(), core.None(), func(_ context.Context, s session) error { return s.scan(query, &text) }))
			return text
		}
		want := settings()
		check(t, d.tx(at(t, 5), sku, nothing))
		for name, use := range map[string]func(){
			"commit": func() { check(t, g.tx(at(t, 5), sku, sellOne)) },
			"check":  func() { check(t, g.checked(at(t, 5), sku, nothing, sellOne)) },
			"stale":  func() { wantError(t, g.tx(at(t, 4), sku, sellOne), sqlfence.ErrStale) },
			"panic": func() {
				defer func() { _ = recover() }()
				_ = g.tx(at(t, 5), sku, func(context.Context, session) error { panic("boom") })
			},
			"cancel": func() {
				ctx, cancel := context.WithCancel(at(t, 5))
				wantError(t, g.tx(ctx, sku, func(context.Context, session) error { cancel(); return nil }), context.Canceled)
			},
		} {
			use()
			if got := settings(); got != want {
				t.Errorf("after a %s the pool has %q, want %q", name, got, want)
			}
		}
	})
}

type countingConn struct {
	net.Conn
	writes *atomic.Int64
}

func (c countingConn) Write(p []byte) (int, error) {
	c.writes.Add(1)
	return c.Conn.Write(p)
}

func TestFenceAddsOneRoundTripOnPostgres(t *testing.T) {
	on(t, onPostgres, func(t *testing.T, d *database) {
		var writes atomic.Int64
		config, err := pgx.ParseConfig(d.dsn)
		check(t, err)
		config.DialFunc = func(ctx context.Context, network, addr string) (net.Conn, error) {
			conn, err := new(net.Dialer).DialContext(ctx, network, addr)
			return countingConn{conn, &writes}, err
		}
		ctx, claim := at(t, 1, "a", "b"), core.Key("a", "b")
		var run func() error
		if d.backend == pgx5 {
			conn, err := pgx.ConnectConfig(ctx, config)
			check(t, err)
			defer conn.Close(ctx)
			run = func() error {
				return pgxfence.New(conn).Tx(ctx, claim, func(context.Context, pgx.Tx) error { return nil })
			}
		} else {
			db := stdlib.OpenDB(*config, stdlib.OptionShouldPing(func(context.Context, stdlib.ShouldPingParams) bool { return false }))
			defer db.Close()
			run = func() error {
				return sqlfence.New(db, d.dialect).Tx(ctx, claim, func(context.Context, *sql.Tx) error { return nil })
			}
		}
		check(t, run()) // connects, and prepares the statement
		writes.Store(0)
		check(t, run())
		if got := writes.Load(); got != 3 {
			t.Errorf("an empty transaction took %d round trips, want 3: begin, fence and commit", got)
		}
	})
}
