package asynqlock_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hibiken/asynq"

	"github.com/pawl-go/pawl/asynqlock"
	"github.com/pawl-go/pawl/core"
	"github.com/pawl-go/pawl/core/memstore"
	"github.com/pawl-go/pawl/internal/rig"
)

var (
	noWait    = asynqlock.With(core.Wait(0))
	errBroken = errors.New("the printer is broken")
)

func TestOnlyTasksThatShareAKeyWaitForEachOther(t *testing.T) {
	s := newShop(t)
	finish, open := s.gate()
	do := func(ctx context.Context, label string) error {
		if _, ok := core.Token(ctx, s.key(label[:1])); !ok {
			t.Errorf("%s has no token", label)
		}
		if label == "A1" {
			<-finish
		}
		return nil
	}
	s.serveLocked(2, do)
	s.serveLocked(2, do)

	s.enqueue("A", "A1")
	s.awaitStart("A1")
	s.enqueue("A", "A2", asynq.MaxRetry(0))
	s.enqueue("A", "A3", asynq.MaxRetry(1))
	s.enqueue("B", "B1")
	s.awaitStart("B1")
	s.awaitSkips(asynqlock.ReasonBusy, 10)
	open()

	s.drain(0, 0)
	s.wantStarts("A2", 1)
	s.wantStarts("A3", 1)
	if failures := s.failed(); len(failures) > 0 {
		t.Errorf("the ErrorHandler was told of contention: %v", failures)
	}
	if ran := s.reported(core.EventRan, ""); len(ran) != 4 || ran[0].Name != "task" {
		t.Errorf("observers were told of these runs: %v", ran)
	}
}

func TestHotKeyLeavesWorkersForOthers(t *testing.T) {
	for _, workers := range []int{2, 5} {
		t.Run(fmt.Sprint(workers, " workers"), func(t *testing.T) {
			s := newShop(t)
			finish, open := s.gate()
			for i := range 12 {
				s.enqueue("hot", "hot", asynq.MaxRetry(i%2))
			}
			s.enqueue("cold", "cold")
			s.serveLocked(workers, func(_ context.Context, label string) error {
				if label == "hot" {
					<-finish
				}
				return nil
			}, asynqlock.With(core.Wait(core.Forever)))

			s.awaitStart("cold")
			open()
			s.drain(0, 0)
			s.wantStarts("hot", 12)
		})
	}
}

func TestLastAttemptSurvivesContentionWithItsSettings(t *testing.T) {
	s := newShop(t)
	deadline, release := time.Now().Add(time.Hour).Truncate(time.Second), s.hold("A")
	task := asynq.NewTaskWithHeaders("task", s.task("A", "A1").Payload(), map[string]string{"trace": "7"})
	if _, err := s.client.Enqueue(task, asynq.Queue(s.queue), asynq.TaskID("mine"), asynq.MaxRetry(0),
		asynq.Timeout(time.Minute), asynq.Deadline(deadline), asynq.Retention(time.Hour)); err != nil {
		t.Fatal(err)
	}
	s.serveLocked(1, func(context.Context, string) error { return errBroken })
	s.awaitSkips(asynqlock.ReasonBusy, 3)
	release()

	s.drain(1, 1)
	s.wantStarts("A1", 1)
	archived, err := s.inspector.ListArchivedTasks(s.queue)
	if err != nil {
		t.Fatal(err)
	}
	got := archived[0]
	if got.ID != "mine" && got.ID != "mine~moved" || got.LastErr != errBroken.Error() || got.Headers["trace"] != "7" ||
		got.Timeout != time.Minute || !got.Deadline.Equal(deadline) || got.Retention != time.Hour {
		t.Errorf("the task ended as %+v", got)
	}
}

func TestContentionAfterARealFailureKeepsTheLastRetry(t *testing.T) {
	s := newShop(t)
	failing, fail := s.gate()
	s.enqueue("A", "A1", asynq.MaxRetry(1))
	s.serveLocked(1, func(context.Context, string) error {
		<-failing
		return errBroken
	})
	s.awaitStart("A1")
	if err := s.inspector.PauseQueue(s.queue); err != nil {
		t.Fatal(err)
	}
	fail()
	release := s.hold("A")
	if err := s.inspector.UnpauseQueue(s.queue); err != nil {
		t.Fatal(err)
	}
	s.awaitSkips(asynqlock.ReasonBusy, 3)
	release()
	s.drain(2, 1)
	s.wantStarts("A1", 2)
}

