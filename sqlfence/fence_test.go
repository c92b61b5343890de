package sqlfence_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/pawl-go/pawl/core"
	"github.com/pawl-go/pawl/core/memstore"
	"github.com/pawl-go/pawl/sqlfence"
)

func TestSupersededHolderChangesNothing(t *testing.T) {
	on(t, everywhere, func(t *testing.T, d *database) {
		var refusals atomic.Int64
		store := memstore.New()
		a, unlockA := lock(t, core.New(store, core.Observe(core.ObserverFunc(func(_ context.Context, e core.Event) {
			if e.Kind == core.EventFenced && errors.Is(e.Err, sqlfence.ErrStale) && e.Claim.Keys()[0] == "sku" {
				refusals.Add(1)
			}
		}))), sku)
		store.Lose("sku")
		b, _ := lock(t, core.New(store), sku)
		check(t, d.tx(b, sku, sellOne))
		check(t, d.checked(b, sku, nothing, sellOne))

		want := sqlfence.StaleError{Key: "sku", Token: core.Tokens(a)["sku"], Fence: core.Tokens(b)["sku"]}
		// Whether or not it has heard of its loss.
		for _, ctx := range []context.Context{a, context.WithoutCancel(a)} {
			for _, err := range []error{d.tx(ctx, sku, sellOne), d.checked(ctx, sku, nothing, sellOne)} {
				wantError(t, err, sqlfence.ErrStale, core.ErrLost)
				if got, _ := errors.AsType[*sqlfence.StaleError](err); *got != want {
					t.Errorf("the refusal is %+v, want %+v", *got, want)
				}
			}
		}
		if got := refusals.Load(); got != 4 {
			t.Errorf("the observer heard of %d refusals, want 4", got)
		}
		wantError(t, unlockA(), core.ErrLost)
		check(t, d.tx(b, sku, sellOne))
		d.wantStock(97)
	})
}

func TestEachRefusalIsReportedOnceWithOrWithoutAHold(t *testing.T) {
	on(t, []backend{sqLite, pgx5}, func(t *testing.T, d *database) {
		var names []string
		locks := core.New(memstore.New(), core.Name("locker"), core.Observe(core.ObserverFunc(func(_ context.Context, e core.Event) {
			if e.Kind == core.EventFenced && errors.Is(e.Err, sqlfence.ErrStale) {
				names = append(names, e.Name)
			}
		})))
		g := d.newGuard("", sqlfence.ReportTo(locks))
		check(t, g.tx(at(t, math.MaxInt64), sku, nothing))
		wantError(t, g.tx(at(t, 1), sku, sellOne), sqlfence.ErrStale)
		wantError(t, g.checked(at(t, 1), sku, nothing, sellOne), sqlfence.ErrStale)
		wantError(t, locks.Do(t.Context(), sku, func(ctx context.Context) error { return g.tx(ctx, sku, sellOne) }, core.Name("hold")), sqlfence.ErrStale)
		if got := strings.Join(names, " "); got != "locker locker hold" {
			t.Errorf("the refusals were reported as %q", got)
		}
	})
}

func TestLossWithoutASuccessorIsNotStale(t *testing.T) {
	on(t, everywhere, func(t *testing.T, d *database) {
		store := memstore.New()
		held, _ := lock(t, core.New(store), sku)
		during := d.tx(held, sku, func(ctx context.Context, s session) error {
			defer store.Lose("sku")
			return sellOne(ctx, s)
		})
		for _, err := range []error{during, d.tx(held, sku, sellOne), d.checked(held, sku, nothing, sellOne)} {
			wantError(t, err, core.ErrLost)
			if errors.Is(err, sqlfence.ErrStale) {
				t.Errorf("no one raised the fence, and the error is %v", err)
			}
		}
		d.wantStock(100)
	})
}

