package sqlfence_test

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/pawl-go/pawl/core"
	"github.com/pawl-go/pawl/sqlfence"
)

func TestReplicasMigrateAtOnceAndKeepTheRows(t *testing.T) {
	on(t, everywhere, func(t *testing.T, d *database) {
		g := d.newGuard("", sqlfence.Table("order")) // a reserved word
		var replicas errgroup.Group
		for range 6 {
			replicas.Go(func() error { return g.Migrate(t.Context()) })
		}
		check(t, replicas.Wait())
		check(t, g.tx(at(t, 2), sku, nothing))
		check(t, g.Migrate(t.Context()))
		wantError(t, g.tx(at(t, 1), sku, nothing), sqlfence.ErrStale)
		check(t, d.tx(at(t, 1), sku, nothing))
	})
}

func TestSchemaServesInPlaceOfMigrate(t *testing.T) {
	on(t, everywhere, func(t *testing.T, d *database) {
		schemaName := "public"
		switch d.backend {
		case sqLite:
			schemaName = "main"
		case mySQL:
			check(t, d.db.QueryRow("SELECT DATABASE()").Scan(&schemaName))
		}
		table := sqlfence.Table(schemaName + ".fences")
		g := d.newGuard("", table)
		if err := g.tx(at(t, 2), sku, sellOne); err == nil || errors.Is(err, sqlfence.ErrStale) {
			t.Fatalf("without its table the fence gave %v", err)
		}
		schema, err := sqlfence.Schema(d.dialect, table)
		check(t, err)
		d.exec(schema)
		check(t, g.tx(at(t, 2), sku, sellOne))
		wantError(t, g.tx(at(t, 1), sku, sellOne), sqlfence.ErrStale)
		d.wantStock(99)

		d.exec("UPDATE fences SET used_at = 0")
		if pruned, err := g.Prune(t.Context(), time.Hour); pruned != 1 {
			t.Errorf("Prune gave %d, %v; want 1", pruned, err)
		}
	})
}

func TestUnknownTableIsRefused(t *testing.T) {
	on(t, everywhere, func(t *testing.T, d *database) {
		if d.newGuard("", sqlfence.Table("stock")).Migrate(t.Context()) == nil {
			t.Error("Migrate accepted another table of its name")
		}
		schema, err := sqlfence.Schema(d.dialect, sqlfence.Table("future"))
		check(t, err)
		d.exec(strings.Replace(schema, "DEFAULT 1", "DEFAULT 2", 1))
		g := d.newGuard("", sqlfence.Table("future"))
		errs := []error{g.tx(at(t, 1), sku, sellOne)}
		d.exec("INSERT INTO future (name, token, used_at) VALUES ('k', 1, 0)")
		_, err = g.Prune(t.Context(), time.Hour)
		for _, err := range append(errs, err, g.Migrate(t.Context())) {
			if err == nil || !strings.Contains(err.Error(), "format 2") {
				t.Errorf("the error is %v, want one that names format 2", err)
			}
		}
		d.wantStock(100)
	})
}

func TestPruneTakesOnlyOldRows(t *testing.T) {
	on(t, everywhere, func(t *testing.T, d *database) {
		keys := make([]string, 700) // more than one batch
		for i := range keys {
			keys[i] = fmt.Sprint("\xff", i)
		}
		ctx := at(t, 5, keys...)
		check(t, d.tx(ctx, core.Key(keys...).And(sku), nothing))
		d.exec("UPDATE pawl_fence SET used_at = used_at - 7200")
		check(t, d.tx(ctx, sku, nothing))

		for _, step := range []struct {
			age  time.Duration
			want int64
		}{{core.Forever, 0}, {3 * time.Hour, 0}, {time.Hour, 700}, {time.Hour, 0}} {
			if got, err := d.Prune(ctx, step.age); got != step.want || err != nil {
				t.Fatalf("Prune(%v) gave %d, %v; want %d", step.age, got, err, step.want)
			}
		}
		wantError(t, d.tx(at(t, 4), sku, nothing), sqlfence.ErrStale)
		_, err := d.Prune(ctx, 30)
		wantError(t, err, core.ErrInvalid)
	})
}

func TestPruneSparesARowThatIsBeingRaised(t *testing.T) {
	on(t, servers, func(t *testing.T, d *database) {
		check(t, d.tx(at(t, 1), sku, nothing))
		d.exec("UPDATE pawl_fence SET used_at = 0")
		finish := park(t, nothing, func(fn work) error { return d.tx(at(t, 2), sku, fn) })
		prune := background(func() error { _, err := d.Prune(t.Context(), time.Hour); return err })
		d.awaitBlocked(1)
		check(t, finish(nil))
		check(t, prune())
		wantError(t, d.tx(at(t, 1), sku, nothing), sqlfence.ErrStale)
	})
}

func TestResetAdmitsTheTokensOfAnotherStore(t *testing.T) {
	on(t, everywhere, func(t *testing.T, d *database) {
		check(t, d.tx(at(t, 1<<60), sku, nothing))
		check(t, d.Reset(t.Context()))
		check(t, d.tx(at(t, 2), sku, nothing))
		wantError(t, d.tx(at(t, 1), sku, nothing), sqlfence.ErrStale)
	})
}

func TestBadSetUpFailsEveryCall(t *testing.T) {
	ctx := context.Background()
	for _, g := range []*sqlfence.Guard{
		sqlfence.New(nil, 0),
		sqlfence.New(nil, sqlfence.MySQL, sqlfence.Table("")),
		sqlfence.New(nil, sqlfence.MySQL, sqlfence.Table("a` b")),
		sqlfence.New(nil, sqlfence.MySQL, sqlfence.Table("a.b.c")),
		sqlfence.New(nil, sqlfence.MySQL, sqlfence.Table(strings.Repeat("a", 64))),
		sqlfence.New(nil, sqlfence.MySQL, sqlfence.IdleTimeout(0)),
		sqlfence.New(nil, sqlfence.MySQL, sqlfence.IdleTimeout(25*time.Hour)),
	} {
		_, err := g.Prune(ctx, time.Hour)
		for _, err := range []error{err, g.Migrate(ctx), g.Reset(ctx), g.Tx(at(t, 1), sku, nil)} {
			wantError(t, err, core.ErrInvalid)
		}
	}
}

func TestPackageImportsNoDriver(t *testing.T) {
	t.Parallel()
	out, err := exec.Command("go", "list", "-deps", "-f", "{{with .Module}}{{if not .Main}}{{.Path}}{{end}}{{end}}", ".").Output()
	check(t, err)
	if modules := strings.Fields(string(out)); len(modules) > 0 {
		t.Errorf("sqlfence depends on %v", modules)
	}
}
