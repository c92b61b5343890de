package rig

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/redis/go-redis/v9"
)

// Sentinel is a primary and its replicas, watched by three Sentinels that fail
// over after half a second of silence.
type Sentinel struct {
	// Name is the primary's name among the Sentinels.
	Name string
	// Nodes are the data servers. The first starts as the primary.
	Nodes []*Redis
	// Sentinels need no password.
	Sentinels []*Redis

	tb TB
}

// StartSentinel starts a Sentinel set-up and waits until it can fail over. The
// options apply to the data servers, and TLS to the Sentinels too.
func StartSentinel(tb TB, replicas int, opts ...RedisOption) *Sentinel {
	tb.Helper()
	primary := StartRedis(tb, opts...)
	s := &Sentinel{Name: "pawl", Nodes: []*Redis{primary}, tb: tb}
	for range replicas {
		s.Nodes = append(s.Nodes, primary.StartReplica(tb))
	}
	settings := fmt.Sprintf("sentinel monitor %s %s %s 2\nsentinel down-after-milliseconds %[1]s 500\n"+
		"sentinel failover-timeout %[1]s 2000\n", s.Name, loopback, portOf(primary.Addr))
	if password := primary.config.password; password != "" {
		settings += fmt.Sprintf("sentinel auth-pass %s %q\n", s.Name, password)
	}
	for range 3 {
		config := redisConfig{args: []string{"--sentinel"}, tls: primary.config.tls, cert: primary.Cert}
		s.Sentinels = append(s.Sentinels, startRedis(tb, config, settings))
	}
	for _, sentinel := range s.Sentinels {
		Await(tb, "the Sentinels to meet", func() error {
			return sentinel.expect(fmt.Sprintf("slaves=%d,sentinels=3", replicas), "INFO", "sentinel")
		})
	}
	return s
}

// Addrs returns the Sentinels' addresses.
func (s *Sentinel) Addrs() []string { return redisAddrs(s.Sentinels) }

func redisAddrs(servers []*Redis) []string {
	addrs := make([]string, len(servers))
	for i, server := range servers {
		addrs[i] = server.Addr
	}
	return addrs
}

// Options returns fresh options for a failover client.
func (s *Sentinel) Options() *redis.FailoverOptions {
	node := s.Nodes[0].Options()
	return &redis.FailoverOptions{
		MasterName: s.Name, SentinelAddrs: s.Addrs(),
		Username: node.Username, Password: node.Password, TLSConfig: node.TLSConfig,
	}
}

// Client returns a new failover client, which tb's cleanup closes.
func (s *Sentinel) Client(tb TB) *redis.Client {
	return closing(tb, redis.NewFailoverClient(s.Options()))
}

// Primary waits until most Sentinels name one server that answers as a primary,
// and returns it. After that server is killed or paused, it awaits the failover.
func (s *Sentinel) Primary() *Redis {
	s.tb.Helper()
	var primary *Redis
	Await(s.tb, "the Sentinels to name a primary", func() error {
		votes := map[string]int{}
		var lastErr error
		for _, sentinel := range s.Sentinels {
			hostPort, err := sentinel.Try("SENTINEL", "GET-MASTER-ADDR-BY-NAME", s.Name).StringSlice()
			if err != nil {
				lastErr = err
				continue
			}
			votes[hostPort[1]]++
		}
		i := slices.IndexFunc(s.Nodes, func(node *Redis) bool { return votes[portOf(node.Addr)] >= 2 && node.IsPrimary() })
		if i < 0 {
			return cmp.Or(lastErr, errors.New("no live primary has a majority"))
		}
		primary = s.Nodes[i]
		return nil
	})
	return primary
}

// Failover has a Sentinel promote a replica while the primary lives, and
// returns the new primary.
func (s *Sentinel) Failover() *Redis {
	s.tb.Helper()
	old := s.Primary()
	primary := old
	Await(s.tb, "a failover", func() error {
		if primary = s.Primary(); primary != old {
			return nil
		}
		// Asked again while it is under way, a Sentinel answers INPROG.
		if s.Sentinels[0].expect("address="+old.Addr, "INFO", "sentinel") == nil {
			if err := s.Sentinels[0].Try("SENTINEL", "FAILOVER", s.Name).Err(); err != nil {
				return err
			}
		}
		return errors.New("the primary has not changed")
	})
	return primary
}
