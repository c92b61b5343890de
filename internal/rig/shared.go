package rig

import (
	"fmt"
	"slices"
	"sync"
)

// Shared returns a function that gives every test of a package the same
// server. The first call runs start, and [Main] stops what it started.
func Shared[T any](start func(TB) T) func(TB) T {
	var (
		mu      sync.Mutex
		started bool
		server  T
	)
	return func(tb TB) T {
		tb.Helper()
		mu.Lock()
		defer mu.Unlock()
		if !started {
			owner := &packageTB{starter: tb}
			server = start(owner)
			owner.starter, started = nil, true
		}
		return server
	}
}

// Runner runs a package's tests, as a [testing.M] does.
type Runner interface{ Run() int }

// Main returns a Runner that runs m and then stops the [Shared] servers.
func Main(m Runner) Runner { return mainRunner{m} }

type mainRunner struct{ tests Runner }

func (m mainRunner) Run() int {
	code := m.tests.Run()
	packageCleanups.Lock()
	defer packageCleanups.Unlock()
	for _, cleanup := range slices.Backward(packageCleanups.list) {
		cleanup()
	}
	packageCleanups.list = nil
	return code
}

var packageCleanups struct {
	sync.Mutex
	list []func()
}

// packageTB owns a shared server. A failure to start is reported to the test
// that asked first; a later one has no test to go to.
type packageTB struct{ starter TB }

func (*packageTB) Helper() {}

func (*packageTB) Cleanup(cleanup func()) {
	packageCleanups.Lock()
	defer packageCleanups.Unlock()
	packageCleanups.list = append(packageCleanups.list, cleanup)
}

func (p *packageTB) Fatalf(format string, args ...any) {
	if p.starter != nil {
		p.starter.Fatalf(format, args...)
	}
	panic(fmt.Sprintf(format, args...))
}

func (p *packageTB) Skipf(format string, args ...any) {
	if p.starter != nil {
		p.starter.Skipf(format, args...)
	}
	panic(fmt.Sprintf(format, args...))
}
