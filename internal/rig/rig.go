// Package rig starts real servers for tests and benchmarks, and puts faults
// between them and their clients.
//
// Every server listens on a free loopback port, keeps its files in a temporary
// folder, and is stopped by the cleanup of the [TB] that started it. On Linux
// it also dies with the process that started it. A server that is not
// installed skips the test, or fails it when PAWL_REQUIRE_SERVERS is 1.
// PAWL_REDIS_SERVER names the Redis binary, such as a build of Valkey, and
// PAWL_MYSQL_SERVER a mysqld to use in place of MariaDB.
//
// A test that harms a server starts its own. The others share one:
//
//	var server = rig.Shared(func(tb rig.TB) *rig.Redis { return rig.StartRedis(tb) })
//
//	func TestMain(m *testing.M) { goleak.VerifyTestMain(rig.Main(m)) }
//
//	func TestSomething(t *testing.T) { client := server(t).Client(t) ... }
package rig

import (
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"strconv"
	"time"
)

// TB is the part of [testing.TB] that the rig needs. Fatalf and Skipf must not
// return.
type TB interface {
	Helper()
	Cleanup(func())
	Fatalf(format string, args ...any)
	Skipf(format string, args ...any)
}

const (
	loopback = "127.0.0.1"

	// patience bounds every wait. It is long because tests share busy machines.
	patience = 90 * time.Second
)

// Program returns the path of the first of names that is installed. A name is
// a path or is looked up in PATH. With none installed it skips the test, or
// fails it when PAWL_REQUIRE_SERVERS is 1.
func Program(tb TB, names ...string) string {
	tb.Helper()
	for _, name := range names {
		if path, err := exec.LookPath(name); err == nil {
			return path
		}
	}
	missing(tb, names[0])
	return ""
}

func missing(tb TB, what string) {
	tb.Helper()
	if os.Getenv("PAWL_REQUIRE_SERVERS") == "1" {
		tb.Fatalf("rig: %s is not installed, and PAWL_REQUIRE_SERVERS is 1", what)
	}
	tb.Skipf("rig: %s is not installed; scripts/test installs it", what)
}

// Await calls check until it returns nil, and fails the test with its last
// error after 90 seconds. It is for states of a server that give no signal.
func Await(tb TB, what string, check func() error) {
	tb.Helper()
	if err := poll(check); err != nil {
		tb.Fatalf("rig: waiting for %s: %v", what, err)
	}
}

func poll(check func() error) error {
	deadline := time.Now().Add(patience)
	for pause := 2 * time.Millisecond; ; pause = min(2*pause, 50*time.Millisecond) {
		if err := check(); err == nil || time.Now().After(deadline) {
			return err
		}
		time.Sleep(pause)
	}
}

// FreeAddr returns a loopback address whose TCP port is free. No other user of
// the rig, in any process, is given the port before tb's cleanup.
func FreeAddr(tb TB) string {
	tb.Helper()
	// The kernel numbers outgoing connections from above this range, so none
	// takes the port while its server is down. Holding the UDP port of the same
	// number is the reservation, which ends with the process.
	const first, count = 12000, 20000
	var lastErr error
	for range 1000 {
		addr := net.JoinHostPort(loopback, strconv.Itoa(first+rand.IntN(count)))
		reservation, err := net.ListenPacket("udp", addr)
		if err != nil {
			lastErr = err
			continue
		}
		// Dialling, unlike a trial listener, leaves no socket on the port for a
		// child that is being forked to keep alive.
		if dialable(addr) == nil {
			_ = reservation.Close()
			lastErr = fmt.Errorf("%s is in use", addr)
			continue
		}
		tb.Cleanup(func() { _ = reservation.Close() })
		return addr
	}
	tb.Fatalf("rig: no free port: %v", lastErr)
	return ""
}

func dialable(addr string) error {
	conn, err := net.DialTimeout("tcp", addr, time.Second)
	if err != nil {
		return err
	}
	return conn.Close()
}

func portOf(addr string) string {
	_, port, _ := net.SplitHostPort(addr)
	return port
}

// tempDir keeps its name short, because servers put Unix sockets there.
func tempDir(tb TB) string {
	tb.Helper()
	dir, err := os.MkdirTemp("", "pawl-rig-")
	must(tb, err)
	tb.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}

func must(tb TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatalf("rig: %v", err)
	}
}

// awaitAny returns the first of servers to pass check.
func awaitAny[S any](tb TB, what string, servers []S, check func(S) error) (found S) {
	tb.Helper()
	Await(tb, what, func() (err error) {
		for _, found = range servers {
			if err = check(found); err == nil {
				break
			}
		}
		return err
	})
	return found
}
