package rig_test

import (
	"bufio"
	"errors"
	"fmt"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/pawl-go/pawl/internal/rig"
)

var sharedRedis = rig.Shared(func(tb rig.TB) *rig.Redis { return rig.StartRedis(tb) })

// counter counts on Redis over one connection, with no retries.
type counter struct {
	net.Conn
	replies *bufio.Reader
	key     string
}

func dialCounter(tb testing.TB, addr string) *counter {
	tb.Helper()
	conn, err := net.Dial("tcp", addr)
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() { _ = conn.Close() })
	return &counter{conn, bufio.NewReader(conn), fmt.Sprintf("%s/%p", tb.Name(), tb)}
}

func (c *counter) add(n int) { _, _ = fmt.Fprintf(c, "INCRBY %s %d\r\n", c.key, n) }

func (c *counter) reply(within time.Duration) (string, error) {
	_ = c.SetReadDeadline(time.Now().Add(within))
	line, err := c.replies.ReadString('\n')
	return strings.Trim(line, ":\r\n"), err
}

func (c *counter) expect(tb testing.TB, want string) {
	tb.Helper()
	if got, err := c.reply(time.Minute); got != want {
		tb.Fatalf("reply is %q, %v; want %q", got, err, want)
	}
}

func (c *counter) expectClose(t *testing.T) {
	t.Helper()
	if got, err := c.reply(time.Minute); err == nil || errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("reply is %q, %v; want a closed connection", got, err)
	}
}

func TestProxyDropsOnlyTheNamedReply(t *testing.T) {
	t.Parallel()
	proxy := rig.StartProxy(t, sharedRedis(t).Addr)
	c := dialCounter(t, proxy.Addr)
	dropped := proxy.DropReply(rig.Swallow, " 10\r")
	c.add(1)
	c.expect(t, "1")
	c.add(10)
	<-dropped
	c.add(10)
	c.expect(t, "21")

	proxy.DropReply(rig.Cut, "")
	c.add(100)
	c.expectClose(t)
	c = dialCounter(t, proxy.Addr)
	c.add(0)
	c.expect(t, "121")
}

func TestStalledProxyHoldsBytesUntilResumed(t *testing.T) {
	t.Parallel()
	proxy := rig.StartProxy(t, sharedRedis(t).Addr)
	c := dialCounter(t, proxy.Addr)
	c.add(1)
	c.expect(t, "1")
	proxy.Stall()
	c.add(1)
	if got, err := c.reply(50 * time.Millisecond); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("a stalled proxy gave %q, %v", got, err)
	}
	if got := sharedRedis(t).Do("GET", c.key).Val(); got != "1" {
		t.Fatalf("the server counted to %v behind a stalled proxy", got)
	}
	proxy.Resume()
	c.expect(t, "2")
}

func TestProxyRefusesAndRetargets(t *testing.T) {
	t.Parallel()
	proxy := rig.StartProxy(t, sharedRedis(t).Addr)
	c := dialCounter(t, proxy.Addr)
	c.add(5)
	c.expect(t, "5")
	proxy.Refuse()
	c.expectClose(t)
	rig.Await(t, "a refusal", func() error {
		conn, err := net.Dial("tcp", proxy.Addr)
		if err != nil {
			return nil //nolint:nilerr // The error is what is awaited.
		}
		return errors.Join(errors.New("the proxy accepts"), conn.Close())
	})
	proxy.Retarget(rig.StartRedis(t).Addr)
	proxy.Resume()
	c = dialCounter(t, proxy.Addr)
	c.add(1)
	c.expect(t, "1")
}

func TestProxyDelaysBothDirections(t *testing.T) {
	t.Parallel()
	proxy := rig.StartProxy(t, sharedRedis(t).Addr)
	proxy.Delay(30 * time.Millisecond)
	c := dialCounter(t, proxy.Addr)
	start := time.Now()
	c.add(1)
	c.expect(t, "1")
	if took := time.Since(start); took < 60*time.Millisecond {
		t.Fatalf("a round trip took %v", took)
	}
}

func BenchmarkProxyRoundTrip(b *testing.B) {
	for _, oneWay := range []time.Duration{0, 500 * time.Microsecond} {
		b.Run(oneWay.String(), func(b *testing.B) {
			proxy := rig.StartProxy(b, sharedRedis(b).Addr)
			proxy.Delay(oneWay)
			c := dialCounter(b, proxy.Addr)
			for b.Loop() {
				c.add(0)
				c.expect(b, "0")
			}
		})
	}
}
