package asynqlock_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"
	"github.com/robfig/cron/v3"

	"github.com/pawl-go/pawl/asynqlock"
	"github.com/pawl-go/pawl/core"
	"github.com/pawl-go/pawl/core/memstore"
	"github.com/pawl-go/pawl/cronlock"
)

func (s *shop) keyedClient() *asynqlock.Client { return asynqlock.NewClient(s.rdb, s.locker()) }

func (s *shop) wantEnqueue(want error) func(*asynq.TaskInfo, error) {
	return func(_ *asynq.TaskInfo, err error) {
		s.t.Helper()
		if !errors.Is(err, want) {
			s.t.Fatalf("enqueueing gave %v, want %v", err, want)
		}
	}
}

func TestDuplicateIsRefusedWhileATaskWaitsOrRuns(t *testing.T) {
	s := newShop(t)
	client, ctx, key := s.keyedClient(), t.Context(), s.key("A")
	accepted, refused := s.wantEnqueue(nil), s.wantEnqueue(asynq.ErrDuplicateTask)
	finish, open := s.gate()

	accepted(client.Enqueue(ctx, key, s.task("A", "trace1"), asynq.Retention(time.Hour)))
	if _, err := s.inspector.GetTaskInfo(s.queue, "pawl/key/"+key+"/"); err != nil {
		t.Errorf("the task's id has changed its format: %v", err)
	}
	refused(client.Enqueue(ctx, key, s.task("A", "trace2")))
	refused(client.Enqueue(ctx, key, s.task("A", "trace2"), asynq.Queue(s.queue+"2")))
	accepted(client.Enqueue(ctx, key+"/~moved", s.task("B", "other")))

	s.serveLocked(1, func(context.Context, string) error {
		<-finish
		return nil
	})
	s.awaitStart("trace1")
	refused(client.Enqueue(ctx, key, s.task("A", "trace2")))
	open()
	s.drain(0, 0)

	accepted(client.Enqueue(ctx, key, s.task("A", "trace3")))
	s.awaitStart("trace3")
	s.wantStarts("trace2", 0)
}

func TestTaskThatMovesStillBlocksItsKey(t *testing.T) {
	s := newShop(t)
	client, key := s.keyedClient(), s.key("A")
	release := s.hold("A")
	s.wantEnqueue(nil)(client.Enqueue(t.Context(), key, s.task("A", "first", asynq.MaxRetry(0))))
	s.serveLocked(1, quick)
	s.await("ten moves", func() bool {
		s.wantEnqueue(asynq.ErrDuplicateTask)(client.Enqueue(t.Context(), key, s.task("A", "second")))
		return len(s.reported(core.EventSkipped, asynqlock.ReasonBusy)) >= 10
	})
	release()
	s.drain(0, 0)
	s.wantStarts("first", 1)
}

func TestCopyThatOvertakesItsOriginalStillBlocksItsKey(t *testing.T) {
	s := newShop(t)
	client, key := s.keyedClient(), s.key("A")
	s.hold("A")
	s.wantEnqueue(nil)(client.Enqueue(t.Context(), key, s.task("A", "first", asynq.MaxRetry(0))))

	// The original is revoked only once its copy has asked twice for another id.
	overtaken, overtake := s.gate()
	var copies, deliveries atomic.Int64
	s.rdb = redisServer(t).Client(t)
	s.rdb.AddHook(before{"pawl-copy", func(cmd redis.Cmder) {
		if cmd.Name() == "evalsha" && copies.Add(1) == 3 {
			overtake()
		}
	}})
	linger := func(next asynq.Handler) asynq.Handler {
		return asynq.HandlerFunc(func(ctx context.Context, t *asynq.Task) error {
			if deliveries.Add(1) == 1 {
				defer func() { <-overtaken }()
			}
			return next.ProcessTask(ctx, t)
		})
	}
	s.serve(asynqlock.Config(s.config(2)), quick, linger, asynqlock.Middleware(s.locker(), claimOf))
	s.awaitSkips(asynqlock.ReasonBusy, 5)
	s.wantEnqueue(asynq.ErrDuplicateTask)(client.Enqueue(t.Context(), key, s.task("A", "second")))
}

