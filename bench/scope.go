package main

import (
	"fmt"
	"io"
	"slices"
	"sync"

	"github.com/pawl-go/pawl/internal/rig"
)

// A scope owns clients and servers, as a test would. A failure is a panic, so
// that deferred calls still stop the servers.
type scope struct {
	mu       sync.Mutex
	cleanups []func()
}

func (*scope) Helper() {}

func (*scope) Fatalf(format string, args ...any) { panic(fmt.Sprintf(format, args...)) }

func (s *scope) Skipf(format string, args ...any) { s.Fatalf(format, args...) }

func (s *scope) Cleanup(fn func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.cleanups = append(s.cleanups, fn)
}

func (s *scope) stop() {
	for _, fn := range slices.Backward(s.cleanups) {
		fn()
	}
}

// own closes c when s stops.
func own[C io.Closer](s *scope, c C) C {
	s.Cleanup(func() { _ = c.Close() })
	return c
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

// servers are those that several loads share. Each starts when first used.
type servers struct {
	scope
	redis func() *rig.Redis
	trio  func() []*rig.Redis
}

func newServers() *servers {
	s := &servers{}
	s.redis = sync.OnceValue(func() *rig.Redis { return rig.StartRedis(s) })
	s.trio = sync.OnceValue(func() []*rig.Redis { return []*rig.Redis{rig.StartRedis(s), rig.StartRedis(s), rig.StartRedis(s)} })
	return s
}