func TestSuccessorsReadShutsOutAnOlderWrite(t *testing.T) {
	on(t, everywhere, func(t *testing.T, d *database) {
		read := func(ctx context.Context) (write func() error) {
			var n int64
			check(t, d.tx(ctx, sku, func(_ context.Context, s session) error { return s.scan("SELECT n FROM stock", &n) }))
			return func() error {
				return d.tx(ctx, sku, func(_ context.Context, s session) error {
					return s.exec(fmt.Sprint("UPDATE stock SET n = ", n-1))
				})
			}
		}
		writeA, writeB := read(at(t, 1)), read(at(t, 2))
		wantError(t, writeA(), sqlfence.ErrStale)
		check(t, writeB())
		d.wantStock(99)
	})
}

func TestRaceForAMissingRowRefusesTheOlderToken(t *testing.T) {
	on(t, servers, func(t *testing.T, d *database) {
		finishB := park(t, sellOne, func(fn work) error { return d.tx(at(t, 2), sku, fn) })
		a := background(func() error { return d.tx(at(t, 1), sku, sellOne) })
		d.awaitBlocked(1)
		check(t, finishB(nil))
		wantError(t, a(), sqlfence.ErrStale)
		d.wantStock(99)
	})
}

// On MySQL, those who wait for an insert that is rolled back deadlock.
func TestWaitersOutliveARolledBackInsert(t *testing.T) {
	on(t, servers, func(t *testing.T, d *database) {
		finish := park(t, nothing, func(fn work) error { return d.tx(at(t, 9), sku, fn) })
		var waiters errgroup.Group
		for range 3 {
			waiters.Go(func() error { return d.tx(at(t, 1), sku, sellOne) })
		}
		d.awaitBlocked(3)
		wantError(t, finish(errors.ErrUnsupported), errors.ErrUnsupported)
		check(t, waiters.Wait())
		d.wantStock(97)
	})
}

func TestRacingHoldersLoseNoUpdate(t *testing.T) {
	on(t, everywhere, func(t *testing.T, d *database) {
		levels := []sql.IsolationLevel{sql.LevelReadCommitted, sql.LevelRepeatableRead, sql.LevelSerializable}
		var next, sold atomic.Int64
		var holders errgroup.Group
		for _, level := range levels {
			g := d.newGuard("", sqlfence.Isolation(level))
			holders.Go(func() error {
				for range 15 {
					err := g.tx(at(t, next.Add(1)), sku, func(_ context.Context, s session) error {
						var n int64
						if err := s.scan("SELECT n FROM stock", &n); err != nil {
							return err
						}
						return s.exec(fmt.Sprint("UPDATE stock SET n = ", n-1))
					})
					if err == nil {
						sold.Add(1)
					} else if !errors.Is(err, sqlfence.ErrStale) {
						return err
					}
				}
				return nil
			})
		}
		check(t, holders.Wait())
		d.wantStock(100 - sold.Load())
		if got := d.number("SELECT token FROM pawl_fence"); got != next.Load() {
			t.Errorf("the fence is at %d, want %d", got, next.Load())
		}
	})
}

func TestSerializationFailureIsNotStale(t *testing.T) {
	on(t, servers, func(t *testing.T, d *database) {
		strict, checksSnapshots := "&default_transaction_isolation=serializable", true
		if d.backend == mySQL && mySQLServer(t).MariaDB {
			strict = "&innodb_snapshot_isolation=ON"
		} else if d.backend == mySQL {
			strict, checksSnapshots = "&transaction_isolation=%27SERIALIZABLE%27", false
		}
		g := d.newGuard(strict)
		check(t, d.tx(at(t, 1), sku, nothing))
		finish := park(t, sellOne, func(fn work) error { return d.tx(at(t, 2), sku, fn) })
		successor := background(func() error { return g.tx(at(t, 3), sku, sellOne) })
		d.awaitBlocked(1)
		check(t, finish(nil))
		check(t, successor())

		if checksSnapshots {
			err := g.checked(at(t, 5), sku, readThen(func() error { return d.tx(at(t, 4), sku, nothing) }), sellOne)
			if err == nil || errors.Is(err, sqlfence.ErrStale) {
				t.Errorf("Check behind its snapshot gave %v, want the driver's error", err)
			}
		}
		d.wantStock(98)
	})
}

// readThen fixes a transaction's snapshot, and then calls other.
func readThen(other func() error) work {
	return func(_ context.Context, s session) error {
		return errors.Join(s.scan("SELECT n FROM stock", new(int64)), other())
	}
}

