package storetest

import (
	"time"

	"github.com/pawl-go/pawl/core"
)

var queueCases = []testCase{
	deadWaitersCostOneLeaseInAll,
	grantToADeadWaiterLastsOnlyItsLease,
	waitingEntryKeepsItsPlaceByRenewing,
	entriesHoldInOrderOfArrival,
	readersHoldTogetherAndQueueBehindAWriter,
	writerWaitsForEveryReader,
	leavingWaiterLetsThoseBehindItIn,
	anyFreedPermitGoesToTheNextWaiter,
	smallestLimitAheadDecides,
	longQueueIsCountedAndListedInPart,
}

func entriesHoldInOrderOfArrival(s *scene) {
	clients := []*client{s.client(), s.client(), s.client()}
	line := []*entry{clients[0].hold(s.key, 1)}
	for i := range 12 { // past 9, in case places sort as text
		line = append(line, clients[i*i%3].wait(s.key, 1))
	}
	// Neither a repeat nor a renewal sends an entry to the back.
	line[1].acquire()
	line[2].renew()
	for i, next := range line[1:] {
		line[i].release()
		next.awaitGrant().wantAfter(line[i])
		for _, behind := range line[i+2:] {
			behind.wantWaiting()
		}
	}
}

func readersHoldTogetherAndQueueBehindAWriter(s *scene) {
	a, b := s.client(), s.client()
	first, second := a.hold(s.key, core.Unlimited), b.try(s.key, core.Unlimited).wantHolding()
	writer := b.wait(s.key, 1)
	a.try(s.key, core.Unlimited).wantWaiting()
	late := []*entry{a.wait(s.key, core.Unlimited), b.wait(s.key, core.Unlimited), a.wait(s.key, core.Unlimited)}
	lastWriter := a.wait(s.key, 1)

	first.release()
	second.release()
	writer.awaitGrant().wantAfter(second)
	for _, reader := range late {
		reader.renew().wantWaiting()
	}
	writer.release()
	for _, reader := range late {
		reader.awaitGrant().wantAfter(writer)
	}
	lastWriter.renew().wantWaiting()
}

// The reader that is just ahead of the writer leaves first.
func writerWaitsForEveryReader(s *scene) {
	a, b := s.client(), s.client()
	readers := []*entry{a.hold(s.key, core.Unlimited), b.hold(s.key, core.Unlimited), a.hold(s.key, core.Unlimited)}
	writer := b.wait(s.key, 1)
	for _, i := range []int{2, 0, 1} {
		writer.renew().wantWaiting()
		readers[i].release()
	}
	writer.awaitGrant().wantAfter(readers[2])
}

func leavingWaiterLetsThoseBehindItIn(s *scene) {
	a, b := s.client(), s.client()
	a.hold(s.key, core.Unlimited)
	writer, reader := a.wait(s.key, 1), b.wait(s.key, core.Unlimited)
	writer.release()
	reader.awaitGrant()
}

func anyFreedPermitGoesToTheNextWaiter(s *scene) {
	a, b := s.client(), s.client()
	holders := []*entry{a.hold(s.key, 3), a.hold(s.key, 3), b.hold(s.key, 3)}
	waiters := []*entry{b.wait(s.key, 3), a.wait(s.key, 3), b.wait(s.key, 3), a.wait(s.key, 3)}
	for next, freed := range []int{1, 2, 0} {
		holders[freed].release()
		waiters[next].awaitGrant().wantAfter(holders[freed])
		waiters[next+1].renew().wantWaiting()
	}
}

func smallestLimitAheadDecides(s *scene) {
	a, b := s.client(), s.client()
	wide, narrow := a.hold(s.key, 5), b.hold(s.key, 2)
	reader := a.wait(s.key, core.Unlimited)
	b.try(s.key, 5).wantWaiting()
	three, two := b.wait(s.key, 3), a.wait(s.key, 2)

	narrow.release()
	reader.awaitGrant()
	three.awaitGrant()
	wide.release()
	two.renew().wantWaiting()
	reader.release()
	two.awaitGrant()
}

func waitingEntryKeepsItsPlaceByRenewing(s *scene) {
	a, b := s.client(), s.mortal()
	holder, waiter, behind := a.hold(s.key, 1), b.wait(s.key, 1), a.wait(s.key, 1)
	for end := time.Now().Add(waiter.status.Lease * 3 / 2); time.Now().Before(end); {
		time.Sleep(waiter.status.Lease / 5)
		waiter.renew().wantWaiting()
	}
	holder.release()
	waiter.awaitGrant()
	behind.renew().wantWaiting()
}

// A store that gave each dead waiter a fresh lease would take fifty of them.
func deadWaitersCostOneLeaseInAll(s *scene) {
	dying, living := s.mortal(), s.client()
	var dead, alive []*entry
	for i := range 51 {
		e := dying.join(s.key, 1)
		e.finished = true
		dead = append(dead, e)
		if i%20 == 10 {
			alive = append(alive, living.join(s.key, 1))
		}
	}
	dying.cut()
	alive = append(alive, living.join(s.key, 1))

	earlier := dead[0].wantHolding()
	for i, e := range alive {
		e.awaitGrant().wantAfter(earlier)
		if !dead[0].lapsed() {
			s.failf("the key passed on within the lease of its holder")
		}
		for _, behind := range alive[i+1:] {
			behind.renew().wantWaiting()
		}
		e.release()
		earlier = e
	}
	s.wantOneLeaseSince(dead[0].sent)
}

// wantOneLeaseSince is a bound that only a fake clock can be held to.
func (s *scene) wantOneLeaseSince(start time.Time) {
	s.t.Helper()
	if took := time.Since(start); s.fakeTime() && took > s.short+s.short/10 {
		s.failf("a lease of %v held up the queue for %v", s.short, took)
	}
}

// The waiter behind it last heard of a holder whose lease was much longer.
func grantToADeadWaiterLastsOnlyItsLease(s *scene) {
	dying, living := s.mortal(), s.client()
	holder, dead, waiter := living.hold(s.key, 1), dying.wait(s.key, 1), living.wait(s.key, 1)
	dying.cut()
	dead.finished = true
	time.Sleep(s.short / 2)
	holder.release()
	waiter.awaitGrant()
	s.wantOneLeaseSince(dead.sent)
	if !dead.lapsed() {
		s.failf("a waiter was passed over within its lease")
	}
}

func longQueueIsCountedAndListedInPart(s *scene) {
	const n = core.MaxListed + 2
	a := s.client()
	var line []*entry
	for range n {
		line = append(line, a.hold(s.key, core.Unlimited))
	}
	for range n {
		line = append(line, a.wait(s.key, 1))
	}
	info := a.awaitQueue(s.key, n, n)
	s.wantListed("holders", info.Holders, line[:core.MaxListed])
	s.wantListed("waiters", info.Waiters, line[n:n+core.MaxListed])
	// A holder can be broken though it is not listed.
	equal(s, "Break of the last reader", a.breakToken(s.key, line[n-1].token()), true)
}
