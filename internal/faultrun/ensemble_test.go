//go:build unix

package faultrun

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/pawl-go/pawl/internal/rig"
)

const ensembleLease = 2 * time.Second

func startEtcd(t *testing.T) topology { return ensembleTopology(rig.StartEtcd(t, 3), "etcd://%s/pawl") }

func startZooKeeper(t *testing.T) topology {
	return ensembleTopology(rig.StartZooKeeper(t, 3), "zk://%s/pawl")
}

func ensembleTopology(e *rig.Ensemble, urlFormat string) topology {
	return topology{
		lease: ensembleLease, servers: e.Addrs(), mend: e.AwaitHealthy,
		url: func(proxies []string) string { return fmt.Sprintf(urlFormat, strings.Join(proxies, ",")) },
		faults: []fault{
			{"kill the leader", func(_ *run, b *blow) {
				leader := e.Leader()
				leader.Kill()
				time.Sleep(b.span)
				leader.Restart()
			}},
			{"partition the leader", func(_ *run, b *blow) {
				e.Partition(e.Leader())
				e.Leader()
				time.Sleep(b.span)
				e.Heal()
			}},
			{"stop the leader", func(_ *run, b *blow) { b.freeze(e.Leader().Process) }},
			{"partition a member", func(_ *run, b *blow) {
				e.Partition(choose(b, e.Members...))
				time.Sleep(b.span)
				e.Heal()
			}},
			{"stop a majority", func(_ *run, b *blow) {
				b.freeze(e.Members[b.pick%3].Process, e.Members[(b.pick+1)%3].Process)
			}},
		},
	}
}
