package queue

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/pawl-go/pawl/core"
)

// brief is the longest hold that is not watched for a break, and the longest
// wait that is not taken off the age that operators see. Most are shorter, and
// so cost no extra call.
const brief = 100 * time.Millisecond

// slowPoll bounds what a watch that has gone deaf costs a waiter with a long TTL.
const slowPoll = 3 * time.Second

var errLapsed = fmt.Errorf("%w: its lease was not renewed", core.ErrLost)

// An entry is the Store's side of a [core.Entry]. Store.mu is held in the
// methods that take no context, except those that say otherwise.
type entry struct {
	id      uint64
	key     string // encoded
	session *session
	notify  func(core.Notice)

	member  Member
	name    string // of its node, once it has joined
	created int64
	since   time.Time // of its arrival or, after a wait, its grant

	granted  bool
	ahead    int      // how many entries were last seen before it
	blockers []string // what it waits for

	promised time.Time
	lapse    *time.Timer
	unguard  func() // stops a holder's watch on its own node
	leaving  bool
	retrying bool // to leave
}

// join adds the entry to its queue. It is left out if it only tries, and the
// queue already shows that it cannot hold.
func (e *entry) join(ctx context.Context, want core.Entry) (Node, []string, error) {
	s := e.session.store
	s.mu.Lock()
	if e.member == nil {
		e.member = e.session.Member(e.key, want.Limit)
	}
	member, since := e.member, e.since
	s.unlock()

	data := marshal(record{
		Holder: Encode(want.Holder),
		Since:  since.UnixMilli(),
		Lease:  e.session.Timeout().Milliseconds(),
		Place:  want.Place,
		Queued: want.Queued,
	})
	node, names, err := member.Join(ctx, data, want.Try)
	if err != nil || node.Name != "" || !orderOf(append(names, NodeName("", want.Limit))).holds(len(names)) {
		return node, names, err
	}
	return member.Join(ctx, data, false)
}

// place acts on finding the entry at position p, and reports a new grant.
func (e *entry) place(queue order, p int) bool {
	// The entries ahead only leave, so a reading with as many is no newer.
	if e.granted || e.leaving || p >= e.ahead {
		return false
	}
	e.ahead = p
	if !queue.holds(p) {
		e.blockers = queue.blockers(p)
		e.session.await(e)
		return false
	}

	delay := brief
	if e.blockers != nil && time.Since(e.since) > brief {
		e.since, delay = time.Now(), 0
	}
	e.granted, e.blockers = true, nil
	e.session.stopAwaiting(e)
	ctx, cancel := context.WithCancel(e.session.live)
	timer := time.AfterFunc(delay, func() { e.guard(ctx) })
	e.unguard = func() { timer.Stop(); cancel() }
	return true
}

// promise gives the entry a lease, for a call that began at start.
func (e *entry) promise(start, until time.Time) (core.Status, error) {
	if err := e.session.store.usable(context.Background()); err != nil {
		return core.Status{}, err
	}
	if e.leaving {
		return core.Status{}, core.ErrLost
	}
	if until.After(e.promised) {
		e.promised = until
		if e.lapse == nil {
			e.lapse = time.AfterFunc(time.Until(until), e.expire)
		} else {
			e.lapse.Reset(time.Until(until))
		}
	}
	if e.granted {
		return core.Status{Grant: e.created, Lease: until.Sub(start)}, nil
	}
	return core.Status{Lease: until.Sub(start), Retry: slowPoll}, nil
}

// expire is the lapse timer's function. It takes Store.mu.
func (e *entry) expire() {
	s := e.session.store
	s.mu.Lock()
	lapsed := !time.Now().Before(e.promised) // else a renewal won the race
	if lapsed {
		e.tell(core.Notice{Err: errLapsed})
		e.stop()
	}
	s.unlock()
	if lapsed {
		e.leaveUnattended()
	}
}