func TestCopyNeverTakesThePlaceOfAnotherTask(t *testing.T) {
	s := newShop(t)
	release := s.hold("A")
	s.enqueue("A", "first", asynq.MaxRetry(0), asynq.TaskID("id"))
	s.enqueue("A", "second", asynq.MaxRetry(0), asynq.TaskID("id~moved"))
	s.serveLocked(2, quick)
	s.awaitSkips(asynqlock.ReasonBusy, 6)
	release()
	s.drain(0, 0)
	s.wantStarts("first", 1)
	s.wantStarts("second", 1)
}

func TestLostReplyToACopyMakesNoSecondCopy(t *testing.T) {
	s := newShop(t)
	release := s.hold("A")
	// Scheduled, so that Redis has the script that the copy will use.
	s.enqueue("A", "A1", asynq.MaxRetry(0), asynq.ProcessIn(time.Millisecond))
	var proxy *rig.Proxy
	s.rdb, proxy = redisServer(t).ProxiedClient(t)
	dropped := proxy.DropReply(rig.Cut, "pawl-copy")
	s.serveLocked(1, quick)
	<-dropped
	s.awaitSkips(asynqlock.ReasonBusy, 2)
	release()
	s.drain(0, 0)
	s.wantStarts("A1", 1)
}

func TestLossBetweenTwoLayersPutsTheTaskBack(t *testing.T) {
	s, store := newShop(t), memstore.New()
	locks := s.lockerOn(store)
	var deliveries atomic.Int64
	loseAtFirst := func(next asynq.Handler) asynq.Handler {
		return asynq.HandlerFunc(func(ctx context.Context, t *asynq.Task) error {
			if deliveries.Add(1) == 1 {
				store.Lose(s.key("A"))
			}
			return next.ProcessTask(ctx, t)
		})
	}
	s.enqueue("A", "A1", asynq.MaxRetry(0))
	s.serve(asynqlock.Config(s.config(1)), quick, asynqlock.Middleware(locks, claimOf), loseAtFirst, asynqlock.Once(locks, keyOf, time.Hour))
	s.drain(0, 0)
	s.wantStarts("A1", 1)
}

func TestContentionUsesNoRetryWithoutConfig(t *testing.T) {
	s := newShop(t)
	release := s.hold("A")
	s.enqueue("A", "A1", asynq.MaxRetry(2))
	s.serve(s.config(1), func(context.Context, string) error { return errBroken }, asynqlock.Middleware(s.locker(), claimOf))
	s.awaitSkips(asynqlock.ReasonBusy, 1)
	release()
	s.drain(3, 1)
	s.wantStarts("A1", 3)
}

func TestLastAttemptOfARemadeTaskWaitsInItsWorker(t *testing.T) {
	s := newShop(t)
	release := s.hold("A")
	remake := func(next asynq.Handler) asynq.Handler {
		return asynq.HandlerFunc(func(ctx context.Context, t *asynq.Task) error {
			return next.ProcessTask(ctx, asynq.NewTask(t.Type(), t.Payload()))
		})
	}
	s.enqueue("A", "A1", asynq.MaxRetry(0))
	s.serve(asynqlock.Config(s.config(1)), quick, remake, asynqlock.Middleware(s.locker(), claimOf))
	s.await("three tries", func() bool { return len(s.reported(core.EventFailed, "busy")) >= 3 })
	release()
	s.drain(0, 0)
	s.wantStarts("A1", 1)
}

func TestHandlerThatTimedOutKeepsItsRetryOut(t *testing.T) {
	s := newShop(t)
	finish, open := s.gate()
	s.enqueue("A", "A1", asynq.Timeout(time.Second), asynq.MaxRetry(100))
	s.serveLocked(4, func(context.Context, string) error {
		<-finish
		return nil
	})
	s.awaitStart("A1")
	s.awaitSkips(asynqlock.ReasonBusy, 3)
	s.wantStarts("A1", 1)
	open()
	s.await("the retry", func() bool { return s.starts("A1") > 1 })
}

