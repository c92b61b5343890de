package redlock_test

import (
	"testing"
	"time"

	"github.com/pawl-go/pawl/core/redlock"
	"github.com/pawl-go/pawl/core/storetest"
	"github.com/pawl-go/pawl/internal/rig"
)

// The suite is parallel in itself, and would starve other tests of the processor.
func TestConformsOnThreeServers(t *testing.T) {
	storetest.Run(t, harness(startFleet(t, 3), 0))
}

func TestConformsOnFiveServersWithTwoSilent(t *testing.T) {
	storetest.Run(t, harness(startFleet(t, 5), 2))
}

func harness(f fleet, silent int) storetest.Harness {
	const longLease = 30 * time.Second
	return storetest.Harness{
		NoQueue: true, Lease: time.Second, LongLease: longLease,
		Open: func(tb testing.TB, _ time.Duration) storetest.Client {
			p := f.process(tb, redlock.MaxTTL(longLease))
			for _, link := range p.links[:silent] {
				link.Stall()
			}
			p.links = p.links[silent:]
			return storetest.Client{
				Store:     p.store,
				Cut:       p.onLinks((*rig.Proxy).Stall),
				Heal:      p.onLinks((*rig.Proxy).Resume),
				DropReply: p.onLinks(func(link *rig.Proxy) { link.DropReply(rig.Cut, "evalsha") }),
			}
		},
		Footprint: func(_ testing.TB, key string) (records int) {
			for _, server := range f {
				if record(server, key) != "" {
					records++
				}
			}
			return records
		},
	}
}