// check confirms that the node is there and unbroken, and updates its record.
func (e *entry) check(ctx context.Context, change func(*record)) error {
	s := e.session.store
	s.mu.Lock()
	since := e.since.UnixMilli()
	s.unlock()
	r, err := amend(ctx, e.session, e.key, e.name, func(r *record) {
		if !r.Broken {
			r.Since = max(r.Since, since)
			change(r)
		}
	})
	if r.Broken {
		return core.ErrBroken
	}
	return err
}

// poll looks whether a waiter has come to hold, in case a watch has gone deaf.
func (e *entry) poll(ctx context.Context) error {
	s := e.session.store
	s.mu.Lock()
	blockers := e.blockers
	s.unlock()
	switch len(blockers) {
	case 0:
		return nil
	case 1: // cheaper than reading a long queue
		if _, err := e.session.Read(ctx, e.key, blockers[0]); !errors.Is(err, core.ErrLost) {
			return err
		}
	}
	names, err := e.session.Queue(ctx, e.key)
	if err != nil {
		return err
	}
	p := slices.Index(names, e.name)
	if p < 0 {
		return core.ErrLost
	}
	s.mu.Lock()
	defer s.unlock()
	e.advance(orderOf(names), p)
	return nil
}

// advance is place for an entry whose caller has had its answer.
func (e *entry) advance(queue order, p int) {
	if e.place(queue, p) {
		e.tell(core.Notice{Grant: e.created})
	}
}

// guard tells a holder at once if its node is broken or removed. It leaves no
// goroutine behind while the node does not change.
func (e *entry) guard(ctx context.Context) {
	watch, err := e.session.watch(ctx, e.key, e.name, func() {})
	if err == nil {
		bounded, done := context.WithTimeout(ctx, attemptTimeout)
		err = e.check(bounded, func(*record) {})
		done()
	}
	switch {
	case endsEntry(err):
		watch.cancel()
		s := e.session.store
		s.mu.Lock()
		defer s.unlock()
		e.tell(core.Notice{Err: err})
		return
	case err != nil:
		watch.cancel()
		_ = e.session.nextBeat(ctx) // only a pause
	}
	context.AfterFunc(watch, func() {
		if ctx.Err() == nil {
			e.guard(ctx)
		}
	})
}

func (e *entry) tell(n core.Notice) {
	if s, notify := e.session.store, e.notify; !e.leaving {
		s.outbox = append(s.outbox, func() { notify(n) })
	}
}

// stop ends the entry's timers, watches and notices.
func (e *entry) stop() {
	e.leaving = true
	e.session.stopAwaiting(e)
	if e.lapse != nil {
		e.lapse.Stop()
	}
	if e.unguard != nil {
		e.unguard()
	}
}

// leave removes the entry. If that fails it is tried again after each beat.
func (e *entry) leave(ctx context.Context) (err error) {
	ss, s := e.session, e.session.store
	s.mu.Lock()
	e.stop()
	member := e.member
	s.unlock()

	missing := false
	if member != nil {
		if missing, err = member.Leave(ctx); errors.Is(ss.failed(err), ErrSessionOver) {
			return nil
		}
	}
	s.mu.Lock()
	defer s.unlock()
	switch {
	case err == nil, ss.live.Err() != nil: // with no more beats, the session's end does the job
		ss.remove(e)
	case !e.retrying:
		e.retrying = true
		go e.retryLeave()
	}
	if err == nil && missing && e.granted {
		return core.ErrLost
	}
	return err
}

// retryLeave runs without Store.mu.
func (e *entry) retryLeave() {
	for live := e.session.live; live.Err() == nil; {
		if e.session.nextBeat(live) == nil && e.leaveUnattended() {
			return
		}
	}
	s := e.session.store
	s.mu.Lock()
	defer s.unlock()
	e.session.remove(e)
}

// leaveUnattended is leave for no caller, and reports whether the entry is gone.
// It takes Store.mu.
func (e *entry) leaveUnattended() bool {
	ctx, cancel := context.WithTimeout(context.Background(), attemptTimeout)
	defer cancel()
	err := e.leave(ctx)
	return err == nil || endsEntry(err)
}
