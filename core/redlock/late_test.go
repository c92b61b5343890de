package redlock_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/pawl-go/pawl/core"
	"github.com/pawl-go/pawl/core/redlock"
	"github.com/pawl-go/pawl/internal/rig"
)

// A delayer holds back the first command that mentions its key.
type delayer struct {
	passHooks
	key                  string
	taken                atomic.Bool
	caught, let, arrived chan struct{}
	lost                 bool // it never arrives; set before let is closed
}

// delayFirst returns a process whose first request about key waits on its way to
// the first server.
func (f fleet) delayFirst(t *testing.T, key string, opts ...redlock.Option) (process, *delayer) {
	t.Helper()
	d := &delayer{key: key, caught: make(chan struct{}), let: make(chan struct{}), arrived: make(chan struct{})}
	clients, links := f.connect(t)
	clients[0].AddHook(d)
	p := newProcess(t, clients, links, opts...)
	f.awaitJoin(t, p)
	return p, d
}

func (d *delayer) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		if mentions(cmd, d.key) && d.taken.CompareAndSwap(false, true) {
			close(d.caught)
			if <-d.let; d.lost {
				return errors.New("lost on its way")
			}
			defer close(d.arrived)
		}
		return next(context.WithoutCancel(ctx), cmd)
	}
}

func TestReleaseDoesNotOvertakeTheRequestToASlowServer(t *testing.T) {
	t.Parallel()
	f := startFleet(t, 3)
	p, d := f.delayFirst(t, newKey(), redlock.MaxTTL(time.Hour))
	h := p.lock(t, d.key, core.TTL(time.Hour))
	receive(t, "the request", d.caught)
	h.mustUnlock(t)
	p.lock(t, "later")
	awaitRecord(t, f[0], "later") // so a release that was sent has arrived
	close(d.let)
	receive(t, "the request to arrive", d.arrived)
	rig.Await(t, "the key to go", func() error {
		if text := record(f[0], d.key); text != "" {
			return errors.New(text)
		}
		return nil
	})
}

func TestServerThatMissedTheVoteGetsTheHoldBeforeARenewalIsDue(t *testing.T) {
	t.Parallel()
	f := startFleet(t, 3)
	p, d := f.delayFirst(t, "key", redlock.MaxTTL(time.Hour))
	p.lock(t, d.key, core.TTL(time.Hour))
	receive(t, "the request", d.caught)
	time.Sleep(300 * time.Millisecond) // a new subscription asks for a renewal too
	d.lost = true
	close(d.let)
	awaitRecord(t, f[0], d.key)
}

func TestLateVoteDoesNotRestoreAHoldThatAMajorityForgot(t *testing.T) {
	t.Parallel()
	f := startFleet(t, 3)
	p, d := f.delayFirst(t, "key")
	h := p.lock(t, d.key, core.Wait(0)) // which takes no place as a waiter
	receive(t, "the request", d.caught)
	f[0].Do("flushall")
	f[1].Do("flushall")
	receive(t, "the holder to be told", h.ctx.Done())
	wantErr(t, context.Cause(h.ctx), core.ErrLost)
	close(d.let)
	receive(t, "the request to arrive", d.arrived)
	time.Sleep(200 * time.Millisecond) // for a request that must not follow
	if text := record(f[0], d.key); text != "" {
		t.Fatalf("the hold was restored as %q", text)
	}
	wantErr(t, h.unlock(), core.ErrLost)
}

func TestBreakThatTheHoldersReleaseOvertakesHasStillBroken(t *testing.T) {
	t.Parallel()
	f := startFleet(t, 3)
	holder, operator := f.process(t), f.process(t)
	f.awaitJoin(t, holder)
	f.awaitJoin(t, operator)
	h := holder.lock(t, "key")
	context.AfterFunc(h.ctx, func() { _ = h.unlock() })
	for _, link := range operator.links[1:] {
		link.Delay(100 * time.Millisecond)
	}
	if broken, err := operator.Break(t.Context(), "key", h.token); err != nil || !broken {
		t.Fatalf("Break = %v, %v", broken, err)
	}
	receive(t, "the holder to be told", h.ctx.Done())
	wantErr(t, context.Cause(h.ctx), core.ErrBroken)
}

func TestBreakOfWhatOnlyAMinorityHasBreaksNothing(t *testing.T) {
	t.Parallel()
	f := startFleet(t, 3)
	p := f.process(t)
	f.awaitJoin(t, p)
	status, err := p.store.Acquire(t.Context(), core.Entry{Key: "key", ID: 1 << 40, Limit: 1, TTL: maxTTL}, func(core.Notice) {})
	wantErr(t, err, nil)
	for _, server := range f {
		awaitRecord(t, server, "key")
	}
	f[0].Do("flushall")
	f[1].Do("flushall")
	if broken, err := p.Break(t.Context(), "key", status.Grant*core.TurnSize); err != nil || broken {
		t.Fatalf("Break = %v, %v", broken, err)
	}
}
