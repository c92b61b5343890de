package memstore

import (
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/pawl-go/pawl/core/storetest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func harness() storetest.Harness {
	shared := New()
	return storetest.Harness{
		Open: func(testing.TB, time.Duration) storetest.Client {
			peer := shared.Peer()
			return storetest.Client{
				Store: peer,
				Cut:   func() { peer.SetDown(true) },
				Heal:  func() { peer.SetDown(false) },
			}
		},
		Footprint: func(_ testing.TB, key string) int {
			shared.mu.Lock()
			defer shared.mu.Unlock()
			if shared.queues[key] == nil {
				return 0
			}
			return 1
		},
	}
}

func TestSuite(t *testing.T) { storetest.RunSynctest(t, harness) }

// Here the cases share one store, and timers really race with calls.
func TestSuiteInRealTime(t *testing.T) {
	h := harness()
	h.Lease = 500 * time.Millisecond
	storetest.Run(t, h)
}
