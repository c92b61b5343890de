package main

import (
	"context"
	"fmt"
	"io"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/pawl-go/pawl/core"
	"github.com/pawl-go/pawl/internal/rig"
)

// A census measures what many locks or waiters cost while they only exist.
type census struct {
	name string
	n    int
	// populate makes n of them. The function that it returns ends them, and says
	// how many had failed.
	populate func(sc *scope, addr string, n int) (end func() int)
	period   time.Duration
}

func censuses() []census {
	const threeLeases = 3 * core.DefaultTTL
	return []census{
		{"Standing cost: 10,000 locks", 10_000, holdLocks, threeLeases},
		{"Standing cost: 100,000 locks", 100_000, holdLocks, threeLeases},
		{"Standing cost: 10,000 waiters", 10_000, queueWaiters(exclusive), core.DefaultTTL},
		{"Standing cost: 10,000 fair waiters", 10_000, queueWaiters(exclusive, core.Fair()), core.DefaultTTL},
		{"Standing cost: 10,000 waiting readers", 10_000, queueWaiters(func(key string) core.Claim { return core.Key(key).Shared() }), core.DefaultTTL},
	}
}

func holdLocks(sc *scope, addr string, n int) func() int {
	l := redisLocker(sc, addr)
	unlocks := make([]func() error, n)
	spread(n, func(i int) {
		_, unlock, err := l.Lock(context.Background(), core.Key("order/"+strconv.Itoa(i)))
		check(err)
		unlocks[i] = unlock
	})
	return func() int {
		errs := make([]error, n)
		spread(n, func(i int) { errs[i] = unlocks[i]() })
		return failures(errs)
	}
}

func queueWaiters(claim func(string) core.Claim, opts ...core.Option) func(*scope, string, int) func() int {
	return func(sc *scope, addr string, n int) func() int {
		_, unlock, err := redisLocker(sc, addr).Lock(context.Background(), core.Key("hot"))
		check(err)
		wait := pawlClient(redisLocker(sc, addr, opts...), claim)
		errs := make([]error, n)
		var wg sync.WaitGroup
		for i := range errs {
			wg.Go(func() { errs[i] = wait(context.Background(), "hot", func() {}) })
		}
		time.Sleep(time.Second) // for them all to queue
		return func() int {
			check(unlock())
			wg.Wait()
			return failures(errs)
		}
	}
}

func spread(n int, fn func(int)) {
	const workers = 64
	var wg sync.WaitGroup
	for worker := range workers {
		wg.Go(func() {
			for i := worker; i < n; i += workers {
				fn(i)
			}
		})
	}
	wg.Wait()
}

func failures(errs []error) (n int) {
	for _, err := range errs {
		if err != nil {
			n++
		}
	}
	return n
}

func (c census) print(out io.Writer) {
	sc := &scope{}
	defer sc.stop()
	server := rig.StartRedis(sc, rig.RedisArgs("--slowlog-log-slower-than", "200", "--slowlog-max-len", "100000"))
	admin := server.Client(sc)

	heapBefore, goroutinesBefore := liveHeap(), runtime.NumGoroutine()
	end := c.populate(sc, server.Addr, c.n)
	heap := liveHeap() - heapBefore

	cpu, serverCPU, calls := cpuTime(), serverCPUTime(admin), scriptCalls(admin)
	peak := 0
	for began := time.Now(); time.Since(began) < c.period; time.Sleep(10 * time.Millisecond) {
		peak = max(peak, runtime.NumGoroutine()-goroutinesBefore)
	}
	cpu, serverCPU, calls = cpuTime()-cpu, serverCPUTime(admin)-serverCPU, scriptCalls(admin)-calls
	failed := end()

	var longest time.Duration
	for _, entry := range must(admin.SlowLogGet(context.Background(), -1).Result()) {
		if strings.HasPrefix(entry.Args[0], "eval") {
			longest = max(longest, entry.Duration)
		}
	}
	share := func(d time.Duration) string { return fmt.Sprintf("%.1f%%", 100*d.Seconds()/c.period.Seconds()) }
	table(out, c.name, "Period", "Failed", "Heap each", "Most goroutines", "Go CPU", "Redis CPU", "Scripts a second", "Longest script")
	row(out, c.period.String(), strconv.Itoa(failed), fmt.Sprintf("%d B", heap/int64(c.n)), count(float64(peak)),
		share(cpu), share(serverCPU), count(calls/c.period.Seconds()), span(longest))
}

func liveHeap() int64 {
	runtime.GC()
	runtime.GC() // pools empty in two cycles
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func serverCPUTime(admin *redis.Client) time.Duration {
	cpu := must(admin.InfoMap(context.Background(), "cpu").Result())["CPU"]
	return must(time.ParseDuration(cpu["used_cpu_sys"]+"s")) + must(time.ParseDuration(cpu["used_cpu_user"]+"s"))
}

func scriptCalls(admin *redis.Client) float64 {
	stats := admin.InfoMap(context.Background(), "commandstats").Item("Commandstats", "cmdstat_evalsha")
	calls, _, _ := strings.Cut(strings.TrimPrefix(stats, "calls="), ",")
	return must(strconv.ParseFloat(calls, 64))
}
