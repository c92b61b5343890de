package asynqlock

import (
	"context"
	"errors"
	"hash/maphash"
	"math/rand/v2"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hibiken/asynq"

	"github.com/pawl-go/pawl/core"
)

const (
	// checkInterval replaces asynq's 5 s between looks at tasks that are due
	// again, and its 1 s between looks at an empty queue.
	checkInterval = 200 * time.Millisecond
	// spacing is the time between the returns of tasks that wait for one key.
	spacing  = 5 * time.Millisecond
	maxDelay = 30 * time.Second
	// briefWait is for a worker that cannot be spared. A key that changes hands
	// quickly is then had for far less than putting the task back would cost. One
	// that does not is jammed, and not waited for in this way during jamTime.
	briefWait = 20 * time.Millisecond
	jamTime   = time.Second
)

// Config returns cfg changed so that a task that [Middleware] or [Once] puts
// back uses no retry, returns promptly and, unless the store is down, is kept
// from the ErrorHandler. Other errors still go to the functions in cfg. Check
// intervals that cfg leaves unset become 200 ms. Call it once for each server.
//
// Without Config tasks are just as safe, but never queue for a key in the
// handler, and return later and as copies.
func Config(cfg asynq.Config) asynq.Config {
	user := cfg
	if user.Concurrency < 1 {
		user.Concurrency = runtime.NumCPU()
	}
	if user.BaseContext == nil {
		user.BaseContext = context.Background
	}
	if user.RetryDelayFunc == nil {
		user.RetryDelayFunc = asynq.DefaultRetryDelayFunc
	}
	if cfg.TaskCheckInterval <= 0 {
		cfg.TaskCheckInterval = checkInterval
	}
	if cfg.DelayedTaskCheckInterval <= 0 {
		cfg.DelayedTaskCheckInterval = checkInterval
	}

	s := &server{seed: maphash.MakeSeed()}
	s.spare.Store(int64(user.Concurrency-1) / 2)
	cfg.BaseContext = func() context.Context { return context.WithValue(user.BaseContext(), serverKey{}, s) }
	cfg.IsFailure = func(err error) bool {
		return err != nil && !isPostponed(err) && (user.IsFailure == nil || user.IsFailure(err))
	}
	cfg.RetryDelayFunc = func(n int, err error, t *asynq.Task) time.Duration {
		if p, ok := errors.AsType[*postponed](err); ok {
			return p.delay
		}
		return user.RetryDelayFunc(n, err, t)
	}
	if user.ErrorHandler != nil {
		cfg.ErrorHandler = asynq.ErrorHandlerFunc(func(ctx context.Context, t *asynq.Task, err error) {
			if p, ok := errors.AsType[*postponed](err); !ok || p.reason != ReasonBusy {
				user.ErrorHandler.HandleError(ctx, t, err)
			}
		})
	}
	return cfg
}

// A server is what the layers of one asynq server share. It is nil without
// Config.
type server struct {
	// spare counts the workers that may yet queue for a key. It starts below half,
	// so that a holder and its waiters always leave a worker for other keys.
	spare atomic.Int64

	seed  maphash.Seed
	mu    sync.Mutex
	paces [256]pace // by hash of key; keys that collide only share one
}

type pace struct {
	lastReturn  time.Time // when the last task that was put back is due
	jammedUntil time.Time
}

// paceOf is called with s.mu held.
func (s *server) paceOf(key string) *pace {
	return &s.paces[maphash.String(s.seed, key)%uint64(len(s.paces))]
}

func (s *server) flowing(key string) bool {
	if s == nil {
		return false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return time.Now().After(s.paceOf(key).jammedUntil)
}

func (s *server) jam(key string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.paceOf(key).jammedUntil = time.Now().Add(jamTime)
}

type serverKey struct{}

func serverIn(ctx context.Context) *server {
	s, _ := ctx.Value(serverKey{}).(*server)
	return s
}

func (s *server) spareWorker() bool {
	if s == nil {
		return false
	}
	if s.spare.Add(-1) < 0 {
		s.reclaimWorker()
		return false
	}
	return true
}

func (s *server) reclaimWorker() { s.spare.Add(1) }

// delay spreads out the returns of the tasks that wait for a key, so that a long
// backlog does not spin through the workers and Redis while the key is held.
func (s *server) delay(key string) time.Duration {
	if s == nil {
		return time.Second
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	due, now := &s.paceOf(key).lastReturn, time.Now()
	delay := max(due.Sub(now), 0) + spacing
	if delay > maxDelay {
		return maxDelay/2 + rand.N(maxDelay/2)
	}
	*due = now.Add(delay)
	return delay
}

// postponed is the error of a task that a layer put back. It is not core.ErrBusy
// that Config looks for, or a conflict inside a handler would retry for ever.
type postponed struct {
	reason string
	delay  time.Duration
	cause  error
}

func newPostponed(ctx context.Context, reason string, cause error) *postponed {
	p := &postponed{reason: reason, cause: cause, delay: time.Second + rand.N(time.Second)}
	if lockErr, ok := errors.AsType[*core.Error](cause); ok && reason == ReasonBusy {
		p.delay = serverIn(ctx).delay(lockErr.Key)
	}
	return p
}

func (p *postponed) Error() string { return "asynqlock: put back unrun: " + p.cause.Error() }
func (p *postponed) Unwrap() error { return p.cause }

func isPostponed(err error) bool {
	_, ok := errors.AsType[*postponed](err)
	return ok
}
