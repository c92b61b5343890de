package cronlock_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/robfig/cron/v3"

	"github.com/pawl-go/pawl/core"
	"github.com/pawl-go/pawl/core/memstore"
	"github.com/pawl-go/pawl/cronlock"
)

func Example() {
	locks := core.New(memstore.New())
	ticks := make(chan time.Time, 10)

	jobs := cronlock.New(cron.New(), locks)
	_, err := jobs.AddFunc("report", "@every 1s", func(ctx context.Context) error {
		ticks <- cronlock.Tick(ctx)
		return nil
	})
	if err != nil {
		log.Fatal(err)
	}
	jobs.Start()
	defer func() { <-jobs.Stop().Done() }()

	fmt.Println("nanoseconds past the second:", (<-ticks).Nanosecond())
	// Output: nanoseconds past the second: 0
}

func ExampleAtLeastOnce() {
	jobs := cronlock.New(cron.New(), core.New(memstore.New()))
	bill := func(context.Context) error { return nil }

	_, err := jobs.AddFunc("billing", "CRON_TZ=UTC 0 3 * * *", bill,
		cronlock.AtLeastOnce(), cronlock.CatchUp(12*time.Hour))

	fmt.Println(err)
	// Output: <nil>
}

func ExampleWith() {
	scheduler, locks := cron.New(), core.New(memstore.New())

	alert := core.ObserverFunc(func(ctx context.Context, e core.Event) {
		if e.Kind == core.EventSkipped && e.Reason != cronlock.ReasonTaken {
			log.Printf("%s skipped %v: %s", e.Name, cronlock.Tick(ctx), e.Reason)
		}
	})
	jobs := cronlock.New(scheduler, locks, cronlock.With(core.Observe(alert)))

	_, err := jobs.AddJob("leap", "0 0 30 2 *", cron.FuncJob(func() {}))
	fmt.Println(err)
	// Output: cronlock: job "leap": invalid lock request: spec "0 0 30 2 *": it never fires
}
