package core_test

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/pawl-go/pawl/core"
	"github.com/pawl-go/pawl/core/memstore"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	ms  = time.Millisecond
	sec = time.Second
)

var (
	bg      = context.Background()
	key     = core.Key("k")
	errWork = errors.New("the work failed")
)

// A world is a store, the processes that share it, and a fake clock.
type world struct {
	*testing.T
	store *memstore.Store
	began time.Time

	mu        sync.Mutex
	processes []*process
	attempts  []*attempt
}

// simulate runs test in a world of its own. Afterwards it unlocks what is still
// held, and checks that nothing is left in any process or in the store.
func simulate(t *testing.T, test func(w *world)) {
	t.Helper()
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		w := &world{T: t, store: memstore.New(), began: time.Now()}
		defer w.end()
		test(w)
	})
}

func (w *world) end() {
	w.store.SetDown(false)
	for _, p := range w.processes {
		p.heal()
	}
	for _, a := range slices.Backward(w.attempts) {
		a.cancel()
		if <-a.done; a.err == nil {
			_ = a.unlock() // a loss is for the test to check
		}
	}
	for _, p := range w.processes {
		p.pending.Wait()
	}
	w.sleep(time.Minute)
	for _, p := range w.processes {
		p.wantIdle()
	}
	for info, err := range w.store.List(bg, "") {
		if !errors.Is(err, core.ErrClosed) {
			w.Errorf("left in the store: %+v, %v", info, err)
		}
	}
}

// sleep passes d, and lets everything that is then due happen.
func (w *world) sleep(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func (w *world) now() time.Duration { return time.Since(w.began) }

func (w *world) timeout(d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(bg, d)
	w.Cleanup(cancel)
	return ctx
}

func (w *world) queue(key string) core.KeyInfo {
	w.Helper()
	info, err := w.store.Inspect(bg, key)
	w.ok(err)
	return info
}

func (w *world) wantQueue(key string, holding, waiting int) {
	w.Helper()
	if info := w.queue(key); info.Holding != holding || info.Waiting != waiting {
		w.Fatalf("%q has %d holding and %d waiting, want %d and %d", key, info.Holding, info.Waiting, holding, waiting)
	}
}

func (w *world) ok(err error) {
	w.Helper()
	if err != nil {
		w.Fatalf("at %v: %v", w.now(), err)
	}
}

var errorKinds = []error{
	core.ErrBusy, core.ErrLost, core.ErrUnavailable, core.ErrUpgrade, core.ErrInvalid,
	core.ErrBroken, core.ErrMaxHold, core.ErrClosed,
	context.Canceled, context.DeadlineExceeded, errors.ErrUnsupported, errWork,
}

// is checks that err matches the wanted kinds and no other.
func (w *world) is(err error, want ...error) {
	w.Helper()
	for _, kind := range errorKinds {
		if errors.Is(err, kind) != slices.Contains(want, kind) {
			w.Fatalf("at %v: got error %q, want exactly %q", w.now(), err, want)
		}
	}
}

// blames checks the fields of the *Error in err.
func (w *world) blames(err error, key string, ran bool) {
	w.Helper()
	if e, ok := errors.AsType[*core.Error](err); !ok || e.Key != key || e.Ran != ran {
		w.Fatalf("got %#v, want an *Error with Key %q and Ran %v", err, key, ran)
	}
}

func (w *world) between(what string, got, least, most time.Duration) {
	w.Helper()
	if got < least || got > most {
		w.Fatalf("%s: got %v, want %v to %v", what, got, least, most)
	}
}

func equal[T comparable](w *world, what string, got, want T) {
	w.Helper()
	if got != want {
		w.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

// A process is a Locker and its link to the store.
type process struct {
	*core.Locker
	*link
	w *world
}

func (w *world) process(defaults ...core.Option) *process {
	return w.processOn(func(k *link) core.Store { return k }, defaults)
}

func (w *world) processOn(wrap func(*link) core.Store, defaults []core.Option) *process {
	k := &link{Store: w.store, calls: map[op]int{}, next: map[op][]fault{}}
	p := &process{Locker: core.New(wrap(k), defaults...), link: k, w: w}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.processes = append(w.processes, p)
	return p
}

func (p *process) wantIdle() {
	p.w.Helper()
	if lines, active := core.Footprint(p.Locker); lines != 0 || active != 0 {
		p.w.Errorf("left in the Locker: %d lines, and %d tickets and entries", lines, active)
	}
}

// An attempt is a call of Lock on a goroutine of its own.
type attempt struct {
	w      *world
	cancel context.CancelFunc
	done   chan struct{}

	held   context.Context
	unlock func() error
	err    error
	at     time.Duration // when Lock returned
}

// startIn calls Lock, and returns once that has returned or blocked.
func (p *process) startIn(ctx context.Context, c core.Claim, opts ...core.Option) *attempt {
	a := &attempt{w: p.w, done: make(chan struct{})}
	ctx, a.cancel = context.WithCancel(ctx)
	p.w.attempts = append(p.w.attempts, a)
	go func() {
		defer close(a.done)
		a.held, a.unlock, a.err = p.Lock(ctx, c, opts...)
		a.at = p.w.now()
	}()
	synctest.Wait()
	return a
}

func (p *process) start(c core.Claim, opts ...core.Option) *attempt {
	return p.startIn(bg, c, opts...)
}

// hold takes a lock that must be free.
func (p *process) hold(c core.Claim, opts ...core.Option) *attempt {
	p.w.Helper()
	return p.start(c, opts...).holds()
}

func (a *attempt) returned() bool {
	synctest.Wait()
	select {
	case <-a.done:
		return true
	default:
		return false
	}
}

// wait lets time pass until Lock has returned.
func (a *attempt) wait() *attempt {
	a.w.Helper()
	select {
	case <-a.done:
	case <-time.After(time.Hour):
		a.w.Fatal("Lock has not returned in an hour")
	}
	return a
}

func (a *attempt) waits() *attempt {
	a.w.Helper()
	if a.returned() {
		a.w.Fatalf("Lock should be waiting, but returned %v at %v", a.err, a.at)
	}
	return a
}

func (a *attempt) holds() *attempt {
	a.w.Helper()
	if !a.returned() {
		a.w.Fatalf("at %v: Lock is still waiting", a.w.now())
	}
	a.w.ok(a.err)
	a.w.ok(context.Cause(a.held))
	return a
}

func (a *attempt) fails(kinds ...error) *attempt {
	a.w.Helper()
	a.w.is(a.wait().err, kinds...)
	return a
}

// lost checks that the hold has ended with ErrLost and the given details.
func (a *attempt) lost(details ...error) *attempt {
	a.w.Helper()
	a.w.is(context.Cause(a.held), append(details, core.ErrLost)...)
	return a
}

// ends lets time pass until the held context ends, and says when that was.
func (a *attempt) ends() time.Duration {
	a.w.Helper()
	select {
	case <-a.held.Done():
	case <-time.After(time.Hour):
		a.w.Fatal("the hold has not ended in an hour")
	}
	return a.w.now()
}

func (a *attempt) release() {
	a.w.Helper()
	a.w.ok(a.unlock())
	synctest.Wait()
}

func (a *attempt) token() int64 {
	a.w.Helper()
	token, ok := core.Token(a.held, "k")
	if !ok || token < 1 {
		a.w.Fatalf("Token = %d, %v", token, ok)
	}
	return token
}

func (a *attempt) grant() int64 { return a.token() / core.TurnSize }

func nothing(context.Context) error { return nil }
