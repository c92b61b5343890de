package queuetest

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/pawl-go/pawl/core"
	"github.com/pawl-go/pawl/internal/rig"
)

func (h Harness) ensemble(t *testing.T) {
	servers := h.Ensemble(t)
	t.Run("CutOffFollowerOverstatesNoLease", func(t *testing.T) {
		leader := servers.Leader()
		h.cutOff(t, servers, servers.Members[slices.IndexFunc(servers.Members, func(m *rig.Member) bool { return m != leader })])
	})
	t.Run("CutOffLeaderOverstatesNoLease", func(t *testing.T) { h.cutOff(t, servers, servers.Leader()) })
	t.Run("LocksOutliveTheLeader", func(t *testing.T) { h.killLeader(t, servers) })
}

// cutOff has a holder renew for as long as it can, on a member that has lost its
// peers but may go on answering. Its successor is on the other two.
func (h Harness) cutOff(t *testing.T, servers *rig.Ensemble, apart *rig.Member) {
	defer servers.AwaitHealthy()
	defer servers.Heal()
	prefix := NewPrefix()
	store := h.Open(t, prefix, apart.Addr)
	rival := h.Open(t, prefix, slices.DeleteFunc(servers.Addrs(), func(addr string) bool { return addr == apart.Addr })...)
	Join(t, rival, "other", 1, Long) // so that it is quick to join
	a := Join(t, store, "key", 1, time.Second)

	ctx, stop := context.WithCancel(t.Context())
	var renewals sync.WaitGroup
	var promised time.Time
	defer renewals.Wait()
	defer stop()
	renewals.Go(func() {
		for tick := time.Tick(20 * time.Millisecond); ctx.Err() == nil; <-tick {
			sent := time.Now()
			if status, err := store.Renew(ctx, a.Entry); err == nil && sent.Add(status.Lease).After(promised) {
				promised = sent.Add(status.Lease)
			}
		}
	})
	b := Join(t, rival, "key", 1, Long)
	servers.Partition(apart)
	grant := b.AwaitGrant()
	granted := time.Now()
	stop()
	renewals.Wait()
	if promised.After(granted) {
		t.Errorf("the key passed on with %v of the lease left", promised.Sub(granted))
	}
	if grant <= a.Status.Grant {
		t.Errorf("grant %d came after %d", grant, a.Status.Grant)
	}
}

func (h Harness) killLeader(t *testing.T, servers *rig.Ensemble) {
	prefix := NewPrefix()
	newLocker := func() *core.Locker { return core.New(h.Open(t, prefix, servers.Addrs()...), core.TTL(time.Minute)) }
	keeper := newLocker()
	held, unlock, err := keeper.Lock(t.Context(), core.Key("kept"))
	Must(t, err)
	_, err = keeper.RaiseMark(t.Context(), "mark", 7, 0)
	Must(t, err)

	ctx, stop := context.WithCancel(t.Context())
	var workers sync.WaitGroup
	defer workers.Wait()
	defer stop()
	var inside, lastToken atomic.Int64
	var cycles [3]atomic.Int64
	for i := range cycles {
		locks := newLocker()
		workers.Go(func() {
			for ctx.Err() == nil {
				_ = locks.Do(ctx, core.Key("contended"), func(ctx context.Context) error { // fails in the election
					defer inside.Add(-1)
					token, _ := core.Token(ctx, "contended")
					if n, last := inside.Add(1), lastToken.Swap(token); n > 1 || token <= last {
						t.Errorf("%d are inside, and token %d came after %d", n, token, last)
					}
					time.Sleep(time.Millisecond)
					cycles[i].Add(1)
					return nil
				})
			}
		})
	}
	awaitProgress := func() {
		for i := range cycles {
			cycles[i].Store(0)
			AwaitCount(t, "every client to hold", 5, func() int { return int(min(cycles[i].Load(), 5)) })
		}
	}
	awaitProgress()
	servers.Leader().Kill()
	awaitProgress()

	Must(t, context.Cause(held))
	rig.Await(t, "the hold and the mark to be seen", func() error {
		info, err := keeper.Inspect(t.Context(), "kept")
		if err != nil {
			return err
		}
		mark, err := keeper.Mark(t.Context(), "mark")
		if token, _ := core.Token(held, "kept"); err == nil && (mark != 7 || info.Holding != 1 || info.Holders[0].Token != token) {
			t.Errorf("the mark is %d and the key is %+v; want 7, and token %d", mark, info, token)
		}
		return err
	})
	Must(t, unlock())
}
