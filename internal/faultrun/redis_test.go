//go:build unix

package faultrun

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/pawl-go/pawl/internal/rig"
)

// redisLease outlasts the 1.5 s for which any server that has lost data grants
// nothing, or that pause alone would keep holds apart.
const redisLease = 3 * time.Second

func startRedis(t *testing.T) topology {
	server := rig.StartRedis(t)
	return topology{
		lease: redisLease, servers: []string{server.Addr},
		url: func(proxies []string) string { return "redis://" + proxies[0] },
		faults: []fault{
			{"restart the server", func(*run, *blow) { server.Restart() }},
			{"flush the server", func(*run, *blow) { server.Do("FLUSHALL") }},
			{"restore an old snapshot", func(r *run, b *blow) { r.rollBack(b, server) }},
			{"restart the server unseen", func(r *run, b *blow) {
				each(r.links(), (*rig.Proxy).Refuse)
				server.Restart()
				b.Unwarned = fmt.Sprint("newcomer", len(r.history.Faults))
				newcomer := r.startClient(b.Unwarned)
				r.awaitProgress(newcomer)
				newcomer.Kill()
				each(r.links(), (*rig.Proxy).Resume)
			}},
			{"stop the server", func(_ *run, b *blow) { b.freeze(server.Process) }},
		},
	}
}

// rollBack restarts servers from a snapshot that every client has seen them pass.
func (r *run) rollBack(b *blow, servers ...*rig.Redis) {
	r.must(os.RemoveAll(b.victim.Linger))
	r.awaitProgress(b.victim)
	each(servers, func(server *rig.Redis) { server.Do("SAVE") })
	r.awaitProgress(r.clients...)
	if b.linger {
		r.linger(b.victim)
	}
	for _, server := range servers {
		server.Restart()
		r.must(os.Remove(filepath.Join(server.Dir(), "dump.rdb")))
	}
	time.Sleep(b.span)
}

// skewClock is what a clock leaves if it runs 6 s ahead for a moment. Without the
// write-back, the fence then refuses every transfer for that long.
const skewClock = `local state = { struct.unpack('<Bddddd', redis.call('GET', KEYS[1])) }
state[3] = state[3] + 6e6
return redis.call('SETRANGE', KEYS[1], 9, struct.pack('<d', state[3]))`

const skewFault = "skew a clock and change the majority"

func startRedlock(t *testing.T) topology {
	nodes := []*rig.Redis{rig.StartRedis(t), rig.StartRedis(t), rig.StartRedis(t)}
	majority := func(b *blow) []*rig.Redis { return slices.Delete(slices.Clone(nodes), b.pick%3, b.pick%3+1) }
	const lease = 2 * time.Second
	return topology{
		lease: lease, servers: addrs(nodes),
		url: func(proxies []string) string {
			return fmt.Sprintf("redlock://%s?max_ttl=%v", strings.Join(proxies, ","), lease)
		},
		faults: []fault{
			{"restart a node", func(_ *run, b *blow) {
				choose(b, nodes...).Kill()
				time.Sleep(b.span)
				choose(b, nodes...).Restart()
			}},
			{"flush a majority", func(_ *run, b *blow) {
				each(majority(b), func(node *rig.Redis) { node.Do("FLUSHALL") })
				time.Sleep(b.span)
			}},
			{"restore a majority from old snapshots", func(r *run, b *blow) { r.rollBack(b, majority(b)...) }},
			{skewFault, func(r *run, b *blow) {
				r.must(os.RemoveAll(b.victim.Linger))
				ahead := b.pick % 3
				for _, key := range nodes[ahead].Do("KEYS", "pawl:*:state").Val().([]any) {
					nodes[ahead].Do("EVAL", skewClock, 1, key)
				}
				// First every majority has the node that is ahead, and then none has.
				for _, away := range []int{(ahead + 1) % 3, ahead} {
					each(r.linksTo(away), (*rig.Proxy).Refuse)
					r.awaitProgress(r.clients...)
					each(r.linksTo(away), (*rig.Proxy).Resume)
				}
			}},
			{"stop a node", func(_ *run, b *blow) { b.freeze(choose(b, nodes...).Process) }},
			{"give each client a different majority", func(r *run, b *blow) {
				var links []*rig.Proxy
				for i, c := range r.clients {
					links = append(links, c.links[(b.pick+i)%3])
				}
				b.partition((*rig.Proxy).Stall, links)
			}},
		},
	}
}

func addrs(servers []*rig.Redis) (all []string) {
	for _, server := range servers {
		all = append(all, server.Addr)
	}
	return all
}
