//go:build unix

package faultrun

import (
	"flag"
	"fmt"
	"log"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/pawl-go/pawl/internal/rig"
)

var (
	faultsFlag = flag.Int("faults", 0, "make a long run, with this many faults on each topology")
	withinFlag = flag.Duration("within", 0, "end a long run early, after this long")
	seedFlag   = flag.Uint64("seed", 0, "the schedule's seed; by default 1 for a short run, and random for a long one")
	clientFlag = flag.String("client", "", "be a client process; for the run's own use")
)

func TestMain(m *testing.M) {
	flag.Parse()
	if *clientFlag != "" {
		log.Fatal(runClient(*clientFlag))
	}
	goleak.VerifyTestMain(rig.Main(m))
}

// sideBySide runs subtests all at once. They mostly wait, so the limit on
// parallel tests would only slow them.
func sideBySide(t *testing.T, tests map[string]func(*testing.T)) {
	t.Parallel()
	var group sync.WaitGroup
	for name, test := range tests {
		group.Go(func() { t.Run(name, test) })
	}
	group.Wait()
}

func TestPromisesHold(t *testing.T) {
	seed := *seedFlag
	if seed == 0 {
		if seed = 1; *faultsFlag > 0 {
			seed = uint64(rand.Uint32())
		}
	}
	tests := map[string]func(*testing.T){}
	for i, on := range []struct {
		name  string
		start func(*testing.T) topology
		short int // how many of its own faults fit in a short run
	}{
		{"redis", startRedis, 4}, {"sentinel", startSentinel, 2}, {"cluster", startCluster, 3},
		{"redlock", startRedlock, 4}, {"etcd", startEtcd, 3}, {"zookeeper", startZooKeeper, 2},
	} {
		tests[on.name] = func(t *testing.T) {
			t.Logf("-seed %d", seed)
			r := startRun(t, on.start, seed+uint64(i)<<32, weakening{})
			defer r.judge() // also when progress fails
			if *faultsFlag > 0 {
				r.strikeAtRandom(*faultsFlag, *withinFlag)
				return
			}
			for _, f := range append(r.faults[:on.short:on.short], clientFaults[i%len(clientFaults)]) {
				b := r.draw()
				b.linger = true
				r.strike(f, b)
			}
		}
	}
	sideBySide(t, tests)
}

// strikeAtRandom deals from a shuffled deck, so that every fault gets its share.
func (r *run) strikeAtRandom(count int, within time.Duration) {
	deck, began := slices.Concat(r.faults, clientFaults), time.Now()
	for i := 0; i < count && (within == 0 || time.Since(began) < within); i++ {
		if i%len(deck) == 0 {
			r.random.Shuffle(len(deck), func(a, b int) { deck[a], deck[b] = deck[b], deck[a] })
		}
		r.strike(deck[i%len(deck)], r.draw())
	}
}

// judge fails the test for each violation, and logs the run's counts.
func (r *run) judge() {
	allowed, violations := 0, 0
	for _, v := range r.check() {
		if v.Allowed {
			allowed++
		} else if violations++; violations <= 20 {
			r.Errorf("not true that %s: %s", v.Promise, v.Detail)
		}
	}
	h := &r.history
	recoveries := map[string][]time.Duration{}
	for _, f := range h.Faults {
		recoveries[f.Name] = append(recoveries[f.Name], (f.Recovered - f.Healed).Round(100*time.Millisecond))
	}
	summary := fmt.Sprintf("%d faults, %d holds, %d committed, %d refused by the fence, %d allowed overlaps, %d violations",
		len(h.Faults), len(h.Transfers), h.Count(Committed), h.Count(Refused), allowed, violations)
	for _, name := range slices.Sorted(maps.Keys(recoveries)) {
		summary += fmt.Sprintf("\n%4d × %s: all clients had committed again within %v", len(recoveries[name]), name, slices.Max(recoveries[name]))
	}
	r.Log(summary)
}
