package main

import (
	"math"
	"time"

	"github.com/pawl-go/pawl/core"
	"github.com/pawl-go/pawl/internal/rig"
)

var (
	hotKey       = crowd{clients: 4, goroutines: 16, keys: 1}
	workedKey    = crowd{clients: 4, goroutines: 16, keys: 1, work: 200 * time.Microsecond, pause: 2 * time.Millisecond}
	skewedKeys   = crowd{clients: 4, goroutines: 16, keys: 1000}
	distinctKeys = crowd{clients: 1, goroutines: 64}
)

// redisLoads are on one Redis server.
func redisLoads() []load {
	return []load{
		versusPeers("One key, 4x16", hotKey, 0),
		versusPeers("One key, 4x16, 200 µs of work", workedKey, 0),
		versusPeers("One key, 4x16, 200 µs of work, +1 ms", workedKey, time.Millisecond),
		versusPeers("One key, 1x16, +1 ms", crowd{clients: 1, goroutines: 16, keys: 1}, time.Millisecond),
		versusPeers("1,000 keys, Zipf, 4x16", skewedKeys, 0),
		versusPeers("One key, 4x16, Fair", hotKey, 0, core.Fair()),
		versusPeers("One key, 8x1, 200 µs of work", crowd{clients: 8, goroutines: 1, keys: 1, work: workedKey.work}, 0),
		versusPeers("Distinct keys, 64 goroutines", distinctKeys, 0),
		versusPeers("Distinct keys, 512 goroutines", crowd{clients: 1, goroutines: 512}, 0),
		versusPeers("One goroutine", crowd{clients: 1, goroutines: 1}, 0),
		versusPeers("Distinct keys, 8 goroutines", crowd{clients: 1, goroutines: 8}, 0),
		versusPeers("Distinct keys, 64 goroutines, +1 ms", distinctKeys, time.Millisecond),
		{name: "Kinds of lock, one key, 4x16", setUp: func(sc *scope, s *servers) []contender {
			return kinds(sc, s.redis().Addr, hotKey)
		}},
		{name: "Kinds of lock, distinct keys, 64 goroutines", setUp: func(sc *scope, s *servers) []contender {
			return kinds(sc, s.redis().Addr, distinctKeys)
		}},
	}
}

// versusPeers is a crowd on Pawl and on every peer, with latency added to each
// round trip.
func versusPeers(name string, c crowd, latency time.Duration, opts ...core.Option) load {
	return load{name: name, peers: true, setUp: func(sc *scope, s *servers) []contender {
		addr := s.redis().Addr
		if latency > 0 {
			proxy := rig.StartProxy(sc, addr)
			proxy.Delay(latency / 2)
			addr = proxy.Addr
		}
		return c.contenders(append([]library{pawl(sc, addr, opts...)}, peers(sc, addr, c.keys > 0)...)...)
	}}
}

func kinds(sc *scope, addr string, c crowd) (contenders []contender) {
	add := func(name string, limit int, claim func(string) core.Claim) {
		c.limit = limit
		contenders = append(contenders, c.contenders(library{name, func() client { return pawlClient(redisLocker(sc, addr), claim) }})...)
	}
	add("exclusive", 1, exclusive)
	add("readers", math.MaxInt, func(key string) core.Claim { return core.Key(key).Shared() })
	add("8 permits", 8, func(key string) core.Claim { return core.Key(key).Limit(8) })
	add("3 keys in a claim", 1, func(key string) core.Claim { return core.Key(key, key+"/b", key+"/c") })
	return contenders
}
