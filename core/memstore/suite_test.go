package memstore

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/pawl-go/pawl/core"
	"github.com/pawl-go/pawl/core/storetest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func harness() storetest.Harness {
	shared := New()
	return storetest.Harness{
		Open: func(testing.TB, time.Duration) storetest.Client {
			peer := shared.Peer()
			link := &lossyLink{Store: peer}
			return storetest.Client{
				Store:     link,
				Cut:       func() { peer.SetDown(true) },
				Heal:      func() { peer.SetDown(false) },
				DropReply: func() { link.drop.Store(true) },
			}
		},
		Footprint: func(_ testing.TB, key string) int {
			shared.peer.mu.Lock()
			defer shared.peer.mu.Unlock()
			if shared.peer.queues[key] == nil {
				return 0
			}
			return 1
		},
	}
}

// A lossyLink can lose the reply to a call that has taken effect.
type lossyLink struct {
	*Store
	drop atomic.Bool
}

func (l *lossyLink) reply(err error) error {
	if l.drop.Swap(false) {
		return errors.New("the reply was dropped")
	}
	return err
}

func (l *lossyLink) Acquire(ctx context.Context, e core.Entry, notify func(core.Notice)) (core.Status, error) {
	status, err := l.Store.Acquire(ctx, e, notify)
	return status, l.reply(err)
}

func (l *lossyLink) Renew(ctx context.Context, e core.Entry) (core.Status, error) {
	status, err := l.Store.Renew(ctx, e)
	return status, l.reply(err)
}

func (l *lossyLink) Release(ctx context.Context, e core.Entry) error {
	return l.reply(l.Store.Release(ctx, e))
}

func (l *lossyLink) Raise(ctx context.Context, m core.Mark) (int64, error) {
	previous, err := l.Store.Raise(ctx, m)
	return previous, l.reply(err)
}

func TestSuite(t *testing.T) { storetest.RunSynctest(t, harness) }

func BenchmarkQueue(b *testing.B) { storetest.BenchmarkQueue(b, harness()) }

func TestNothingIsKeptOnceLeasesAndMarksExpire(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := New().peer
		for id := range uint64(4) {
			e := core.Entry{Key: "key", ID: id, Limit: 2, TTL: time.Second, Try: id == 3}
			_, acquireErr := s.Acquire(t.Context(), e, func(core.Notice) {})
			_, raiseErr := s.Raise(t.Context(), core.Mark{Name: "mark", ID: id, Value: int64(id), TTL: time.Second})
			if err := errors.Join(acquireErr, raiseErr); err != nil {
				t.Fatal(err)
			}
		}
		time.Sleep(2 * time.Second)
		s.mu.Lock()
		defer s.mu.Unlock()
		if len(s.queues)+len(s.entries)+len(s.marks) > 0 {
			t.Errorf("%d queues, %d entries and %d marks remain", len(s.queues), len(s.entries), len(s.marks))
		}
	})
}

// Here the cases share one store, and timers really race with calls.
func TestSuiteInRealTime(t *testing.T) {
	h := harness()
	h.Lease = 500 * time.Millisecond
	storetest.Run(t, h)
}