// before calls do just before its client sends a command that has text in it.
type before struct {
	text string
	do   func(redis.Cmder)
}

func (before) DialHook(next redis.DialHook) redis.DialHook { return next }

func (before) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}

func (b before) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		if strings.Contains(fmt.Sprintf("%s", cmd.Args()), b.text) {
			b.do(cmd)
		}
		return next(ctx, cmd)
	}
}

func TestTaskThatFailedForGoodFreesItsKeyForExactlyOne(t *testing.T) {
	s := newShop(t)
	rival, key := asynqlock.NewClient(s.rdb, s.locker(), noWait), s.key("A")
	s.wantEnqueue(nil)(rival.EnqueueWindow(t.Context(), key, time.Hour, s.task("A", "doomed", asynq.MaxRetry(0))))
	server := s.serveLocked(1, func(context.Context, string) error { return errBroken })
	s.drain(1, 1)
	server.Shutdown()

	// A rival that got in now would have its task deleted for the archived one.
	var rivalErr error
	rdb := redisServer(t).Client(t)
	const deleting = "}:groups" // no other script here names a queue's groups
	rdb.AddHook(before{deleting, func(redis.Cmder) { _, rivalErr = rival.Enqueue(t.Context(), key, s.task("A", "rival")) }})
	s.wantEnqueue(nil)(asynqlock.NewClient(rdb, s.locker()).EnqueueWindow(t.Context(), key, time.Hour, s.task("A", "again")))
	s.wantEnqueue(core.ErrBusy)(nil, rivalErr)
	s.wantEnqueue(asynq.ErrDuplicateTask)(rival.Enqueue(t.Context(), key, s.task("A", "rival")))
}

func TestWindowRefusesDuplicatesAfterASuccess(t *testing.T) {
	s := newShop(t)
	client, key := s.keyedClient(), s.key("A")
	var succeeded atomic.Int64
	s.serveLocked(1, func(context.Context, string) error {
		succeeded.CompareAndSwap(0, time.Now().UnixNano())
		return nil
	})
	s.wantEnqueue(nil)(client.EnqueueWindow(t.Context(), key, time.Second, s.task("A", "first")))
	s.drain(0, 0)
	s.await("the end of the window", func() bool {
		_, err := client.EnqueueWindow(t.Context(), key, time.Second, s.task("A", "second"))
		return err == nil
	})
	if since := time.Since(time.Unix(0, succeeded.Load())); since < time.Second {
		t.Errorf("a duplicate was accepted %v after the success", since)
	}

	s.wantEnqueue(nil)(client.EnqueueWindow(t.Context(), s.key("B"), core.Forever, s.task("B", "first")))
	s.drain(0, 0)
	s.wantEnqueue(asynq.ErrDuplicateTask)(client.EnqueueWindow(t.Context(), s.key("B"), core.Forever, s.task("B", "second")))
}

func TestClientRefusesBadInputAndOutages(t *testing.T) {
	s, store := newShop(t), memstore.New()
	locks := core.New(store)
	client, ctx, task := asynqlock.NewClient(s.rdb, locks), t.Context(), s.task("A", "A1")
	invalid := s.wantEnqueue(core.ErrInvalid)
	invalid(client.Enqueue(ctx, "", task))
	invalid(client.Enqueue(ctx, strings.Repeat("k", 256), task))
	invalid(client.Enqueue(ctx, "A", nil))
	invalid(client.Enqueue(ctx, "A", task, asynq.Unique(time.Hour)))
	invalid(client.Enqueue(ctx, "A", task, asynq.TaskID("mine")))
	invalid(client.EnqueueWindow(ctx, "A", 0, task))
	_, err := client.Schedule(cronlock.New(cron.New(), locks), "job", "@daily", task, asynq.TaskID("mine"))
	invalid(nil, err)

	store.SetDown(true)
	s.wantEnqueue(core.ErrUnavailable)(client.Enqueue(ctx, "A", task))
	if _, err := s.inspector.ListPendingTasks(s.queue); !errors.Is(err, asynq.ErrQueueNotFound) {
		t.Errorf("something was enqueued: %v", err)
	}
}

