package doctest

import (
	"context"
	"database/sql"
	"errors"
	"path/filepath"
	"testing"

	_ "modernc.org/sqlite"

	"github.com/pawl-go/pawl/core"
	"github.com/pawl-go/pawl/internal/rig"
	"github.com/pawl-go/pawl/internal/storeurl"
	"github.com/pawl-go/pawl/sqlfence"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func openLocker(t *testing.T, url string) *core.Locker {
	t.Helper()
	store, closeAll, err := storeurl.Open(t.Context(), url)
	must(t, err)
	t.Cleanup(func() { _ = closeAll() })
	return core.New(store)
}

// The steps of docs/stores.md, from Redis to etcd, whose tokens are far lower.
func TestChangingTheStoreTakesAFenceReset(t *testing.T) {
	t.Parallel()
	ctx, sku := t.Context(), core.Key("sku/42")
	onEtcd := openLocker(t, "etcd://"+rig.StartEtcd(t, 1).Addrs()[0])
	onRedis := openLocker(t, rig.StartRedis(t).URL())
	db, err := sql.Open("sqlite", filepath.Join(t.TempDir(), "shop.db"))
	must(t, err)
	defer db.Close()
	guard := sqlfence.New(db, sqlfence.SQLite)
	must(t, guard.Migrate(ctx))
	write := func(ctx context.Context) error {
		return guard.Tx(ctx, sku, func(context.Context, *sql.Tx) error { return nil })
	}

	var survivor context.Context // a holder on the old store that was paused, and not killed
	must(t, onRedis.Do(ctx, sku, func(held context.Context) error {
		survivor = core.WithTokens(ctx, core.Tokens(held))
		return write(held)
	}))
	_, err = onRedis.RaiseMark(ctx, "report", 7, core.Forever)
	must(t, err)
	must(t, onRedis.Shutdown(ctx))

	if err := onEtcd.Do(ctx, sku, write); !errors.Is(err, sqlfence.ErrStale) {
		t.Fatalf("before the reset, the new store's holder got %v", err)
	}
	must(t, guard.Reset(ctx))
	must(t, onEtcd.Do(ctx, sku, write))
	must(t, onEtcd.Do(ctx, sku, write))

	if mark, err := onEtcd.Mark(ctx, "report"); mark != 0 || err != nil {
		t.Errorf("the mark on the new store is %d, %v", mark, err)
	}

	// Why the old processes must be gone: one late write lands, and shuts out the rest.
	must(t, write(survivor))
	if err := onEtcd.Do(ctx, sku, write); !errors.Is(err, sqlfence.ErrStale) {
		t.Errorf("after a write with an old token, the new store's holder got %v", err)
	}
}