func TestOldSnapshotAdmitsNoStaleToken(t *testing.T) {
	on(t, everywhere, func(t *testing.T, d *database) {
		check(t, d.tx(at(t, 8), sku, nothing))
		// An upsert that changes nothing leaves MySQL's snapshot of the row as it was.
		g := d.guard
		if d.backend == mySQL {
			g = d.newGuard("&timestamp=1000000000")
		}
		err := g.checked(at(t, 8), sku, readThen(func() error { return g.tx(at(t, 20), sku, nothing) }), sellOne)
		if d.backend != sqLite { // SQLite refuses any write from an old snapshot.
			wantError(t, err, sqlfence.ErrStale)
		}
		d.wantStock(100)
	})
}

func TestKeysAndTokensAreExact(t *testing.T) {
	on(t, everywhere, func(t *testing.T, d *database) {
		long := strings.Repeat("\xff", core.MaxKeyLen-1)
		keys := []string{"a", "A", "á", "a ", "a\x00", "\x00", "\xc3", "1", "01", `'); --\`, `\x61`, "$1?", "🔒", long + "a", long + "b"}
		guards := []guard{d.guard}
		switch d.backend {
		case mySQL:
			guards = append(guards, d.newGuard("&clientFoundRows=true&interpolateParams=true"))
		case pgSQL, pgx5:
			guards = append(guards, d.newGuard("&default_query_exec_mode=simple_protocol"), d.newGuard("&default_query_exec_mode=exec"))
		}
		for _, g := range guards {
			check(t, g.Reset(t.Context()))
			for i, key := range keys {
				token := math.MaxInt64 - int64(i)
				check(t, g.tx(at(t, token, key), core.Key(key), nothing))
				check(t, g.tx(at(t, token, key), core.Key(key), nothing))
				wantError(t, g.tx(at(t, token-1, key), core.Key(key), nothing), sqlfence.ErrStale)
			}
		}
	})
}

func TestOneStaleKeyRefusesTheWholeClaim(t *testing.T) {
	on(t, everywhere, func(t *testing.T, d *database) {
		keys := make([]string, core.MaxKeys)
		for i := range keys {
			keys[i] = fmt.Sprint("k", i)
		}
		check(t, d.tx(at(t, 5, "k500"), core.Key("k500"), nothing))
		err := d.tx(at(t, 4, keys...), core.Key(keys...), sellOne)
		if stale, ok := errors.AsType[*sqlfence.StaleError](err); !ok || stale.Key != "k500" {
			t.Fatalf("the error is %v, want k500 to be stale", err)
		}
		if got := d.number("SELECT count(*) FROM pawl_fence"); got != 1 {
			t.Errorf("a refused claim left %d rows, want 1", got)
		}
		check(t, d.tx(at(t, 5, keys...), core.Key(keys...), sellOne))
		if got := d.number("SELECT count(*) FROM pawl_fence WHERE token = 5"); got != core.MaxKeys {
			t.Errorf("%d fences were raised, want %d", got, core.MaxKeys)
		}
		d.wantStock(99)
	})
}

func TestDifferentKeysDoNotBlockEachOther(t *testing.T) {
	on(t, servers, func(t *testing.T, d *database) {
		ctx, cancel := context.WithTimeout(at(t, 1, "a", "b", "c", "d", "e", "f"), 30*time.Second)
		defer cancel()
		g := d.newGuard("", sqlfence.IdleTimeout(core.Forever))
		check(t, g.tx(ctx, core.Key("a", "c", "e"), nothing))
		finish := park(t, nothing, func(fn work) error { return g.tx(ctx, core.Key("a", "c", "d"), fn) })
		check(t, g.tx(ctx, core.Key("b", "e", "f"), nothing))
		check(t, finish(nil))
	})
}

func TestOnlyExclusiveHoldsPass(t *testing.T) {
	on(t, everywhere, func(t *testing.T, d *database) {
		locks := core.New(memstore.New())
		held, _ := lock(t, locks, sku.And(core.Key("read").Shared()).And(core.Key("pool").Limit(2)))
		unlocked, unlock := lock(t, locks, core.Key("done"))
		check(t, unlock())
		for name, c := range map[string]struct {
			ctx   context.Context
			claim core.Claim
			want  error
		}{
			"no hold":       {t.Context(), sku, sqlfence.ErrNoToken},
			"one key short": {held, core.Key("sku", "other"), sqlfence.ErrNoToken},
			"unlocked":      {context.WithoutCancel(unlocked), core.Key("done"), sqlfence.ErrNoToken},
			"shared claim":  {held, sku.Shared(), core.ErrInvalid},
			"counted claim": {held, sku.Limit(2), core.ErrInvalid},
			"shared hold":   {held, core.Key("read"), core.ErrInvalid},
			"counted hold":  {held, core.Key("sku", "pool"), core.ErrInvalid},
			"zero claim":    {held, core.Claim{}, core.ErrInvalid},
		} {
			for _, err := range []error{d.tx(c.ctx, c.claim, sellOne), d.checked(c.ctx, c.claim, nothing, sellOne)} {
				if !errors.Is(err, c.want) {
					t.Errorf("%s: the error is %v, want %v", name, err, c.want)
				}
			}
		}
		check(t, d.tx(held, sku, sellOne))
		check(t, d.tx(t.Context(), core.None(), sellOne))
		d.wantStock(98)
	})
}

func TestCheckRefusesWhatIsNotATransaction(t *testing.T) {
	on(t, []backend{sqLite}, func(t *testing.T, d *database) {
		g := sqlfence.New(d.db, d.dialect)
		conn, err := d.db.Conn(t.Context())
		check(t, err)
		defer conn.Close()
		for _, handle := range []sqlfence.Querier{d.db, conn, struct{ *sql.DB }{d.db}, nil, (*sql.Tx)(nil)} {
			wantError(t, g.Check(at(t, 1), handle, sku), core.ErrInvalid)
		}
		tx, err := d.db.Begin()
		check(t, err)
		check(t, g.Check(at(t, 1), struct{ *sql.Tx }{tx}, sku))
		check(t, tx.Commit())
		wantError(t, g.Check(at(t, 1), tx, sku), sql.ErrTxDone)
	})
}

func TestFailedWorkIsRolledBack(t *testing.T) {
	on(t, everywhere, func(t *testing.T, d *database) {
		failure := errors.New("declined")
		if err := d.tx(at(t, 9), sku, func(ctx context.Context, s session) error {
			check(t, sellOne(ctx, s))
			return failure
		}); err != failure { //nolint:errorlint // The work's error must come back as it is.
			t.Errorf("the error is %v, want %v", err, failure)
		}
		func() {
			defer func() {
				if recover() == nil {
					t.Error("the panic was swallowed")
				}
			}()
			_ = d.tx(at(t, 9), sku, func(ctx context.Context, s session) error { panic(sellOne(ctx, s)) })
		}()
		check(t, d.tx(at(t, 1), sku, nothing))
		d.wantStock(100)
	})
}

func TestNestedTxIsRefusedInsteadOfWaitingForItself(t *testing.T) {
	on(t, everywhere, func(t *testing.T, d *database) {
		var inner context.Context
		check(t, d.tx(at(t, 1), sku, func(ctx context.Context, _ session) error {
			inner = ctx
			wantError(t, d.tx(ctx, sku, sellOne), core.ErrInvalid)
			return nil
		}))
		check(t, d.tx(inner, sku, sellOne))
		d.wantStock(99)
	})
}

func TestSQLiteWithoutABusyTimeoutWaitsAtTheFence(t *testing.T) {
	on(t, []backend{sqLite}, func(t *testing.T, d *database) {
		d.dsn, _, _ = strings.Cut(d.dsn, "&_pragma=busy_timeout")
		impatient := d.newGuard("")
		finish := park(t, sellOne, func(fn work) error { return d.tx(at(t, 1), sku, fn) })
		ctx, cancel := context.WithTimeout(at(t, 2), 100*time.Millisecond)
		defer cancel()
		if err := impatient.tx(ctx, sku, sellOne); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("the error is %v, want a wait until the deadline", err)
		}
		check(t, finish(nil))
		check(t, impatient.tx(at(t, 2), sku, sellOne))
		d.wantStock(98)
	})
}
