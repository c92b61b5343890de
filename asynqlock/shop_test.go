package asynqlock_test

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"
	"go.uber.org/goleak"

	"github.com/pawl-go/pawl/asynqlock"
	"github.com/pawl-go/pawl/core"
	"github.com/pawl-go/pawl/cronlock"
	"github.com/pawl-go/pawl/internal/rig"
	"github.com/pawl-go/pawl/internal/storeurl"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(rig.Main(m)) }

var redisServer = rig.Shared(func(tb rig.TB) *rig.Redis { return rig.StartRedis(tb) })

// A shop is one test's queue on the shared Redis, with its workers and a record
// of what they did. A task's payload is its key, a space and a label.
type shop struct {
	t         *testing.T
	queue     string // also begins every key
	storeURL  string
	rdb       *redis.Client
	client    *asynq.Client
	inspector *asynq.Inspector

	mu       sync.Mutex
	started  []string // labels
	inside   map[string]bool
	events   []core.Event
	ticks    map[int64]bool // for which a periodic task was enqueued
	failures []error        // as seen by the ErrorHandler
}

func newShop(t *testing.T) *shop {
	t.Parallel()
	rdb := redisServer(t).Client(t)
	return &shop{
		t: t, queue: rand.Text(), storeURL: redisServer(t).URL(), rdb: rdb, inside: map[string]bool{}, ticks: map[int64]bool{},
		client: asynq.NewClientFromRedisClient(rdb), inspector: asynq.NewInspectorFromRedisClient(rdb),
	}
}

// locker connects to the store as another replica would.
func (s *shop) locker() *core.Locker { return s.lockerOn(open(s.t, s.storeURL)) }

func (s *shop) lockerOn(store core.Store) *core.Locker {
	return core.New(store, core.Observe(core.ObserverFunc(func(ctx context.Context, e core.Event) {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.events = append(s.events, e)
		if tick := cronlock.Tick(ctx); e.Kind == core.EventRan && e.Err == nil && !tick.IsZero() {
			s.ticks[tick.UnixMilli()] = true
		}
	})))
}

func open(tb testing.TB, url string) core.Store {
	tb.Helper()
	store, closeAll, err := storeurl.Open(tb.Context(), url)
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() { _ = closeAll() })
	return store
}

func (s *shop) config(workers int) asynq.Config {
	return asynq.Config{
		Concurrency:              workers,
		Queues:                   map[string]int{s.queue: 1},
		LogLevel:                 asynq.FatalLevel,
		TaskCheckInterval:        20 * time.Millisecond,
		DelayedTaskCheckInterval: 20 * time.Millisecond,
		RetryDelayFunc:           func(int, error, *asynq.Task) time.Duration { return 0 },
		ErrorHandler: asynq.ErrorHandlerFunc(func(_ context.Context, _ *asynq.Task, err error) {
			s.mu.Lock()
			defer s.mu.Unlock()
			s.failures = append(s.failures, err)
		}),
	}
}

type work func(ctx context.Context, label string) error

func quick(context.Context, string) error {
	time.Sleep(time.Millisecond)
	return nil
}

// serve starts a server whose handler fails the test if two tasks share a key.
func (s *shop) serve(cfg asynq.Config, do work, middleware ...asynq.MiddlewareFunc) *asynq.Server {
	mux := asynq.NewServeMux()
	mux.Use(middleware...)
	mux.HandleFunc("task", func(ctx context.Context, t *asynq.Task) error {
		key, label, _ := strings.Cut(string(t.Payload()), " ")
		s.mu.Lock()
		if s.inside[key] {
			s.t.Errorf("%s runs beside another task with its key", label)
		}
		s.inside[key], s.started = true, append(s.started, label)
		s.mu.Unlock()
		defer func() {
			s.mu.Lock()
			defer s.mu.Unlock()
			s.inside[key] = false
		}()
		return do(ctx, label)
	})
	server := asynq.NewServerFromRedisClient(s.rdb, cfg)
	if err := server.Start(mux); err != nil {
		s.t.Fatal(err)
	}
	s.t.Cleanup(server.Shutdown)
	return server
}

// serveLocked starts a replica as the documentation says to.
func (s *shop) serveLocked(workers int, do work, opts ...asynqlock.Option) *asynq.Server {
	return s.serve(asynqlock.Config(s.config(workers)), do, asynqlock.Middleware(s.locker(), claimOf, opts...))
}

func keyOf(t *asynq.Task) (string, error) {
	key, _, _ := strings.Cut(string(t.Payload()), " ")
	return key, nil
}

func claimOf(t *asynq.Task) (core.Claim, error) {
	key, err := keyOf(t)
	return core.Key(key), err
}

func (s *shop) key(name string) string { return s.queue + "/" + name }

func (s *shop) task(key, label string, opts ...asynq.Option) *asynq.Task {
	return asynq.NewTask("task", []byte(s.key(key)+" "+label), append(opts, asynq.Queue(s.queue))...)
}

func (s *shop) enqueue(key, label string, opts ...asynq.Option) {
	s.t.Helper()
	if _, err := s.client.Enqueue(s.task(key, label), opts...); err != nil {
		s.t.Fatal(err)
	}
}

// hold occupies a key from outside the servers.
func (s *shop) hold(key string) (release func()) {
	s.t.Helper()
	_, unlock, err := core.New(open(s.t, s.storeURL)).Lock(s.t.Context(), core.Key(s.key(key)))
	if err != nil {
		s.t.Fatal(err)
	}
	release = func() { _ = unlock() }
	s.t.Cleanup(release)
	return release
}

// gate returns a channel that is closed by the function, or as the test ends.
func (s *shop) gate() (<-chan struct{}, func()) {
	ctx, open := context.WithCancel(s.t.Context())
	return ctx.Done(), open
}

func (s *shop) await(what string, ok func() bool) {
	s.t.Helper()
	rig.Await(s.t, what, func() error {
		if ok() {
			return nil
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		return fmt.Errorf("started %v, with failures %v", s.started, s.failures)
	})
}

func (s *shop) starts(label string) (n int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, started := range s.started {
		if started == label {
			n++
		}
	}
	return n
}

func (s *shop) awaitStart(label string) {
	s.t.Helper()
	s.await("the start of "+label, func() bool { return s.starts(label) > 0 })
}

func (s *shop) reported(kind core.EventKind, reason string) []core.Event {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(s.events), func(e core.Event) bool { return e.Kind != kind || e.Reason != reason })
}

func (s *shop) awaitSkips(reason string, n int) {
	s.t.Helper()
	s.await("skips as "+reason, func() bool { return len(s.reported(core.EventSkipped, reason)) >= n })
}

func (s *shop) failed() []error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.failures)
}

// drain waits until no task is left to run, and checks how many attempts failed
// and how many tasks were archived on the way.
func (s *shop) drain(failed, archived int) {
	s.t.Helper()
	var info *asynq.QueueInfo
	s.await("an empty queue", func() bool {
		var err error
		info, err = s.inspector.GetQueueInfo(s.queue)
		return err == nil && info.Pending+info.Active+info.Scheduled+info.Retry == 0
	})
	if info.FailedTotal != failed || info.Archived != archived {
		s.t.Errorf("%d attempts failed and %d tasks were archived, want %d and %d: %v",
			info.FailedTotal, info.Archived, failed, archived, s.failed())
	}
}

func (s *shop) wantStarts(label string, want int) {
	s.t.Helper()
	if got := s.starts(label); got != want {
		s.t.Errorf("%s started %d times, want %d", label, got, want)
	}
}
