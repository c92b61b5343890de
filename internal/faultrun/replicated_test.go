//go:build unix

package faultrun

import (
	"fmt"
	"hash/crc32"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/pawl-go/pawl/internal/rig"
)

const (
	sentinelName = "pawl"
	splitFault   = "leave a client with the old primary"
	// noticeTime is how long a client may take to notice a new replica. Until it
	// has, it asks for no acknowledgement, and a failover counts as a loss of data.
	noticeTime = 600 * time.Millisecond
)

// A pair finds a primary and its one replica. Called after the primary has died,
// primary awaits the failover.
type pair struct {
	primary func(*blow) *rig.Redis
	replica func(primary *rig.Redis) *rig.Redis
}

func (p pair) faults() []fault {
	failOver := func(b *blow, old *rig.Redis) {
		p.primary(b)
		time.Sleep(b.span / 2)
		old.Restart()
	}
	return []fault{
		{"promote a lagging replica", func(_ *run, b *blow) {
			primary := p.primary(b)
			replica := p.replica(primary)
			replica.Pause()
			primary.Do("CLIENT", "KILL", "TYPE", "replica") // or its socket would keep the writes
			time.Sleep(b.span / 4)
			primary.Kill()
			replica.Resume()
			failOver(b, primary)
		}},
		{"kill the primary", func(_ *run, b *blow) {
			primary := p.primary(b)
			primary.Kill()
			failOver(b, primary)
		}},
		{"stop the primary", func(_ *run, b *blow) { b.freeze(p.primary(b).Process) }},
		{"flush the primary", func(r *run, b *blow) {
			rig.Await(r, "a flush", func() error { return p.primary(b).Try("FLUSHALL").Err() })
			time.Sleep(b.span)
		}},
	}
}

func startSentinel(t *testing.T) topology {
	s := rig.StartSentinel(t, 1)
	other := func(node *rig.Redis) *rig.Redis { return s.Nodes[1-slices.Index(s.Nodes, node)] }
	nodes := pair{primary: func(*blow) *rig.Redis { return s.Primary() }, replica: other}
	return topology{
		lease: redisLease, servers: append(s.Addrs(), addrs(s.Nodes)...),
		url: func([]string) string { return "redis+sentinel://" + strings.Join(s.Addrs(), ",") + "/" + sentinelName },
		faults: slices.Insert(nodes.faults(), 1, fault{splitFault, func(_ *run, b *blow) {
			toSentinels := b.victim.links[:len(s.Sentinels)]
			each(toSentinels, (*rig.Proxy).Stall)
			s.Failover()
			time.Sleep(b.span)
			each(toSentinels, (*rig.Proxy).Resume)
		}}),
		mend: func() {
			rig.Await(t, "a replica", func() error {
				primary := s.Primary()
				host, port, _ := net.SplitHostPort(primary.Addr)
				for _, sentinel := range s.Sentinels {
					view := ask(sentinel, "SENTINEL", "MASTER", s.Name)
					if !strings.Contains(view, " port "+port+" ") || !strings.Contains(view, " flags master ") {
						return fmt.Errorf("a Sentinel sees %s", view)
					}
				}
				// The Sentinels would take ten seconds to demote an old primary.
				ask(other(primary), "REPLICAOF", host, port)
				return streaming(primary)
			})
			time.Sleep(noticeTime)
		},
	}
}

// ask returns the reply, or the error, as text.
func ask(server *rig.Redis, args ...any) string {
	reply, err := server.Try(args...).Result()
	if err != nil {
		return err.Error()
	}
	return fmt.Sprint(reply)
}

func streaming(primary *rig.Redis) error {
	if info := ask(primary, "INFO", "replication"); !strings.Contains(info, "state=online") {
		return fmt.Errorf("%s has no replica:\n%s", primary.Addr, info)
	}
	return nil
}

func startCluster(t *testing.T) topology {
	c := rig.StartCluster(t, 1)
	var slots []int
	for _, account := range accounts {
		slots = append(slots, c.Slot(fmt.Sprintf("{%02x}", crc32.ChecksumIEEE([]byte(account))%64)))
	}
	// These slots never move, so they find each of the three primaries.
	anchors := []int{0, 8000, 16383}
	nodes := pair{primary: func(b *blow) *rig.Redis { return c.Primary(choose(b, slots...)) }, replica: c.Replica}
	return topology{
		lease: redisLease, servers: c.Addrs(),
		url: func([]string) string { return "redis+cluster://" + strings.Join(c.Addrs(), ",") },
		faults: slices.Insert(nodes.faults(), 1,
			fault{"migrate a slot", func(_ *run, b *blow) {
				slot := choose(b, slots...)
				to := c.Primary(choose(b, anchors...))
				if to == c.Primary(slot) {
					to = c.Primary(anchors[(b.pick+1)%len(anchors)])
				}
				c.MoveSlot(slot, to, func() { time.Sleep(b.span) })
			}},
			fault{"force a failover", func(_ *run, b *blow) { c.Failover(choose(b, slots...)) }},
		),
		mend: func() {
			rig.Await(t, "the nodes to agree", func() error { return agreed(c) })
			time.Sleep(noticeTime)
		},
	}
}

// agreed fails unless all nodes see one healthy layout, with a replica for each primary.
func agreed(c *rig.Cluster) error {
	var first []string
	for _, node := range c.Nodes {
		view := ask(node, "CLUSTER", "NODES")
		if !strings.Contains(view, "myself") {
			return fmt.Errorf("%s says %s", node.Addr, view)
		}
		var layout []string
		for line := range strings.Lines(view) {
			f := strings.Fields(line) // id, address, flags, primary, two times, epoch, link, slots
			layout = append(layout, fmt.Sprint(f[0], f[3], f[8:]))
		}
		if slices.Sort(layout); first == nil {
			first = layout
		}
		if strings.Contains(view, "fail") || !slices.Equal(layout, first) {
			return fmt.Errorf("%s sees:\n%s", node.Addr, view)
		}
		if node.IsPrimary() {
			if err := streaming(node); err != nil {
				return err
			}
		}
	}
	return nil
}
