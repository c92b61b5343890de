package redlock

import (
	"context"
	"errors"
	"fmt"

	"github.com/pawl-go/pawl/core"
	"github.com/pawl-go/pawl/core/internal/redisx"
)

var (
	errGone    = fmt.Errorf("%w: no majority of the servers has its entry", core.ErrLost)
	errNoQueue = fmt.Errorf("%w: redlock keeps no queue, which Shared, Limit and Fair need", errors.ErrUnsupported)
)

// Acquire implements [core.Store].
func (s *store) Acquire(ctx context.Context, want core.Entry, notify func(core.Notice)) (core.Status, error) {
	if err := s.check(want); err != nil {
		return core.Status{}, err
	}
	e, err := s.add(want, notify)
	if err != nil {
		return core.Status{}, err
	}
	status, err := e.bid(ctx, want)
	if want.Try && err == nil && status.Grant == 0 {
		s.remove(want.ID)
		e.mu.Lock()
		defer e.mu.Unlock()
		e.enter(released, nil)
	}
	return status, err
}

func (s *store) check(want core.Entry) error {
	switch {
	case want.Limit != 1 || want.Fair:
		return errNoQueue
	case want.TTL > s.maxTTL:
		return fmt.Errorf("%w: TTL is %v, and must be at most redlock's MaxTTL of %v", core.ErrInvalid, want.TTL, s.maxTTL)
	}
	return nil
}

func (s *store) add(want core.Entry, notify func(core.Notice)) (*entry, error) {
	e := s.newEntry(want, notify)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed.Load() {
		return nil, core.ErrClosed
	}
	if earlier := s.entries[want.ID]; earlier != nil {
		return earlier, nil
	}
	s.entries[want.ID] = e
	return e, nil
}

func (s *store) remove(id uint64) *entry {
	s.mu.Lock()
	defer s.mu.Unlock()
	e := s.entries[id]
	delete(s.entries, id)
	return e
}

// Renew implements [core.Store].
func (s *store) Renew(ctx context.Context, want core.Entry) (core.Status, error) {
	if s.closed.Load() {
		return core.Status{}, core.ErrClosed
	}
	e := s.find(want.ID)
	if e == nil {
		return core.Status{}, errGone
	}
	return e.bid(ctx, want)
}

// renew restarts the lease of a hold. It adds no key, so it need not wait for a
// seat's turn.
func (e *entry) renew(ctx context.Context, want core.Entry) (core.Status, error) {
	s := e.store
	e.mu.Lock()
	e.Place, e.Queued = max(e.Place, want.Place), want.Queued
	subject, attempt, held := e.Entry, e.attempt, e.phase == holding
	e.mu.Unlock()
	if !held {
		return core.Status{}, errGone
	}

	p := s.newPoll(core.Forever)
	t, err := p.ask(ctx, s.panel.LockRequest(redisx.Renew, subject, attempt), func(server int, a redisx.Answer) {
		if a.Err == nil && a.Broken() {
			p.answered(server, veto, core.ErrBroken)
		} else if t := p.answered(server, voteOf(a), a.Err); t.count(yes) >= s.quorum && t.votes[veto] == 0 {
			e.restoreOn(t.votes[no])
		}
	})
	switch {
	case err != nil:
		return core.Status{}, err
	case t.count(yes) >= s.quorum:
		return core.Status{Grant: subject.Grant, Lease: subject.TTL}, nil
	case t.count(no) >= s.quorum:
		return core.Status{}, errGone
	}
	return core.Status{}, fmt.Errorf("%w: only %d of %d servers confirmed the hold; %s", core.ErrUnavailable, t.count(yes), s.size, t.err.Error())
}

// Release implements [core.Store].
func (s *store) Release(ctx context.Context, want core.Entry) error {
	e := s.remove(want.ID)
	if e == nil {
		if refused := s.check(want) != nil; refused {
			return nil
		}
		e = s.newEntry(want, nil) // a repeat, which any server may need
		for i := range e.seats {
			e.seats[i].known = true
		}
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	held := e.phase == holding
	if e.poll != nil {
		e.poll.cast(0, veto, errGone) // the attempt that is under way
	}
	_, err := e.run(ctx, released, s.newPoll(patient))
	if held && e.gone.len() >= s.quorum {
		return errGone
	}
	return err
}
