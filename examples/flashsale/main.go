// Flashsale sells 100 items to a crowd three times: with no lock, with a lock
// alone, and with a lock and a fence. Each time, one replica stalls in the middle
// of a sale until its lease has run out. Only the last run sells exactly 100.
//
//	go run ./examples/flashsale
//	go run ./examples/flashsale -store redis://localhost -db postgres://localhost/shop
//	go run ./examples/flashsale -panel
//
// With -store, the replicas are separate processes and the stall is a real
// SIGSTOP. The handler, in shop.go, is the part to copy.
package main

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"

	"github.com/gin-gonic/gin"
	"github.com/redis/go-redis/v9/logging"

	"github.com/pawl-go/pawl/internal/storeurl"
)

func main() {
	gin.SetMode(gin.ReleaseMode)
	logging.Disable() // what go-redis would print comes back as errors

	var (
		store  = flag.String("store", "", "keep the locks at this `URL`, such as redis://localhost, etcd://localhost or zk://localhost (default in memory)")
		redis  = flag.String("redis", "", "the same as -store `URL`")
		db     = flag.String("db", "", "keep the stock at this postgres:// `URL`, in tables named flashsale_* (default a temporary SQLite file)")
		panel  = flag.Bool("panel", false, "keep a sale going, and serve the monitoring panel")
		listen = flag.String("listen", "127.0.0.1:0", "the panel's `address`; port 0 is any free one")
	)
	flag.Parse()
	if flag.NArg() > 0 || *store != "" && *redis != "" {
		fmt.Fprintln(os.Stderr, "flashsale takes only flags, and only one of -store and -redis")
		flag.Usage()
		os.Exit(2)
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	var err error
	if os.Getenv(replicaEnv) != "" {
		err = serveParent(ctx, os.Stdin, os.Stdout)
	} else {
		err = withMarket(ctx, cmp.Or(*store, *redis, "memory://"), *db, func(m *market) error {
			if *panel {
				return m.keepSelling(ctx, os.Stdout, *listen)
			}
			return m.compare(ctx, os.Stdout)
		})
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "flashsale:", err)
		os.Exit(1)
	}
}

const (
	intro = `%d items, %d buyers, and %d gin replicas %s.
Locks: %s. Database: %s.

A sale reads the stock, takes a payment, then writes. In each run, one replica
stalls while selling the last item, and wakes after its lease has run out.

`
	row    = "%-16s  %4v  %8v  %20v\n"
	lesson = `
No lock:         replicas overwrite each other's stock.
Lock alone:      the stalled replica wakes and sells an item that is gone.
Lock and fence:  the database refuses that write, and the buyer is refunded.

The counts come from the database. The handler is in examples/flashsale/shop.go.
A decrement that fits in one UPDATE ... WHERE stock > 0 needs no lock. A lock is
for work that does not, like the payment here.
`
)

// compare holds the three sales and prints what the database says of each.
func (m *market) compare(ctx context.Context, out io.Writer) error {
	separate := m.store.Kind != storeurl.Memory && canFreeze
	replicas, err := m.startReplicas(ctx, separate)
	if err != nil {
		return err
	}
	where := "in one process"
	if separate {
		where = "as separate processes"
	}
	fmt.Fprintf(out, intro, items, buyers, len(replicas), where, m.store.Kind, m.db.name)
	fmt.Fprintf(out, row, "", "sold", "oversold", "stale writes refused")

	var last tally
	for _, run := range []struct{ name, path string }{{"no lock", unlockedPath}, {"lock alone", lockedPath}, {"lock and fence", fencedPath}} {
		if last, err = m.sell(ctx, replicas, run.path); err != nil {
			return fmt.Errorf("%s: %w", run.name, err)
		}
		fmt.Fprintf(out, row, run.name, last.sold, max(last.sold-items, 0), last.refused)
	}
	if last.sold != items || last.stock != 0 {
		return fmt.Errorf("the fenced sale is not exact: %d of %d sold, and %d in stock", last.sold, items, last.stock)
	}
	_, err = fmt.Fprint(out, lesson)
	return err
}
