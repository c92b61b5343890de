package main

import (
	"context"
	"database/sql"
	"math"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/pawl-go/pawl/core"
	"github.com/pawl-go/pawl/internal/rig"
)

// asProgram makes the test binary be the program, and so its replicas too.
const asProgram = "FLASHSALE_TEST_MAIN"

func TestMain(m *testing.M) {
	if os.Getenv(asProgram) != "" {
		main()
		return
	}
	goleak.VerifyTestMain(rig.Main(m))
}

var postgres = rig.Shared(func(tb rig.TB) *rig.Postgres { return rig.StartPostgres(tb) })

func flashsale(t *testing.T, args ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	t.Cleanup(cancel)
	dir := t.TempDir()
	t.Cleanup(func() {
		if left, _ := os.ReadDir(dir); len(left) > 0 {
			t.Errorf("left behind: %v", left)
		}
	})
	cmd := exec.CommandContext(ctx, os.Args[0], args...)
	cmd.Env = append(os.Environ(), asProgram+"=1", "TMPDIR="+dir, "GORACE=atexit_sleep_ms=0")
	cmd.WaitDelay = 10 * time.Second // an error then means that a replica outlived it
	return cmd
}

var table = regexp.MustCompile(`\nno lock +\d+ +(\d+) +0\nlock alone +101 +1 +0\nlock and fence +100 +0 +1\n`)

func wantOnlyTheFenceExact(t *testing.T, args ...string) {
	t.Helper()
	output, err := flashsale(t, args...).CombinedOutput()
	rows := table.FindSubmatch(output)
	if err != nil || rows == nil {
		t.Fatalf("%v:\n%s", err, output)
	}
	if oversold, _ := strconv.Atoi(string(rows[1])); oversold < 1 {
		t.Errorf("the sale without a lock was exact:\n%s", output)
	}
	if separate := strings.Contains(string(output), "separate processes"); separate != (canFreeze && len(args) > 0) {
		t.Errorf("the replicas were in the wrong place:\n%s", output)
	}
}

func TestOnlyTheFenceIsExactWithNoSetUp(t *testing.T) {
	t.Parallel()
	wantOnlyTheFenceExact(t)
}

func TestOnlyTheFenceIsExactOnRedisAndPostgres(t *testing.T) {
	t.Parallel()
	url := postgres(t).NewDatabase(t)
	// What a sale on another store leaves must not refuse this one.
	db, err := openDatabase(url)
	if err != nil {
		t.Fatal(err)
	}
	defer db.Close()
	if err := db.create(t.Context()); err != nil {
		t.Fatal(err)
	}
	huge := core.WithTokens(t.Context(), map[string]int64{keyPrefix + sku: math.MaxInt64})
	if err := db.guard.Tx(huge, core.Key(keyPrefix+sku), func(context.Context, *sql.Tx) error { return nil }); err != nil {
		t.Fatal(err)
	}
	wantOnlyTheFenceExact(t, "-redis", rig.StartRedis(t).URL(), "-db", url)
}

func TestOnlyTheFenceIsExactOnEtcd(t *testing.T) {
	t.Parallel()
	wantOnlyTheFenceExact(t, "-store", "etcd://"+rig.StartEtcd(t, 1).Addrs()[0], "-db", postgres(t).NewDatabase(t))
}

func TestOnlyTheFenceIsExactOnZooKeeper(t *testing.T) {
	t.Parallel()
	wantOnlyTheFenceExact(t, "-store", "zk://"+rig.StartZooKeeper(t, 1).Addrs()[0])
}

func TestBadSetUpFailsAndKeepsThePasswordSecret(t *testing.T) {
	t.Parallel()
	dead := rig.FreeAddr(t)
	for args, want := range map[string]string{
		"-store redis://:secret@" + dead:    "unavailable",
		"-store redis://:secret@h?prefx=a":  "unknown parameter",
		"-db postgres://u:secret@" + dead:   "preparing PostgreSQL",
		"-db mysql://u:secret@h":            "must start with postgres://",
		"-store memory:// -redis redis://h": "only one of",
		"-panel -listen 127.0.0.1:99999":    "invalid port",
	} {
		output, err := flashsale(t, strings.Fields(args)...).CombinedOutput()
		if err == nil || strings.Count(string(output), want) != 1 || strings.Contains(string(output), "secret") {
			t.Errorf("flashsale %s: %v:\n%s", args, err, output)
		}
	}
}
