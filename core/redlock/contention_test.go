package redlock_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/pawl-go/pawl/core"
	"github.com/pawl-go/pawl/core/redlock"
	"github.com/pawl-go/pawl/internal/rig"
)

func TestReleaseWakesTheWaiterByAMessage(t *testing.T) {
	t.Parallel()
	f := shared(t)[:3]
	a, b := f.process(t), f.process(t)
	// Nothing else is told to a waiter that does not ask, once it has subscribed.
	for range 5 {
		rig.Await(t, "a message", func() error {
			e, told := core.Entry{Key: newKey(), ID: 1, Limit: 1, TTL: maxTTL}, make(chan struct{}, 16)
			h := a.lock(t, e.Key)
			_, err := b.store.Acquire(t.Context(), e, func(core.Notice) { told <- struct{}{} })
			wantErr(t, err, nil)
			defer func() { wantErr(t, b.store.Release(t.Context(), e), nil) }()
			h.mustUnlock(t)
			select {
			case <-told:
				return nil
			case <-time.After(time.Second):
				return errors.New("none came")
			}
		})
	}
}

// A tallier counts the commands that mention its key.
type tallier struct {
	passHooks
	key string
	n   atomic.Int64
}

func (c *tallier) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		if mentions(cmd, c.key) {
			c.n.Add(1)
		}
		return next(ctx, cmd)
	}
}

func TestServersThatAcceptTheProposalNeedNoWriteBack(t *testing.T) {
	t.Parallel()
	f, commands := startFleet(t, 3), &tallier{key: newKey()}
	clients, links := f.connect(t)
	for _, client := range clients {
		client.AddHook(commands)
	}
	p := newProcess(t, clients, links, redlock.MaxTTL(time.Hour))
	// On a slow machine a proposal may come too late.
	rig.Await(t, "a lock in one round trip", func() error {
		before := commands.n.Load()
		defer p.lock(t, commands.key, core.TTL(time.Hour)).mustUnlock(t)
		if err := f.checkRecords(commands.key); err != nil {
			return err
		}
		if n := commands.n.Load() - before; n != 3 {
			return fmt.Errorf("it took %d commands", n)
		}
		return nil
	})
}

func TestWaiterWhoLeavesDuringAnAttemptCostsOthersNoPlace(t *testing.T) {
	t.Parallel()
	f := shared(t)[:3]
	a, b := f.process(t), f.process(t)
	leaver := core.Entry{Key: newKey(), ID: 1, Limit: 1, TTL: maxTTL}
	waiter := core.Entry{Key: newKey(), ID: 2, Limit: 1, TTL: maxTTL}
	a.lock(t, waiter.Key)

	// Not a stall, in which a request that needs a new connection would never go.
	b.onLinks(func(link *rig.Proxy) { link.Delay(300 * time.Millisecond) })()
	left := make(chan error, 1)
	go func() {
		_, err := b.store.Acquire(t.Context(), leaver, func(core.Notice) {})
		left <- err
	}()
	awaitRecord(t, f[0], leaver.Key)
	ended, end := context.WithCancel(t.Context())
	end()
	_ = b.store.Release(ended, leaver) // it can have no answer
	_ = receive(t, "the attempt to end", left)
	b.onLinks(func(link *rig.Proxy) { link.Delay(0) })()

	_, err := b.store.Acquire(t.Context(), waiter, func(core.Notice) {})
	wantErr(t, err, nil)
	defer func() { wantErr(t, b.store.Release(t.Context(), waiter), nil) }()
	if !slices.ContainsFunc(f, func(server *rig.Redis) bool { return hasWaiters(server, waiter.Key) }) {
		t.Error("the waiter took no place, so no release would wake it")
	}
}

