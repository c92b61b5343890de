package main

import (
	"context"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/pawl-go/pawl/otel/panel"
)

const (
	shoppers   = 24
	thinkTime  = 200 * time.Millisecond // on average
	stallEvery = 10 * time.Second
)

// shelf goes from the most wanted item to the least.
var shelf = []string{sku, "console", "headphones", "camera", "watch", "backpack"}

// keepSelling runs a fenced sale that never sells out, and serves its panel on
// addr, until ctx ends. The replicas stay in this process, whose charts it shows.
func (m *market) keepSelling(ctx context.Context, out io.Writer, addr string) error {
	store, err := m.openStore(ctx, m.settings)
	if err != nil {
		return err
	}
	page := panel.New(store)
	replicas, err := m.startReplicas(ctx, false, page.Observe())
	if err != nil {
		return err
	}
	if err := m.db.restock(ctx, math.MaxInt32, shelf...); err != nil {
		return err
	}
	url, err := m.serve(addr, page)
	if err != nil {
		return err
	}
	fmt.Fprintf(out, "The panel is at %s/\nA replica stalls past its lease every %v. Press Ctrl-C to stop.\n", url, stallEvery)

	// Failures do not end the sale: the panel is there to show them.
	var wg sync.WaitGroup
	stalled, healthy := replicas[0], replicas[1:]
	for i := range shoppers {
		wg.Go(func() {
			for pause(ctx, rand.N(2*thinkTime)) {
				item := shelf[rand.N(1+rand.N(len(shelf)))]
				_, _, _ = m.order(ctx, healthy[i%len(healthy)], fencedPath+"/"+item, fmt.Sprint("shopper-", i))
			}
		})
	}
	for pause(ctx, stallEvery) {
		_ = m.whileStalled(ctx, stalled, fencedPath+"/"+sku, func() error {
			pause(ctx, 2*shortLease)
			return nil
		})
		_, _ = m.db.ExecContext(ctx, `DELETE FROM flashsale_orders`) // or it would grow for ever
	}
	wg.Wait()
	return nil
}
