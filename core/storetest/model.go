package storetest

import (
	"math"
	"slices"
	"strconv"
	"time"

	"pgregory.net/rapid"

	"github.com/pawl-go/pawl/core"
)

// Each is a case, so that their waits for an expiry overlap.
var modelCases = []testCase{
	mixedKindsMatchTheModel,
	readersAndWritersMatchTheModel,
	semaphoresMatchTheModel,
}

func mixedKindsMatchTheModel(s *scene)        { s.checkModel(1, 2, 3, core.Unlimited) }
func readersAndWritersMatchTheModel(s *scene) { s.checkModel(1, core.Unlimited, core.Unlimited) }
func semaphoresMatchTheModel(s *scene)        { s.checkModel(2, 3, 3, 5) }

// A model is a key's queue, as the reference has it.
type model []*entry

// holding is the whole rule: the entry at position p holds when p is no greater
// than any limit at positions 1 to p.
func (m model) holding() int {
	limit := math.MaxInt
	for i, e := range m {
		if limit = min(limit, e.Limit); i+1 > limit {
			return i
		}
	}
	return len(m)
}

func (m model) without(gone func(*entry) bool) model { return slices.DeleteFunc(slices.Clone(m), gone) }

type action string

const (
	join          action = "join"
	try           action = "try"
	renew         action = "renew"
	release       action = "release" // of a waiter, it is a cancellation
	repeatAcquire action = "repeat Acquire"
	repeatRelease action = "repeat Release"
	renewGone     action = "renew a gone entry"
	die           action = "die"
)

// A step is one action. Its other fields pick what the action needs.
type step struct {
	action                action
	client, limit, target int
}

func steps(limits []int) *rapid.Generator[[]step] {
	actions := rapid.SampledFrom([]action{
		join, release, join, release, join, try, repeatAcquire, renew, repeatRelease, renewGone,
	})
	return rapid.SliceOfN(rapid.Custom(func(t *rapid.T) step {
		return step{
			action: actions.Draw(t, "action"),
			client: rapid.IntRange(0, 2).Draw(t, "client"),
			limit:  rapid.SampledFrom(limits).Draw(t, "limit"),
			target: rapid.IntRange(0, 15).Draw(t, "target"),
		}
	}), 24, 40)
}

// checkModel runs programs from fixed seeds. Where time is real, only the last
// of them waits for an expiry.
func (s *scene) checkModel(limits ...int) {
	programs := 4
	if s.fakeTime() {
		programs = 60
	}
	a, b := s.client(), s.client()
	for seed := range programs {
		program := steps(limits).Example(seed)
		r := &modelRun{scene: s, key: s.key + strconv.Itoa(seed), clients: []*client{a, b, b}}
		if s.fakeTime() || seed == programs-1 {
			r.clients[0] = s.mortal()
			program = slices.Insert(program, len(program)*2/3, step{action: die})
		}
		r.run(seed, program)
	}
}

// A modelRun is one program, run on a store and on the model together.
type modelRun struct {
	*scene
	key     string
	clients []*client
	queue   model
	gone    []*entry // released
	granted []*entry // in order of arrival
}

func (r *modelRun) run(seed int, program []step) {
	done := 0
	defer func() {
		if r.t.Failed() {
			r.t.Logf("seed %d failed after %+v", seed, program[:done])
		}
	}()
	for _, st := range program {
		done++
		r.apply(st)
		r.compare()
	}
	for len(r.queue) > 0 {
		r.release(r.queue[0])
		r.compare()
	}
}

func (r *modelRun) apply(st step) {
	pick := func(from []*entry, act func(*entry)) {
		if len(from) > 0 {
			act(from[st.target%len(from)])
		}
	}
	switch st.action {
	case join, try:
		e := r.clients[st.client].entry(r.key, st.limit)
		e.Try = st.action == try
		grown := append(slices.Clone(r.queue), e)
		holds := grown.holding() == len(grown)
		equal(r.scene, "whether a new entry holds", e.acquire().Grant != 0, holds)
		if holds || !e.Try {
			r.queue = grown
		}
	case renew:
		pick(r.queue, func(e *entry) { e.renew() })
	case release:
		pick(r.queue, r.release)
	case repeatAcquire:
		pick(r.queue, func(e *entry) { e.acquire() })
	case repeatRelease:
		pick(r.gone, (*entry).releaseGone)
	case renewGone:
		pick(r.gone, func(e *entry) { r.wantErr("Renew of a released entry", e.tryRenew(), core.ErrLost) })
	case die:
		r.kill(r.clients[0])
		r.clients[0] = r.clients[1]
	}
}

func (r *modelRun) release(e *entry) {
	e.release()
	r.queue = r.queue.without(func(other *entry) bool { return other == e })
	r.gone = append(r.gone, e)
}

// kill cuts a client off, and watches its entries expire: each may go only when
// its lease has passed.
func (r *modelRun) kill(c *client) {
	c.cut()
	dead := func(e *entry) bool { return e.client == c }
	for _, e := range r.queue {
		e.finished = dead(e)
	}
	living := r.queue.without(dead)
	r.eventually(func() string {
		info := r.clients[1].inspect(r.key)
		sure := r.queue.without(func(e *entry) bool { return dead(e) && e.lapsed() })
		if info.Holding+info.Waiting < len(sure) {
			r.failf("%d entries have leases left, and the store has %+v", len(sure), info)
		}
		r.keepAlive(living)
		r.wantWaiters(r.queue.without(func(e *entry) bool { return dead(e) && e.lapsed() }))
		return unless(info.Holding+info.Waiting == len(living), "the dead client's entries remain in %+v", info)
	})
	r.queue, r.gone = living, slices.DeleteFunc(r.gone, dead)
}

func (r *modelRun) keepAlive(entries model) {
	for _, e := range entries {
		if time.Since(e.sent) > e.status.Lease/3 {
			e.renew()
		}
	}
}

func (r *modelRun) wantWaiters(m model) {
	r.t.Helper()
	for _, e := range m[m.holding():] {
		if !e.finished {
			e.wantWaiting()
		}
	}
}

// compare checks that the store has granted what the model has, and no more.
func (r *modelRun) compare() {
	r.keepAlive(r.queue)
	holders, waiters := r.queue[:r.queue.holding()], r.queue[r.queue.holding():]
	for _, e := range holders {
		if slices.Contains(r.granted, e) {
			continue
		}
		e.awaitGrant()
		for _, earlier := range r.granted {
			// Readers do not conflict, but Break must still tell them apart.
			if min(e.Limit, earlier.Limit) < core.Unlimited || e.Grant == earlier.Grant {
				e.wantAfter(earlier)
			}
		}
		r.granted = append(r.granted, e)
	}
	info := r.clients[1].awaitQueue(r.key, len(holders), len(waiters))
	r.wantListed("holders", info.Holders, holders)
	r.wantListed("waiters", info.Waiters, waiters)
	r.wantWaiters(r.queue)
}
