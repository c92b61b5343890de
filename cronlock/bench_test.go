package cronlock_test

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/robfig/cron/v3"

	"github.com/pawl-go/pawl/core"
	"github.com/pawl-go/pawl/cronlock"
)

// BenchmarkThousandJobs times one tick of 1,000 jobs on three replicas and Redis.
func BenchmarkThousandJobs(b *testing.B) {
	const jobs = 1000
	var (
		ran      atomic.Int64
		replicas []*cronlock.Cron
		entries  []cron.Entry
	)
	for range 3 {
		scheduler := cron.New()
		replica := cronlock.New(scheduler, core.New(open(b, redisServer(b).URL())))
		for i := range jobs {
			if _, err := replica.AddFunc(fmt.Sprintf("%p/%d", &ran, i), "@daily", func(context.Context) error {
				ran.Add(1)
				return nil
			}); err != nil {
				b.Fatal(err)
			}
		}
		replicas, entries = append(replicas, replica), append(entries, scheduler.Entries()...)
	}

	var days int64
	for b.Loop() {
		days++
		for _, replica := range replicas {
			replica.Skew(time.Duration(days) * 24 * time.Hour)
		}
		var wg sync.WaitGroup
		for _, entry := range entries {
			wg.Go(entry.Job.Run)
		}
		wg.Wait()
	}
	if ran.Load() != days*jobs {
		b.Errorf("%d runs, want %d", ran.Load(), days*jobs)
	}
}
