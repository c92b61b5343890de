package main

import (
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/pawl-go/pawl/internal/rig"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestNoMoneyIsLostAndAnOldTokenIsRefused(t *testing.T) {
	var out strings.Builder
	if err := run(t.Context(), rig.StartRedis(t).URL(), &out); err != nil {
		t.Fatal(err)
	}
	const want = "the ledger refused a write with an old token\nafter 41 transfers: map[ada:599 bob:1401]\n"
	if out.String() != want {
		t.Errorf("got:\n%swant:\n%s", &out, want)
	}
}