// In a plain race for the free key, the distant process would always come last.
func TestDistantProcessIsNotStarvedByNearOnes(t *testing.T) {
	t.Parallel()
	f, key := shared(t)[:3], core.Key(newKey())
	distant := f.process(t)
	distant.onLinks(func(link *rig.Proxy) { link.Delay(20 * time.Millisecond) })()

	var (
		hogs  sync.WaitGroup
		holds atomic.Int64
	)
	defer hogs.Wait()
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	for range 2 {
		p := f.process(t)
		hogs.Go(func() {
			for ctx.Err() == nil {
				_ = p.Do(ctx, key, func(context.Context) error { // only the pressure matters
					holds.Add(1)
					time.Sleep(20 * time.Millisecond)
					return nil
				})
			}
		})
	}
	const turns, overtakers = 10, 15
	for range turns {
		wantErr(t, distant.Do(ctx, key, nothing), nil)
	}
	if n := holds.Load(); n > turns*overtakers {
		t.Fatalf("the near processes held %d times for the distant one's %d", n, turns)
	}
}

func TestOneOfThoseWhoSplitTheVoteGetsAFreeKeyAtOnce(t *testing.T) {
	t.Parallel()
	f := shared(t)[:3]
	processes := []process{f.process(t), f.process(t), f.process(t)}
	for i, p := range processes {
		p.links[(i+1)%3].Delay(3 * time.Millisecond) // so each is first at a server of its own
		p.links[(i+2)%3].Delay(3 * time.Millisecond)
	}
	for range 10 {
		var (
			key     = core.Key(newKey())
			callers sync.WaitGroup
			unlocks [3]func() error
			errs    [3]error
		)
		for i, p := range processes {
			callers.Go(func() { _, unlocks[i], errs[i] = p.Lock(t.Context(), key, core.Wait(0)) })
		}
		callers.Wait()
		winners := 0
		for i, err := range errs {
			if err != nil {
				wantErr(t, err, core.ErrBusy)
				continue
			}
			winners++
			wantErr(t, unlocks[i](), nil)
		}
		if winners != 1 {
			t.Fatalf("%d callers got the key", winners)
		}
	}
}

// Each process is first at a server of its own, and cut off from another.
func TestEachValueOfAMarkHasOneWinnerAcrossMajorities(t *testing.T) {
	t.Parallel()
	f, name := shared(t)[:3], newKey()
	var (
		raisers sync.WaitGroup
		winners [41]atomic.Int32
		lastID  atomic.Uint64
	)
	for i := range f {
		p := f.process(t)
		p.links[(i+1)%3].Delay(time.Millisecond)
		p.links[(i+2)%3].Stall()
		for range 3 {
			raisers.Go(func() {
				for value := int64(1); value < int64(len(winners)); value++ {
					previous, err := p.store.Raise(t.Context(), core.Mark{Name: name, Value: value, ID: lastID.Add(1)})
					if err != nil && !errors.Is(err, core.ErrUnavailable) {
						t.Error(err)
					} else if err != nil {
						winners[value].Store(-100) // it cannot tell, and says so
					} else if previous < value {
						winners[value].Add(1)
					}
				}
			})
		}
	}
	raisers.Wait()
	for value := 1; value < len(winners); value++ {
		if n := winners[value].Load(); n >= 0 && n != 1 {
			t.Errorf("%d raisers won the value %d", n, value)
		}
	}
}

func TestLocksWorkWithoutChannelsOrINFO(t *testing.T) {
	t.Parallel()
	f := startFleet(t, 3, rig.RedisUser("app", "sesame", "~pawl:*", "resetchannels", "+@all", "-info", "-config"))
	a, b := f.process(t), f.process(t)
	h := a.lock(t, "key")
	done := make(chan error, 1)
	go func() { done <- b.Do(t.Context(), core.Key("key"), nothing) }()
	rig.Await(t, "the waiter", func() error {
		if !hasWaiters(f[0], "key") {
			return errors.New("it has no place yet")
		}
		return nil
	})
	h.mustUnlock(t)
	wantErr(t, receive(t, "the waiter's hold", done), nil)
}
