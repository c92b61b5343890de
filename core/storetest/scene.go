package storetest

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/pawl-go/pawl/core"
)

const (
	// patience bounds what should happen at once, on however loaded a machine.
	patience = 15 * time.Second
	attempts = 3
)

// A scene is one attempt at a case. Its methods, and those of its clients and
// entries, are for the case's own goroutine unless they say otherwise.
type scene struct {
	Harness
	t           *testing.T
	ctx         context.Context // ends with the attempt
	prefix      string          // of its keys
	key         string          // for a case that needs only one
	short, long time.Duration
	witness     *witness // nil under a fake clock, where nothing stalls
	began       time.Time
	last        bool // no attempt follows

	clients []*client
	lapses  []func() bool // each reports whether a lease ran out by accident
	undo    []func()
}

// tooSlow is the panic that abandons an attempt.
type tooSlow struct{}

func play(t *testing.T, h Harness, c testCase, w *witness) {
	short, long := h.leases()
	for attempt := 1; ; attempt++ {
		prefix := rand.Text()[:12] + "/"
		s := &scene{
			Harness: h, t: t, witness: w, began: time.Now(), prefix: prefix, key: prefix + "key",
			short: min(short*time.Duration(attempt), long), long: long, last: attempt == attempts,
		}
		if s.attempt(c) {
			return
		}
	}
}

func (s *scene) attempt(c testCase) (finished bool) {
	ctx, cancel := context.WithTimeout(s.t.Context(), 8*patience)
	s.ctx = ctx
	defer func() {
		cancel()
		s.clear()
		if r := recover(); r != nil && r != (tooSlow{}) {
			panic(r)
		}
	}()
	c(s)
	return true
}

func (s *scene) clear() {
	for _, c := range s.clients {
		c.heal()
	}
	for _, undo := range slices.Backward(s.undo) {
		undo()
	}
}

func (s *scene) fakeTime() bool { return s.witness == nil }

func (s *scene) atEnd(undo func()) { s.undo = append(s.undo, undo) }

// failf fails the case. If a lease that it relied on has run out, it is retryf.
func (s *scene) failf(format string, args ...any) {
	s.t.Helper()
	if slices.ContainsFunc(s.lapses, func(lapsed func() bool) bool { return lapsed() }) {
		s.retryf(format, args...)
	}
	s.t.Fatalf(format, args...)
}

// retryf reports a failure that a stall could explain. It fails the case unless
// the witness has seen one.
func (s *scene) retryf(format string, args ...any) {
	s.t.Helper()
	if !s.last && !s.fakeTime() {
		if stall := s.witness.stallSince(s.began); stall > 0 {
			s.t.Logf("trying again after a stall of %v: %s", stall, fmt.Sprintf(format, args...))
			panic(tooSlow{})
		}
	}
	s.t.Fatalf(format, args...)
}

// must expects no error. The Locker gives up on a store that is slow enough.
func (s *scene) must(what string, err error) {
	s.t.Helper()
	s.wantErr(what, err, nil)
}

func (s *scene) wantErr(what string, err, want error) {
	s.t.Helper()
	switch {
	case errors.Is(err, want):
	case errors.Is(err, core.ErrUnavailable):
		s.retryf("%s: got error %v, want %v", what, err, want)
	default:
		s.failf("%s: got error %v, want %v", what, err, want)
	}
}

func equal[T comparable](s *scene, what string, got, want T) {
	s.t.Helper()
	if got != want {
		s.failf("%s: got %#v, want %#v", what, got, want)
	}
}

// eventually polls until check has no complaint. It allows for one short lease.
func (s *scene) eventually(check func() (complaint string)) {
	s.t.Helper()
	deadline := time.Now().Add(s.short + patience)
	for pause := time.Millisecond; ; pause = min(2*pause, 50*time.Millisecond) {
		complaint := check()
		if complaint == "" {
			return
		}
		if time.Now().After(deadline) {
			s.failf("%s", complaint)
		}
		time.Sleep(pause)
	}
}

func unless(ok bool, format string, args ...any) (complaint string) {
	if ok {
		return ""
	}
	return fmt.Sprintf(format, args...)
}

// receive waits for ch. It allows for one short lease.
func receive[T any](s *scene, what string, ch <-chan T) (v T) {
	s.t.Helper()
	select {
	case v = <-ch:
	case <-time.After(s.short + patience):
		s.failf("still waiting for %s", what)
	}
	return v
}

type client struct {
	Client
	s             *scene
	label         string
	lease         time.Duration
	isCut, wasCut bool
}

// client opens a client whose leases outlast the case.
func (s *scene) client() *client { return s.open(s.long) }

// mortal opens a client whose leases are short enough to wait out.
func (s *scene) mortal() *client { return s.open(s.short) }

func (s *scene) open(lease time.Duration) *client {
	c := &client{Client: s.Open(s.t, lease), s: s, label: string(rune('A' + len(s.clients))), lease: lease}
	s.clients = append(s.clients, c)
	s.atEnd(func() {
		if err := c.Store.Close(); err != nil {
			s.t.Errorf("Close: %v", err)
		}
	})
	return c
}

func (c *client) cut() {
	c.isCut, c.wasCut = true, true
	c.Cut()
}

func (c *client) heal() {
	if c.isCut {
		c.isCut = false
		c.Heal()
	}
}

func (c *client) inspect(key string) core.KeyInfo {
	c.s.t.Helper()
	info, err := c.Store.Inspect(c.s.ctx, key)
	c.s.must("Inspect", err)
	equal(c.s, "the inspected key", info.Key, key)
	return info
}

// awaitQueue waits until key has so many holders and waiters.
func (c *client) awaitQueue(key string, holding, waiting int) (info core.KeyInfo) {
	c.s.t.Helper()
	if c.s.NoQueue {
		waiting = 0
	}
	c.s.eventually(func() string {
		info = c.inspect(key)
		return unless(info.Holding == holding && info.Waiting == waiting,
			"want %d holding and %d waiting, got %+v", holding, waiting, info)
	})
	return info
}