func TestConflictInsideAHandlerIsAnOrdinaryFailure(t *testing.T) {
	s := newShop(t)
	s.hold("other")
	locks := s.locker()
	s.enqueue("A", "A1", asynq.MaxRetry(2))
	s.serveLocked(1, func(ctx context.Context, _ string) error {
		return locks.Do(ctx, core.Key(s.key("other")), func(context.Context) error { return nil }, core.Wait(0))
	})
	s.drain(3, 1)
	s.wantStarts("A1", 3)
}

func TestPanicAndSentinelsReachAsynqAndUnlock(t *testing.T) {
	s := newShop(t)
	for _, label := range []string{"panic", "skip", "revoke", "fine"} {
		s.enqueue("A", label, asynq.MaxRetry(1))
	}
	s.serveLocked(1, func(_ context.Context, label string) error {
		switch label {
		case "panic":
			panic("out of cheese")
		case "skip":
			return asynq.SkipRetry
		case "revoke":
			return asynq.RevokeTask
		}
		return nil
	})
	s.drain(3, 2)
	for label, want := range map[string]int{"panic": 2, "skip": 1, "revoke": 1, "fine": 1} {
		s.wantStarts(label, want)
	}
	if err := s.failed()[0]; !asynq.IsPanicError(err) || s.reported(core.EventRan, "")[0].Err == nil {
		t.Errorf("the panic became %v, or observers took it for a success", err)
	}
}

func TestOutagePutsTasksBackAndIsNotHidden(t *testing.T) {
	s, store := newShop(t), memstore.New()
	store.SetDown(true)
	s.enqueue("A", "last", asynq.MaxRetry(0))
	s.enqueue("B", "first")
	s.serve(asynqlock.Config(s.config(2)), quick, asynqlock.Middleware(s.lockerOn(store), claimOf))
	s.await("the ErrorHandler", func() bool { return len(s.failed()) >= 2 })
	s.wantStarts("first", 0)
	store.SetDown(false)
	s.drain(0, 0)
	s.wantStarts("last", 1)
	s.wantStarts("first", 1)
	if err := s.failed()[0]; !errors.Is(err, core.ErrUnavailable) {
		t.Errorf("the ErrorHandler got %v, want ErrUnavailable", err)
	}
}

func TestLockerShutdownWaitsForAHandlerThatAsynqAbandoned(t *testing.T) {
	s := newShop(t)
	finish, open := s.gate()
	var returned atomic.Bool
	locks, cfg := s.locker(), s.config(1)
	cfg.ShutdownTimeout = time.Millisecond
	s.enqueue("A", "A1")
	server := s.serve(asynqlock.Config(cfg), func(ctx context.Context, _ string) error {
		<-finish
		returned.Store(true)
		return ctx.Err()
	}, asynqlock.Middleware(locks, claimOf))
	s.awaitStart("A1")
	server.Shutdown()

	s.serveLocked(1, quick)
	s.awaitSkips(asynqlock.ReasonBusy, 1)
	open()
	if err := locks.Shutdown(t.Context()); err != nil || !returned.Load() {
		t.Errorf("Shutdown gave %v, with the handler returned: %v", err, returned.Load())
	}
	s.drain(0, 0)
	s.wantStarts("A1", 2)
}

func TestReplicasRunEachKeyOnceOnRealStores(t *testing.T) {
	t.Parallel()
	for name, url := range map[string]func(*testing.T) string{
		"redis": func(t *testing.T) string { return redisServer(t).URL() },
		"etcd":  func(t *testing.T) string { return "etcd://" + rig.StartEtcd(t, 1).Addrs()[0] },
		"redlock": func(t *testing.T) string {
			nodes := []string{rig.StartRedis(t).Addr, rig.StartRedis(t).Addr, rig.StartRedis(t).Addr}
			return "redlock://" + strings.Join(nodes, ",") + "?max_ttl=2s"
		},
	} {
		t.Run(name, func(t *testing.T) {
			s, lease := newShop(t), asynqlock.With(core.TTL(2*time.Second))
			s.storeURL = url(t)
			for range 3 {
				locks := s.locker()
				s.serve(asynqlock.Config(s.config(3)), quick,
					asynqlock.Middleware(locks, claimOf, lease), asynqlock.Once(locks, keyOf, time.Hour, lease))
			}
			for i := range 40 {
				key := fmt.Sprint(i / 8)
				s.enqueue(key, key, asynq.MaxRetry(i%2))
			}
			s.drain(0, 0)
			for i := range 5 {
				s.wantStarts(fmt.Sprint(i), 1)
			}
		})
	}
}
