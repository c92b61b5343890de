package main

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// A client does work under the lock for key, as one process would. It waits for
// as long as ctx allows.
type client func(ctx context.Context, key string, work func()) error

// A library makes clients.
type library struct {
	name string
	open func() client
}

// A crowd is goroutines that each lock, work and unlock in a loop.
type crowd struct {
	clients, goroutines int
	keys                int // 0 gives each goroutine its own; several are drawn by Zipf 1.2
	limit               int // how many may hold a key together; 0 means 1
	work, pause         time.Duration
}

var runs atomic.Int64

// unchecked is c for callers who do not exclude each other.
func (c crowd) unchecked() crowd {
	c.limit = math.MaxInt
	return c
}

func (c crowd) contenders(libraries ...library) []contender {
	var contenders []contender
	for _, lib := range libraries {
		clients := make([]client, c.clients)
		for i := range clients {
			clients[i] = lib.open()
		}
		contenders = append(contenders, contender{lib.name, func(d time.Duration) sample { return must(c.run(clients, d)) }})
	}
	return contenders
}

// A guarded is a key, with a count of those who are inside its lock.
type guarded struct {
	key    string
	inside atomic.Int64
	_      [40]byte // a cache line to itself
}

type tally struct {
	cycles int
	held   time.Duration
	waits  []time.Duration
	err    error
}

func (c crowd) run(clients []client, d time.Duration) (sample, error) {
	tallies := make([]tally, c.clients*c.goroutines)
	keys := make([]guarded, c.keys)
	if c.keys == 0 {
		keys = make([]guarded, len(tallies))
	}
	run := runs.Add(1) // new keys, in case a cancelled caller left a lock behind
	for i := range keys {
		keys[i].key = fmt.Sprintf("run%d-sku-%d", run, i)
	}

	ctx, cancel := context.WithCancel(context.Background())
	var wg sync.WaitGroup
	began := time.Now()
	for g := range tallies {
		pick := func() *guarded { return &keys[g%len(keys)] }
		if c.keys > 1 {
			zipf := rand.NewZipf(rand.New(rand.NewPCG(1, uint64(g))), 1.2, 1, uint64(c.keys-1))
			pick = func() *guarded { return &keys[zipf.Uint64()] }
		}
		wg.Go(func() { tallies[g] = c.loop(ctx, clients[g%c.clients], pick) })
	}
	time.Sleep(d)
	cancel()
	elapsed := time.Since(began)
	wg.Wait()

	var total tally
	for _, t := range tallies {
		if t.err != nil {
			return sample{}, t.err
		}
		total.cycles, total.held, total.waits = total.cycles+t.cycles, total.held+t.held, append(total.waits, t.waits...)
	}
	s := sample{rate: float64(total.cycles) / elapsed.Seconds()}
	s.setWaits(total.waits)
	if c.keys == 1 {
		s.inUse = total.held.Seconds() / elapsed.Seconds()
	}
	return s, nil
}

func (s *sample) setWaits(waits []time.Duration) {
	if len(waits) > 0 {
		slices.Sort(waits)
		s.p99, s.worst = waits[len(waits)*99/100], waits[len(waits)-1]
	}
}

func (c crowd) loop(run context.Context, call client, pick func() *guarded) tally {
	// Callers' contexts are their own in real use, so none contend on one here.
	ctx, cancel := context.WithCancel(run)
	defer cancel()
	var (
		mu      sync.Mutex // work may run on a server's goroutine, even after the run
		t       tally
		k       *guarded
		asked   time.Time
		entered bool
	)
	work := func() {
		mu.Lock()
		defer mu.Unlock()
		if ctx.Err() != nil {
			return
		}
		if inside := k.inside.Add(1); inside > int64(max(c.limit, 1)) {
			t.err = fmt.Errorf("exclusion failed: %d hold %s", inside, k.key)
		}
		now := time.Now()
		t.cycles, t.waits, entered = t.cycles+1, append(t.waits, now.Sub(asked)), true
		if c.work > 0 {
			// Spinning, as a sleep this short would last a millisecond.
			for time.Since(now) < c.work {
				continue
			}
			t.held += time.Since(now)
		}
		k.inside.Add(-1)
	}

	mu.Lock()
	defer mu.Unlock()
	for ctx.Err() == nil && t.err == nil {
		k, asked, entered = pick(), time.Now(), false
		mu.Unlock()
		err := call(ctx, k.key, work)
		time.Sleep(c.pause)
		mu.Lock()
		if ctx.Err() == nil && err != nil {
			t.err = err
		} else if !entered {
			t.waits = append(t.waits, time.Since(asked)) // a caller who starved still counts
		}
	}
	return t
}
