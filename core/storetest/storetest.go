// Package storetest is the test suite that defines a [core.Store].
//
// A store's own test fills in a [Harness] and calls [Run]. The suite checks each
// method directly, checks the queue against a reference model, and then checks
// the promises that a [core.Locker] makes on top of it.
//
// Safety is asserted tightly, and liveness within a bound that a loaded machine
// can meet. A case is run again, twice at most and with a longer lease, only if it
// failed as slowness would make it fail, and a separate client was meanwhile kept
// waiting for over a tenth of [Harness.Lease]. [RunSynctest] never does that.
package storetest

import (
	"cmp"
	"io"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pawl-go/pawl/core"
)

// A Harness connects the suite to one backend: a server, an ensemble or a
// cluster. The cases share it, run side by side, and use keys of their own.
type Harness struct {
	// Open returns a new client of the backend, as another process would have.
	// Its entries will all ask for the given lease, which matters to a store
	// that fixes one for each session.
	//
	// Open is called from many cases at once, and up to 60 clients are open
	// together. The suite heals each client and closes its Store before the
	// cleanups that Open gave to tb are run.
	Open func(tb testing.TB, lease time.Duration) Client

	// Lease is for the cases that wait for a lease to end. The default is 2 s.
	Lease time.Duration
	// LongLease is for all the others, and no entry asks for more. The default
	// is 30 s.
	LongLease time.Duration

	// NoQueue says that the backend keeps holders only. Shared, counted and fair
	// locks then give [errors.ErrUnsupported], waiters are served in any order,
	// and Inspect does not list them.
	NoQueue bool

	// Footprint, if set, counts the records that the backend itself keeps for
	// key. There must be some while it is held, and none soon after it is free.
	Footprint func(tb testing.TB, key string) int
}

// A Client is one process's store, and the faults that its network can have.
type Client struct {
	Store interface {
		core.Store
		io.Closer
	}
	// Cut silently stops all traffic between this client and the backend, as a
	// partition or the death of the process does. Heal ends that. Requests that
	// were held back may then arrive, or be lost.
	Cut, Heal func()
	// DropReply, if set, makes the backend's reply to this client's next request
	// go astray, once the request has taken effect. It does not block.
	DropReply func()
}

// sideBySide is how many cases run at once. They mostly sleep, so the limit that
// t.Parallel takes from the number of processors would be too low.
const sideBySide = 14

// Run runs the suite, with each case as a subtest of t.
func Run(t *testing.T, h Harness) {
	w := startWitness(t, h)
	slots := make(chan struct{}, sideBySide)
	var running sync.WaitGroup
	for _, c := range cases(h) {
		slots <- struct{}{}
		running.Go(func() {
			defer func() { <-slots }()
			t.Run(c.name(), func(t *testing.T) { play(t, h, c, w) })
		})
	}
	running.Wait()
}

// RunSynctest runs the suite on a store that does no I/O. Each case has its own
// [synctest] bubble, in which it calls newHarness, so waiting takes no time.
func RunSynctest(t *testing.T, newHarness func() Harness) {
	for _, c := range cases(newHarness()) {
		t.Run(c.name(), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { play(t, newHarness(), c, nil) })
		})
	}
}

// A testCase is a function that is named for the property that it checks.
type testCase func(*scene)

func (c testCase) name() string {
	name := runtime.FuncForPC(reflect.ValueOf(c).Pointer()).Name()
	return name[strings.LastIndexByte(name, '.')+1:]
}

func cases(h Harness) []testCase {
	common := slices.Concat(lockerCases, faultCases, entryCases, markCases, inspectCases)
	if h.Footprint != nil {
		common = slices.Insert(common, 0, freeKeyLeavesNoFootprint)
	}
	if h.NoQueue {
		return slices.Concat(common, noQueueCases)
	}
	return slices.Concat(modelCases, queueCases, kindCases, common)
}

func (h Harness) leases() (short, long time.Duration) {
	short = cmp.Or(h.Lease, 2*time.Second)
	return short, max(short, cmp.Or(h.LongLease, 30*time.Second))
}
