package rig

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/redis/go-redis/v9"
)

const (
	clusterSlots     = 16384
	clusterPrimaries = 3
)

// Cluster is a Redis Cluster of three primaries. With replicas, it fails over
// after a second of silence.
type Cluster struct {
	// Nodes start with the primaries. Node i after them replicates node i%3.
	Nodes []*Redis

	tb  TB
	ids map[*Redis]string
}

// StartCluster starts a cluster with the given number of replicas for each
// primary, and waits until all slots are served and all replicas stream.
func StartCluster(tb TB, replicas int, opts ...RedisOption) *Cluster {
	tb.Helper()
	c := &Cluster{tb: tb, ids: map[*Redis]string{}}
	config := newRedisConfig(tb, opts)
	for i := range clusterPrimaries * (1 + replicas) {
		bus := portOf(FreeAddr(tb))
		// A validity factor of 0 lets a replica take over however far it lags.
		node := startRedis(tb, config, dataSettings+"cluster-enabled yes\ncluster-node-timeout 1000\n"+
			"cluster-replica-validity-factor 0\ncluster-allow-replica-migration no\n"+
			"repl-ping-replica-period 1\ncluster-port "+bus+"\n")
		c.ids[node] = node.Do("CLUSTER", "MYID").Val().(string)
		node.Do("CLUSTER", "SET-CONFIG-EPOCH", i+1)
		if i < clusterPrimaries {
			node.Do("CLUSTER", "ADDSLOTSRANGE", i*clusterSlots/clusterPrimaries, (i+1)*clusterSlots/clusterPrimaries-1)
		}
		for _, peer := range c.Nodes {
			peer.Do("CLUSTER", "MEET", loopback, portOf(node.Addr), bus)
		}
		c.Nodes = append(c.Nodes, node)
	}
	for i, replica := range c.Nodes[clusterPrimaries:] {
		primary := c.Nodes[i%clusterPrimaries]
		Await(tb, "a replica to meet its primary", func() error {
			return replica.try(patience, "CLUSTER", "REPLICATE", c.ids[primary]).Err()
		})
	}
	for i, replica := range c.Nodes[clusterPrimaries:] {
		c.Nodes[i%clusterPrimaries].AwaitStreaming(replica)
	}
	for _, node := range c.Nodes {
		Await(tb, "the cluster to form", func() error {
			view, err := node.try(patience, "CLUSTER", "NODES").Text()
			if err == nil && strings.Count(view, "slave") != clusterPrimaries*replicas {
				err = fmt.Errorf("%s does not know all replicas:\n%s", node.Addr, view)
			}
			return errors.Join(err, node.expect("cluster_state:ok", "CLUSTER", "INFO"))
		})
		if replicas == 0 {
			// With nothing to fail over to, a stall of the machine would only take the cluster down.
			node.Do("CONFIG", "SET", "cluster-node-timeout", patience.Milliseconds())
		}
	}
	return c
}

// Addrs returns the addresses of all nodes.
func (c *Cluster) Addrs() []string { return redisAddrs(c.Nodes) }

// Options returns fresh options for a cluster client.
func (c *Cluster) Options() *redis.ClusterOptions {
	node := c.Nodes[0].Options()
	return &redis.ClusterOptions{Addrs: c.Addrs(), Username: node.Username, Password: node.Password, TLSConfig: node.TLSConfig}
}

// Client returns a new cluster client, which tb's cleanup closes.
func (c *Cluster) Client(tb TB) *redis.ClusterClient {
	return closing(tb, redis.NewClusterClient(c.Options()))
}

// Slot returns the slot of a Redis key.
func (c *Cluster) Slot(key string) int {
	c.tb.Helper()
	var slot int
	c.awaitNode("a node to answer", func(node *Redis) (err error) {
		slot, err = node.Try("CLUSTER", "KEYSLOT", key).Int()
		return err
	})
	return slot
}

// Primary waits until a node of a healthy cluster serves slot, and returns it.
// After that node is killed or paused, it awaits the failover.
func (c *Cluster) Primary(slot int) *Redis {
	c.tb.Helper()
	return c.awaitNode("a primary of slot "+strconv.Itoa(slot), func(node *Redis) error {
		if !serves(node.describeSelf(), slot) {
			return errors.New("no live node has the slot")
		}
		return node.expect("cluster_state:ok", "CLUSTER", "INFO")
	})
}

// Replica waits until a live node replicates primary, and returns it.
func (c *Cluster) Replica(primary *Redis) *Redis {
	c.tb.Helper()
	return c.awaitNode("a replica of "+primary.Addr, func(node *Redis) error {
		if !slices.Contains(node.describeSelf(), c.ids[primary]) {
			return errors.New("no live node replicates it")
		}
		return node.expect("master_link_status:up", "INFO", "replication")
	})
}

// Failover has a replica take over slot, and the rest of its primary's slots,
// while the primary lives. It returns the new primary.
func (c *Cluster) Failover(slot int) *Redis {
	c.tb.Helper()
	replica := c.Replica(c.Primary(slot))
	abandoned := -1
	Await(c.tb, "a failover", func() error {
		if c.Primary(slot) == replica {
			return nil
		}
		// An attempt that got too few votes is given up after five seconds.
		if n := strings.Count(replica.Log(), "Manual failover timed out."); n > abandoned {
			abandoned = n
			replica.Do("CLUSTER", "FAILOVER")
		}
		return errors.New("the primary has not changed")
	})
	return replica
}

// MoveSlot migrates slot and its keys to another primary. If midway is not nil,
// it runs when the migration has begun and one key has moved.
func (c *Cluster) MoveSlot(slot int, to *Redis, midway func()) {
	c.tb.Helper()
	from := c.Primary(slot)
	if from == to {
		return
	}
	to.Do("CLUSTER", "SETSLOT", slot, "IMPORTING", c.ids[from])
	from.Do("CLUSTER", "SETSLOT", slot, "MIGRATING", c.ids[to])
	move := func(count int) (moved bool) {
		keys, err := from.Do("CLUSTER", "GETKEYSINSLOT", slot, count).Slice()
		must(c.tb, err)
		if len(keys) == 0 {
			return false
		}
		args := []any{"MIGRATE", loopback, portOf(to.Addr), "", 0, patience.Milliseconds()}
		if to.config.password != "" {
			args = append(args, "AUTH", to.config.password)
		}
		from.Do(append(append(args, "KEYS"), keys...)...)
		return true
	}
	if midway != nil {
		move(1)
		midway()
	}
	for more := true; more; {
		more = move(100)
	}
	to.Do("CLUSTER", "SETSLOT", slot, "NODE", c.ids[to])
	from.Do("CLUSTER", "SETSLOT", slot, "NODE", c.ids[to])
}

func (c *Cluster) awaitNode(what string, check func(*Redis) error) *Redis {
	c.tb.Helper()
	return awaitAny(c.tb, what, c.Nodes, check)
}

// describeSelf returns the fields of the node's own line in CLUSTER NODES after
// its id, or nil if it does not answer.
func (r *Redis) describeSelf() []string {
	view, _ := r.Try("CLUSTER", "NODES").Text()
	for line := range strings.Lines(view) {
		if strings.Contains(line, "myself") {
			return strings.Fields(line)[1:]
		}
	}
	return nil
}

func serves(self []string, slot int) bool {
	const firstRange = 7
	for _, field := range self[min(firstRange, len(self)):] {
		var first, last int
		n, _ := fmt.Sscanf(field, "%d-%d", &first, &last)
		if n > 0 && first <= slot && slot <= max(first, last) {
			return true
		}
	}
	return false
}
