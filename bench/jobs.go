package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hibiken/asynq"
	"github.com/robfig/cron/v3"

	"github.com/pawl-go/pawl/asynqlock"
	"github.com/pawl-go/pawl/core"
	"github.com/pawl-go/pawl/cronlock"
	"github.com/pawl-go/pawl/internal/rig"
)

// tasksPerSecond sizes a backlog to last about as long as other runs.
const tasksPerSecond = 8000

func taskLoads() []load {
	return []load{
		{"asynq: 1,000 keys, Zipf, 4x16", true, func(sc *scope, s *servers) []contender {
			contenders := []contender{backlog(sc, s.redis(), skewedKeys, nil)}
			for _, peer := range peers(sc, s.redis().Addr, true) {
				contenders = append(contenders, backlog(sc, s.redis(), skewedKeys, &peer))
			}
			return append(contenders, backlog(sc, s.redis(), skewedKeys, &noLock))
		}},
		{"Cost of the asynq adapter, distinct keys, 64 workers", false, func(sc *scope, s *servers) []contender {
			bare := pawl(sc, s.redis().Addr)
			bare.name = "Do in the handler"
			return []contender{backlog(sc, s.redis(), distinctKeys, &bare), backlog(sc, s.redis(), distinctKeys, nil)}
		}},
	}
}

// backlog times c's servers and workers as they empty a queue. Their handler
// locks with lib, or through the adapter if that is nil.
func backlog(sc *scope, server *rig.Redis, c crowd, lib *library) contender {
	name, locks, middlewares := ourName, make([]client, c.clients), make([][]asynq.MiddlewareFunc, c.clients)
	for i := range locks {
		if lib != nil {
			if name, locks[i] = lib.name, lib.open(); name == rueidisName {
				locks[i] = persistent(locks[i])
			}
			continue
		}
		byKey := func(t *asynq.Task) (core.Claim, error) { return core.Key(string(t.Payload())), nil }
		locks[i], middlewares[i] = inHandler, []asynq.MiddlewareFunc{asynqlock.Middleware(redisLocker(sc, server.Addr), byKey)}
	}
	rdb := server.Client(sc)

	return contender{name, func(d time.Duration) sample {
		queue, tasks := "run"+strconv.FormatInt(runs.Add(1), 10), max(int(d.Seconds()*tasksPerSecond), 1)
		inside := fill(asynq.NewClientFromRedisClient(rdb), queue, tasks, c.keys)
		var left sync.WaitGroup
		left.Add(tasks)

		began := time.Now()
		for i, lock := range locks {
			mux := asynq.NewServeMux()
			mux.Use(middlewares[i]...)
			mux.HandleFunc("sell", func(ctx context.Context, t *asynq.Task) error {
				key := string(t.Payload())
				return lock(ctx, key, func() {
					if inside[key].Add(1) > 1 && name != noLock.name {
						panic("exclusion failed on " + key)
					}
					inside[key].Add(-1)
					left.Done()
				})
			})
			cfg := asynqlock.Config(asynq.Config{Concurrency: c.goroutines, Queues: map[string]int{queue: 1}, LogLevel: asynq.FatalLevel})
			workers := asynq.NewServer(asynq.RedisClientOpt{Addr: server.Addr, PoolSize: peerPool}, cfg)
			check(workers.Start(mux))
			defer workers.Shutdown()
		}
		left.Wait()
		return sample{rate: float64(tasks) / time.Since(began).Seconds()}
	}}
}

// persistent asks again after a while. Now and then rueidislock leaves a waiter
// asleep on a free key, which would hang a run that must finish every task.
func persistent(lock client) client {
	return func(ctx context.Context, key string, work func()) error {
		for done := false; ; {
			try, cancel := context.WithTimeout(ctx, 200*time.Millisecond)
			err := lock(try, key, func() { work(); done = true })
			timedOut := errors.Is(try.Err(), context.DeadlineExceeded)
			if cancel(); done || !timedOut || ctx.Err() != nil {
				return err
			}
		}
	}
}

// fill enqueues tasks, with keys as a crowd draws them, and returns a counter for each key.
func fill(tasks *asynq.Client, queue string, n, keys int) map[string]*atomic.Int64 {
	inside, payloads := make(map[string]*atomic.Int64), make([]string, n)
	zipf := rand.NewZipf(rand.New(rand.NewPCG(1, 1)), 1.2, 1, uint64(max(keys-1, 0)))
	for i := range payloads {
		key := uint64(i)
		if keys > 0 {
			key = zipf.Uint64()
		}
		payloads[i] = fmt.Sprintf("%s-sku-%d", queue, key)
		inside[payloads[i]] = new(atomic.Int64)
	}
	spread(n, func(i int) { must(tasks.Enqueue(asynq.NewTask("sell", []byte(payloads[i])), asynq.Queue(queue))) })
	return inside
}

// printCronBurst has three replicas run 1,000 jobs that are all due each second.
func printCronBurst(out io.Writer, title string) {
	const jobs, ticks = 1000, 5
	sc := &scope{}
	defer sc.stop()
	server := rig.StartRedis(sc)
	var (
		mu    sync.Mutex
		ran   = make(map[string]int)
		late  []time.Duration
		first time.Time
	)
	var replicas []*cronlock.Cron
	for range 3 {
		replica := cronlock.New(cron.New(cron.WithSeconds()), redisLocker(sc, server.Addr))
		for job := range jobs {
			must(replica.AddFunc(strconv.Itoa(job), "* * * * * *", func(ctx context.Context) error {
				mu.Lock()
				defer mu.Unlock()
				if tick := cronlock.Tick(ctx); !tick.Before(first) && tick.Before(first.Add(ticks*time.Second)) {
					ran[fmt.Sprint(job, tick.Unix())]++
					late = append(late, time.Since(tick))
				}
				return nil
			}))
		}
		replicas = append(replicas, replica)
	}
	first = time.Now().Truncate(time.Second).Add(2 * time.Second)
	for _, replica := range replicas {
		replica.Start()
	}
	time.Sleep(time.Until(first.Add(ticks * time.Second)))
	for _, replica := range replicas {
		<-replica.Stop().Done()
	}

	var s sample
	s.setWaits(late)
	table(out, title, "Due", "Ran", "Ran twice", "p99 start after the tick", "Latest start")
	row(out, count(jobs*ticks), strconv.Itoa(len(ran)), strconv.Itoa(len(late)-len(ran)), span(s.p99), span(s.worst))
}
