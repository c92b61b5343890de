package core_test

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/pawl-go/pawl/core"
)

var errRefused = errors.New("connection refused")

type op string

const (
	acquire op = "acquire"
	renew   op = "renew"
	release op = "release"
	raise   op = "raise"
)

// A fault is what happens to one call. The zero fault does nothing.
type fault struct {
	request, reply time.Duration // delays; a delayed request lands even if its caller has gone
	refuse         error         // returned in place of sending the request
	garble         error         // returned in place of the reply
	timeout        error         // returned at the deadline, as by a socket, in place of the context's error
	edit           func(*core.Status)
}

var (
	refused   = fault{refuse: errRefused}
	dropped   = fault{request: core.Forever}
	replyLost = fault{reply: core.Forever}
)

// A link is one process's connection to the store, with faults on demand.
type link struct {
	core.Store

	mu      sync.Mutex
	calls   map[op]int
	next    map[op][]fault
	rule    func(op) fault
	deaf    bool                 // notices are dropped
	lag     func() time.Duration // how long a notice takes
	last    core.Entry           // of the last Acquire
	notify  func(core.Notice)    // of the last Acquire
	pending sync.WaitGroup       // requests on their way
}

func (k *link) set(change func()) {
	k.mu.Lock()
	defer k.mu.Unlock()
	change()
}

// once gives the next calls of a kind one fault each.
func (k *link) once(o op, faults ...fault) {
	k.set(func() { k.next[o] = append(k.next[o], faults...) })
}

// always gives f to every call of the given kinds, or of all kinds.
func (k *link) always(f fault, only ...op) {
	k.set(func() {
		k.rule = func(o op) fault {
			if len(only) > 0 && !slices.Contains(only, o) {
				return fault{}
			}
			return f
		}
	})
}

func (k *link) deafen() { k.set(func() { k.deaf = true }) }

// cut silently drops all traffic, which is also how others see a process die.
func (k *link) cut() {
	k.always(dropped)
	k.deafen()
}

func (k *link) heal() { k.set(func() { k.rule, k.deaf, k.lag = nil, false, nil; clear(k.next) }) }

// push sends a notice of the test's own to the newest entry.
func (k *link) push(n core.Notice) {
	var notify func(core.Notice)
	k.set(func() { notify = k.notify })
	notify(n)
}

func (k *link) newest() (e core.Entry) {
	k.set(func() { e = k.last })
	return e
}

func (k *link) count(o op) (n int) {
	k.set(func() { n = k.calls[o] })
	return n
}

func (k *link) total() int { return k.count(acquire) + k.count(renew) + k.count(release) }

func (k *link) faultFor(o op) fault {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.calls[o]++
	if queued := k.next[o]; len(queued) > 0 {
		k.next[o] = queued[1:]
		return queued[0]
	}
	if k.rule != nil {
		return k.rule(o)
	}
	return fault{}
}

func (k *link) carry(ctx context.Context, o op, call func() (core.Status, error)) (core.Status, error) {
	f := k.faultFor(o)
	if f.refuse != nil {
		return core.Status{}, f.refuse
	}
	sent := time.Now()
	if err := f.sleep(ctx, f.request); err != nil {
		if f.request != core.Forever {
			k.pending.Go(func() {
				time.Sleep(f.request - time.Since(sent))
				_, _ = call() // nobody is listening
			})
		}
		return core.Status{}, err
	}
	status, err := call()
	if f.edit != nil {
		f.edit(&status)
	}
	if err := cmp.Or(f.sleep(ctx, f.reply), f.garble); err != nil {
		return core.Status{}, err
	}
	return status, err
}

func (f fault) sleep(ctx context.Context, d time.Duration) error {
	if d == 0 {
		return nil
	}
	if deadline, _ := ctx.Deadline(); f.timeout != nil && time.Until(deadline) < d {
		time.Sleep(time.Until(deadline))
		return f.timeout
	}
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (k *link) Acquire(ctx context.Context, e core.Entry, notify func(core.Notice)) (core.Status, error) {
	k.set(func() { k.last, k.notify = e, notify })
	relay := func(n core.Notice) {
		var deaf bool
		var lag time.Duration
		k.set(func() {
			if deaf = k.deaf; k.lag != nil {
				lag = k.lag()
			}
		})
		switch {
		case deaf:
		case lag > 0:
			time.AfterFunc(lag, func() { notify(n) })
		default:
			notify(n)
		}
	}
	return k.carry(ctx, acquire, func() (core.Status, error) { return k.Store.Acquire(ctx, e, relay) })
}

func (k *link) Renew(ctx context.Context, e core.Entry) (core.Status, error) {
	return k.carry(ctx, renew, func() (core.Status, error) { return k.Store.Renew(ctx, e) })
}

func (k *link) Release(ctx context.Context, e core.Entry) error {
	_, err := k.carry(ctx, release, func() (core.Status, error) { return core.Status{}, k.Store.Release(ctx, e) })
	return err
}

func (k *link) Raise(ctx context.Context, m core.Mark) (int64, error) {
	status, err := k.carry(ctx, raise, func() (core.Status, error) {
		previous, err := k.Store.Raise(ctx, m)
		return core.Status{Grant: previous}, err
	})
	return status.Grant, err
}