// brisk is a schedule of ten ticks a second, and a parser that reads any spec so.
type brisk struct{}

func (b brisk) Parse(string) (cron.Schedule, error) { return b, nil }

func (brisk) Next(t time.Time) time.Time {
	return t.Truncate(100 * time.Millisecond).Add(100 * time.Millisecond)
}

var quiet = cronlock.Logger(slog.New(slog.DiscardHandler))

func TestReplicasEnqueueOneTaskATick(t *testing.T) {
	s := newShop(t)
	var replicas []*cronlock.Cron
	for range 3 {
		locks := s.locker()
		jobs := cronlock.New(cron.New(cron.WithParser(brisk{})), locks, quiet)
		if _, err := asynqlock.NewClient(s.rdb, locks).Schedule(jobs, s.queue, "brisk", s.task("A", "tick")); err != nil {
			t.Fatal(err)
		}
		replicas = append(replicas, jobs)
		t.Cleanup(func() { <-jobs.Stop().Done() })
		s.serveLocked(1, quick)
	}
	for _, jobs := range replicas {
		jobs.Start()
	}
	s.await("ten ticks", func() bool { return s.starts("tick") >= 10 })
	<-replicas[0].Stop().Done()
	s.await("twenty ticks", func() bool { return s.starts("tick") >= 20 })
	<-replicas[1].Stop().Done()
	<-replicas[2].Stop().Done()

	s.drain(0, 0)
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.started) != len(s.ticks) {
		t.Errorf("%d tasks ran for %d ticks", len(s.started), len(s.ticks))
	}
}

// repeatTick runs the same tick at each call, on a store that knows nothing of
// the run before, as after a crash.
func (s *shop) repeatTick(opts ...asynq.Option) {
	scheduler, locks := cron.New(), s.lockerOn(memstore.New())
	id, err := asynqlock.NewClient(s.rdb, locks).Schedule(cronlock.New(scheduler, locks), s.queue, "@every 43800h", s.task("A", "tick"), opts...)
	if err != nil {
		s.t.Fatal(err)
	}
	scheduler.Entry(id).Job.Run()
}

func TestRepeatedTickFindsATaskThatHasMoved(t *testing.T) {
	s := newShop(t)
	release := s.hold("A")
	freeKey := func(next asynq.Handler) asynq.Handler { // so that the task moves just once
		return asynq.HandlerFunc(func(ctx context.Context, t *asynq.Task) error {
			if id, _ := asynq.GetTaskID(ctx); strings.HasSuffix(id, "~moved") {
				release()
			}
			return next.ProcessTask(ctx, t)
		})
	}
	s.serve(asynqlock.Config(s.config(1)), quick, freeKey, asynqlock.Middleware(s.locker(), claimOf))
	for range 2 {
		s.repeatTick(asynq.MaxRetry(0))
		s.drain(0, 0)
	}
	s.wantStarts("tick", 1)
}

func TestRepeatedTickEnqueuesNoSecondTask(t *testing.T) {
	s := newShop(t)
	s.serveLocked(1, quick)
	for range 2 {
		s.repeatTick()
		s.drain(0, 0)
	}
	s.wantStarts("tick", 1)
	for tick := range s.ticks {
		if _, err := s.inspector.GetTaskInfo(s.queue, fmt.Sprint("pawl/tick/", s.queue, "/", tick)); err != nil {
			t.Errorf("the task's id has changed its format: %v", err)
		}
	}
}
