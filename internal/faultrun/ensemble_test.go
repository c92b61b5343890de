//go:build unix

package faultrun

import (
	"fmt"
	"io"
	"log"
	"strings"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/pawl-go/pawl/internal/rig"
)

const ensembleLease = 2 * time.Second

func startEtcd(t *testing.T) topology { return ensembleTopology(rig.StartEtcd(t, 3), "etcd://%s/pawl") }

func startZooKeeper(t *testing.T) topology {
	e := rig.StartZooKeeper(t, 3)
	top := ensembleTopology(e, "zk://%s/pawl")
	// ZooKeeper 3.8.0 can come out of an election with all its members serving, and
	// commit nothing until the next.
	top.mend = func() {
		rig.Await(t, "the ensemble to commit", func() error {
			e.AwaitHealthy()
			for _, addr := range e.Addrs() {
				if err := openSession(addr); err != nil {
					t.Logf("restarting the leader: %v", err)
					e.Leader().Restart()
					return err
				}
			}
			return nil
		})
	}
	return top
}

// openSession, which is a write, uses a plain client so as to hide no fault of Pawl's.
func openSession(addr string) error {
	const patience = 15 * time.Second
	client, events, err := zk.Connect([]string{addr}, time.Second, zk.WithLogger(log.New(io.Discard, "", 0)))
	if err != nil {
		return err
	}
	defer client.Close()
	for timeout := time.After(patience); client.State() != zk.StateHasSession; {
		select {
		case <-events:
		case <-timeout:
			return fmt.Errorf("%s gave a plain client no session in %v", addr, patience)
		}
	}
	return nil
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
