package main

import (
	"context"
	"database/sql"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/robfig/cron/v3"
	_ "modernc.org/sqlite"

	"github.com/pawl-go/pawl/core"
	"github.com/pawl-go/pawl/cronlock"
	"github.com/pawl-go/pawl/sqlfence"
)

// work keeps the locks busy until ctx ends. Its failures are the point, so it
// leaves them to the metrics.
func work(ctx context.Context, locks *core.Locker) error {
	db, err := sql.Open("sqlite", ":memory:")
	if err != nil {
		return err
	}
	defer db.Close()
	db.SetMaxOpenConns(1) // each connection would be a database of its own
	guard := sqlfence.New(db, sqlfence.SQLite)
	if err := guard.Migrate(ctx); err != nil {
		return err
	}

	// The job outlasts its period, so some ticks are skipped.
	jobs := cronlock.New(cron.New(), locks, cronlock.Logger(slog.New(slog.DiscardHandler)))
	if _, err := jobs.AddFunc("report", "@every 1s", lasting(1400*time.Millisecond)); err != nil {
		return err
	}
	jobs.Start()
	defer func() { <-jobs.Stop().Done() }()

	var wg sync.WaitGroup
	repeat := func(rest time.Duration, step func() error) {
		wg.Go(func() {
			for ctx.Err() == nil {
				_ = step()
				_ = lasting(rand.N(rest))(ctx)
			}
		})
	}
	for i := range 10 {
		holder := core.Holder(fmt.Sprint("web-", 1+i%3))
		repeat(40*time.Millisecond, func() error {
			sku := core.Key(fmt.Sprint("sku/", 41+rand.N(3)))
			took := time.Duration((1 + rand.ExpFloat64()*12) * float64(time.Millisecond))
			return locks.Do(ctx, sku, lasting(took), core.Name("checkout"), core.Wait(100*time.Millisecond), holder)
		})
	}
	for i := range 4 {
		holder := core.Holder(fmt.Sprint("worker-", i+1))
		repeat(time.Second, func() error {
			return locks.Do(ctx, core.Key("exports").Limit(2), lasting(20*time.Second), core.Name("export"), holder)
		})
	}
	for range 2 {
		wg.Go(func() { _ = locks.Lead(ctx, "leader/relay", lasting(core.Forever), core.Name("relay")) })
	}
	repeat(20*time.Second, func() error { return writeLate(ctx, locks, guard) })
	wg.Wait()
	return nil
}

// writeLate overstays a hold, and writes after the next holder has.
func writeLate(ctx context.Context, locks *core.Locker, guard *sqlfence.Guard) error {
	invoice, name := core.Key("invoice/7"), core.Name("billing")
	write := func(ctx context.Context) error {
		return guard.Tx(ctx, invoice, func(context.Context, *sql.Tx) error { return nil })
	}
	return locks.Do(ctx, invoice, func(held context.Context) error {
		if err := locks.Do(ctx, invoice, write, name); err != nil {
			return err
		}
		return write(context.WithoutCancel(held))
	}, name, core.TTL(500*time.Millisecond), core.MaxHold(100*time.Millisecond))
}

// lasting returns work that takes d, unless it is stopped.
func lasting(d time.Duration) func(context.Context) error {
	return func(ctx context.Context) error {
		select {
		case <-time.After(d):
			return nil
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}
