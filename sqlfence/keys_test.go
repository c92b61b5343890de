package sqlfence_test

import (
	"database/sql"
	"errors"
	"strings"
	"testing"

	"github.com/pawl-go/pawl/core"
	"github.com/pawl-go/pawl/sqlfence"
)

func FuzzOnlyEqualKeysShareAFence(f *testing.F) {
	long := strings.Repeat("\xff", core.MaxKeyLen-1)
	for _, seed := range [][2]string{{"a", "a"}, {"a", "A"}, {"a", "a "}, {"a", "a\x00"}, {"1", "01"}, {`'); --\`, "?"}, {long + "a", long + "b"}} {
		f.Add(seed[0], seed[1])
	}
	db, err := sql.Open("sqlite", ":memory:")
	if err != nil {
		f.Fatal(err)
	}
	f.Cleanup(func() { _ = db.Close() })
	db.SetMaxOpenConns(1) // Each connection would have a database of its own.
	g := sqlGuard{sqlfence.New(db, sqlfence.SQLite), db}
	if err := g.Migrate(f.Context()); err != nil {
		f.Fatal(err)
	}
	f.Fuzz(func(t *testing.T, a, b string) {
		if core.Key(a, b).Err() != nil {
			return
		}
		check(t, g.Reset(t.Context()))
		check(t, g.tx(at(t, 2, a), core.Key(a), nothing))
		if err := g.tx(at(t, 1, b), core.Key(b), nothing); a != b {
			check(t, err)
		}
		err := g.tx(at(t, 1, a, b), core.Key(a, b), nothing)
		if stale, ok := errors.AsType[*sqlfence.StaleError](err); !ok || stale.Key != a || stale.Fence != 2 {
			t.Fatalf("an old token gave %v, want a refusal at 2 for %q", err, a)
		}
	})
}
