package redisstore_test

import (
	"errors"
	"testing"
	"time"

	"github.com/pawl-go/pawl/core"
	"github.com/pawl-go/pawl/core/redisstore"
	"github.com/pawl-go/pawl/internal/rig"
)

func TestPromotingALaggingReplicaGivesNoLockTwice(t *testing.T) {
	t.Parallel()
	primary := rig.StartRedis(t)
	replica, link := primary.StartProxiedReplica(t)
	a := newLocker(t, primary.Client(t))
	acknowledged := mustLock(t, a, "acknowledged", core.TTL(time.Hour))

	link.Stall()
	_, err := lock(t, a, "lagging")
	mustMention(t, err, core.ErrUnavailable, "Acks")
	_, err = a.RaiseMark(t.Context(), "mark", 1, 0)
	mustMention(t, err, core.ErrUnavailable, "Acks")
	primary.Kill()
	replica.Promote()

	b := newLocker(t, replica.Client(t))
	_, err = lock(t, b, "acknowledged", core.Wait(0))
	mustMention(t, err, core.ErrBusy)
	mustLock(t, b, "lagging").mustFollow(t, acknowledged)
}

func TestAGrantPushedToAWaiterIsAcknowledgedToo(t *testing.T) {
	t.Parallel()
	primary := rig.StartRedis(t)
	_, link := primary.StartProxiedReplica(t)
	first := mustLock(t, newLocker(t, primary.Client(t)), "k", core.TTL(time.Hour))
	b := newStore(t, primary.Client(t))
	notices := make(chan core.Notice, 16)
	waiter := core.Entry{Key: "k", ID: 1, Limit: 1, TTL: time.Hour}
	if _, err := b.Acquire(t.Context(), waiter, func(n core.Notice) { notices <- n }); err != nil {
		t.Fatal(err)
	}

	link.Stall()
	first.mustUnlock(t)
	if n := <-notices; n.Grant != 0 {
		t.Fatalf("grant %d was pushed before any replica had it", n.Grant)
	}
	if status, err := b.Renew(t.Context(), waiter); err == nil {
		t.Fatalf("Renew gave %+v before any replica had it", status)
	}
	link.Resume()
	rig.Await(t, "the grant", func() error {
		status, err := b.Renew(t.Context(), waiter)
		if err == nil && status.Grant == 0 {
			t.Fatal("the waiter does not hold")
		}
		return err
	})
}

// From Redis 7.2 on, WAIT on a new connection is satisfied unless it has written.
func TestAResentAcquireIsAcknowledgedToo(t *testing.T) {
	t.Parallel()
	primary := rig.StartRedis(t)
	_, link := primary.StartProxiedReplica(t)
	client, proxy := primary.ProxiedClient(t)
	a := newLocker(t, client)
	link.Stall()
	dropped := proxy.DropReply(rig.Cut, "lock:k")
	_, err := lock(t, a, "k")
	<-dropped
	mustMention(t, err, core.ErrUnavailable, "Acks")
}

func TestLosingTheReplicaDoesNotLiftAcknowledgement(t *testing.T) {
	t.Parallel()
	primary := rig.StartRedis(t)
	a := newLocker(t, primary.Client(t))
	replica := primary.StartReplica(t) // after New, so it has to be noticed
	time.Sleep(600 * time.Millisecond) // a survey is due
	held := lockEventually(t, a, "held", core.TTL(3*time.Second))

	replica.Kill()
	held.awaitLoss(t) // renewals need it too
	_, err := lock(t, a, "k")
	mustMention(t, err, core.ErrUnavailable, "Acks")
	mustLock(t, newLocker(t, primary.Client(t), redisstore.Acks(0)), "k")
}

func TestReplicasAreNoticedWithoutInfo(t *testing.T) {
	t.Parallel()
	primary := rig.StartRedis(t, rig.RedisUser("shop", "sesame", "~*", "&*", "+@all", "-info"))
	replica := primary.StartReplica(t)
	a := newLocker(t, primary.Client(t))
	replica.Pause()
	rig.Await(t, "a refusal", func() error {
		h, err := lock(t, a, "k")
		if err == nil {
			h.mustUnlock(t)
			return errors.New("a lock was granted")
		}
		mustMention(t, err, core.ErrUnavailable, "Acks")
		return nil
	})
}

func TestAcksAsksForThatManyReplicas(t *testing.T) {
	t.Parallel()
	primary := rig.StartRedis(t)
	primary.StartReplica(t)
	_, err := lock(t, newLocker(t, primary.Client(t), redisstore.Acks(2)), "k")
	mustMention(t, err, core.ErrUnavailable, "1 of 2", "Acks")
}

func TestWithoutWaitOnlyALoneServerGrants(t *testing.T) {
	t.Parallel()
	primary := rig.StartRedis(t, rig.RedisUser("shop", "sesame", "~*", "&*", "+@all", "-wait"))
	mustLock(t, newLocker(t, primary.Client(t)), "k").mustUnlock(t)

	primary.StartReplica(t)
	a := newLocker(t, primary.Client(t))
	for range 3 {
		_, err := lock(t, a, "k", core.TTL(time.Hour))
		mustMention(t, err, core.ErrUnavailable, "WAIT", "Acks")
	}
	awaitNoLocks(t, primary)
}

func TestAHoldSurvivesASentinelFailover(t *testing.T) {
	t.Parallel()
	sentinel := rig.StartSentinel(t, 1)
	a, b := newLocker(t, sentinel.Client(t)), newLocker(t, sentinel.Client(t))
	first := lockEventually(t, a, "k", core.TTL(time.Hour))
	granted := queueUp(t, b, "k", core.TTL(time.Hour), core.Wait(core.Forever))

	sentinel.Primary().Kill()
	lockEventually(t, a, "other").mustFollow(t, first) // the new primary has no replica to wait for
	if info, err := a.Inspect(t.Context(), "k"); err != nil || info.Holding != 1 || info.Holders[0].Token != first.token {
		t.Fatalf("after the failover the key is %+v, %v", info, err)
	}
	first.mustUnlock(t)
	granted().mustFollow(t, first)
}
