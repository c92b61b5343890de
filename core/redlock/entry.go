package redlock

import (
	"cmp"
	"sync"
	"time"

	"github.com/pawl-go/pawl/core"
	"github.com/pawl-go/pawl/core/internal/redisx"
)

type phase int

const (
	waiting     phase = iota // between attempts
	trying                   // the servers are voting
	writingBack              // a majority voted yes, and is being told the grant
	holding
	released
)

// An entry is this Store's side of a [core.Entry]. Callers move it from phase to
// phase, and each seat follows at the pace of its server, with no goroutine.
type entry struct {
	store  *store
	notify func(core.Notice)

	mu sync.Mutex
	core.Entry
	phase    phase
	attempt  redisx.Attempt
	proposal int64 // the grant that the attempt asks for
	rank     int64
	poll     *poll         // of the phase
	decided  chan struct{} // made by a call that finds an attempt under way
	freed    servers       // have kept the key for it, since the attempt began
	gone     servers       // surely had no hold to release
	seats    []seat
}

// A seat is what one server has of an entry. It has one call out at a time, so
// that a release cannot overtake the request that it is meant to undo.
type seat struct {
	call    *redisx.Call
	verb    redisx.Verb
	attempt redisx.Attempt // the one that call is about

	tried   int64          // the last attempt that was put to the server
	voted   redisx.Attempt // the one that may have its vote, if any
	grant   int64          // the number that it has for that
	known   bool           // it may have some record of the entry
	lacking bool           // it should be given the hold, once a majority has it

	// From the last refusal.
	lasts     time.Duration
	rival     string
	sameRival bool // as in the attempt before
}

func (s *store) newEntry(e core.Entry, notify func(core.Notice)) *entry {
	e.Grant, e.Place, e.Queued = 0, 0, 0
	return &entry{store: s, notify: notify, Entry: e, rank: s.panel.Floor(), seats: make([]seat, s.size)}
}

// enter starts a phase, whose answers go to p. e.mu is held.
func (e *entry) enter(next phase, p *poll) {
	e.phase, e.poll = next, p
	if e.decided != nil && next != writingBack {
		close(e.decided)
		e.decided = nil
	}
	for i := range e.seats {
		e.advance(i)
	}
}

// advance sends a server the next request that it needs. e.mu is held.
func (e *entry) advance(server int) {
	st := &e.seats[server]
	if st.call != nil {
		if !e.outdates(st) || !st.call.Withdraw() {
			return // its answer will advance the seat
		}
		st.call = nil
	}
	for st.call == nil && e.plan(server) {
		subject := e.Entry
		if st.verb != redisx.WriteBack && st.verb != redisx.Restore {
			// Just as the server has it, which keeps the script on its fast path.
			subject.Grant, subject.Place, subject.Queued = st.grant, 0, 0
		}
		var err error
		st.call, err = e.store.panel.Voters[server].Send(e.store.panel.LockRequest(st.verb, subject, st.attempt), func(a redisx.Answer) {
			e.mu.Lock()
			defer e.mu.Unlock()
			st.call = nil
			e.record(server, a, subject.Grant)
			e.advance(server)
		})
		if err != nil {
			e.record(server, redisx.Answer{Err: err}, subject.Grant)
		}
	}
}

// outdates reports whether the seat's call is no longer wanted.
func (e *entry) outdates(st *seat) bool {
	if e.phase == released {
		return st.verb != redisx.Release
	}
	return st.verb != redisx.Undo && (e.phase == waiting || st.attempt != e.attempt)
}

// plan sets the seat's next verb and attempt, and reports whether it has one.
func (e *entry) plan(server int) bool {
	st := &e.seats[server]
	hasVote := st.voted.Number != 0
	st.attempt = e.attempt
	switch {
	case e.phase == released:
		if e.poll != nil && !st.known && st.verb != redisx.Release {
			e.poll.cast(server, no, nil)
		}
		st.verb = redisx.Release
		return st.known
	case hasVote && (e.phase == waiting || st.voted != e.attempt):
		st.verb, st.attempt = redisx.Undo, st.voted
	case e.phase == waiting:
		return false
	case st.tried != e.attempt.Number:
		st.verb, st.grant = redisx.Try, e.proposal
	case hasVote && e.Grant != 0 && st.grant != e.Grant:
		st.verb = redisx.WriteBack
	case st.lacking && e.phase == holding:
		st.verb = redisx.Restore
	default:
		return false
	}
	return true
}

// record takes in the answer to the seat's call, which named the given grant.
// After an error the seat assumes the worst, and does not ask again.
func (e *entry) record(server int, a redisx.Answer, grant int64) {
	st, v := &e.seats[server], voteOf(a)
	switch st.verb {
	case redisx.Undo:
		st.voted = redisx.Attempt{}
		return
	case redisx.Release:
		st.known = false
		if v == no && !a.Repeated() {
			e.gone |= 1 << server
		} else if v == yes && a.Young() {
			v = no // the next caller cannot count on this server
		}
		if e.poll != nil {
			e.poll.answered(server, v, a.Err)
		}
		return
	case redisx.Try:
		st.tried = st.attempt.Number
		switch v {
		case yes:
			grant = cmp.Or(a.Grant(), grant)
		case failed:
			grant = 0
		default:
			lasts, rival := a.Obstacle()
			st.lasts, st.rival, st.sameRival = lasts, rival, rival == st.rival
		}
	default:
	}

	st.voted, st.grant = redisx.Attempt{}, grant
	if v == yes || v == failed {
		st.voted = st.attempt
	}
	st.known = st.known || st.voted.Number != 0 || st.attempt.Rank != 0
	// A server that lost data since the vote may be one of a majority, which only a renewal can tell.
	forgot := st.verb == redisx.WriteBack && v == no || v == abstained && e.phase == holding
	st.lacking = st.voted.Number == 0 && st.verb == redisx.Try && !forgot
	if forgot && e.Grant != 0 && e.phase != released {
		go e.notify(core.Notice{})
	}
	if st.attempt == e.attempt && (e.phase == trying || e.phase == writingBack && (v != yes || grant == e.Grant)) {
		e.poll.answered(server, v, a.Err)
	}
}

// restoreOn gives the hold back to servers that have forgotten it. A majority
// must just have confirmed it.
func (e *entry) restoreOn(forgetful servers) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for i := range forgetful.each {
		e.seats[i].lacking = true
		e.advance(i)
	}
}

// freedOn notes that a server is keeping the key for e, and reports whether that
// makes an attempt worth while.
func (e *entry) freedOn(server int) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	before := e.freed
	e.freed |= 1 << server
	return e.phase == waiting && e.freed != before && e.freed.len() == e.store.quorum
}
