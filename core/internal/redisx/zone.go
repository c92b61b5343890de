package redisx

import (
	"context"
	"encoding/binary"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pawl-go/pawl/core"
)

const (
	// grace is how long a zone that may have lost data grants nothing, so that
	// its other clients can come back and report their leases.
	grace = 1500 * time.Millisecond
	// pingInterval is well within grace, for a client with entries in a zone.
	pingInterval = 300 * time.Millisecond
)

// A zone is the keys that one script call may touch, with one state key: all the
// shards of a single server, or one shard of a cluster.
type zone struct {
	key     string
	entries int // guarded by Store.mu
	pinging atomic.Bool

	mu        sync.Mutex
	known     zoneState
	newest    int64 // the highest counter in any reply, durable or not
	heard     time.Time
	pauseLeft time.Duration // as of heard
}

// zoneState is the script's state key. Times are in ms on the server's clock.
type zoneState struct {
	born, counter, pausedUntil, longest int64
}

const stateSize = 1 + 5*8

func unpackState(packed string) (zoneState, bool) {
	if len(packed) < stateSize {
		return zoneState{}, false
	}
	field := func(i int) int64 {
		return int64(math.Float64frombits(binary.LittleEndian.Uint64([]byte(packed[1+8*i:][:8]))))
	}
	return zoneState{born: field(0), counter: field(1), pausedUntil: field(2), longest: field(3)}, true
}

// knowledge is what the script compares its state with.
func (z *zone) knowledge() zoneState {
	z.mu.Lock()
	defer z.mu.Unlock()
	known := z.known
	known.longest = z.longestLease()
	return known
}

// longestLease is how long a loss of data should pause the zone. z.mu is held.
func (z *zone) longestLease() int64 {
	if limit := core.DefaultTTL.Milliseconds(); z.known.longest > limit && time.Since(z.heard).Milliseconds() > z.known.longest {
		return limit // one long lease, long ago, must not set every later pause
	}
	return z.known.longest
}

// learn takes in the state from the reply to a call that reported the given
// longest lease, and returns whether the server has lost data. Replies come in any
// order. A counter that a failover may rightly undo is not kept, or its loss would
// pass for a forgotten grant.
func (z *zone) learn(state zoneState, serverNow, reported int64, durable bool) (reborn bool) {
	z.mu.Lock()
	defer z.mu.Unlock()
	reborn = z.known.born != 0 && state.born > z.known.born
	if state.born < z.known.born || reborn && reported < z.longestLease() {
		return reborn // the next call reports what this one did not yet know
	}
	// A pause stands for the forgotten leases, and could be forgotten in its turn.
	state.longest = max(state.longest, state.pausedUntil-serverNow)
	if state.counter < z.newest { // a late reply, which knows nothing of newer leases
		state.longest = max(state.longest, z.longestLease())
	}
	z.newest = max(z.newest, state.counter)
	if !durable || state.counter < z.known.counter {
		state.counter = z.known.counter
	}
	z.known, z.heard = state, time.Now()
	z.pauseLeft = time.Duration(state.pausedUntil-serverNow) * time.Millisecond
	return reborn
}

// sawGrant takes in a grant that came by push.
func (z *zone) sawGrant(grant int64) {
	z.mu.Lock()
	defer z.mu.Unlock()
	z.known.counter = max(z.known.counter, grant)
}

// keepInTouch pings each zone in which this Store has entries and is otherwise
// quiet. Renewals alone come too seldom to report a loss of data within grace.
func (s *Store) keepInTouch() {
	ticker := time.NewTicker(pingInterval)
	defer ticker.Stop()
	for {
		select {
		case <-s.life.Done():
			return
		case <-ticker.C:
		}
		for _, z := range s.zones {
			if s.needsPing(z) && z.pinging.CompareAndSwap(false, true) {
				go s.ping(z)
			}
		}
	}
}

func (s *Store) needsPing(z *zone) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	z.mu.Lock()
	defer z.mu.Unlock()
	// A voter's age counts from when it is first seen, so it is always watched.
	return (z.entries > 0 || s.voter != nil) && time.Since(z.heard) > pingInterval/2
}

func (s *Store) ping(z *zone) {
	defer z.pinging.Store(false)
	ctx, cancel := context.WithTimeout(s.life, pingInterval)
	defer cancel()
	_, _ = s.do(ctx, pingOp(z)) // the next tick tries again
}
