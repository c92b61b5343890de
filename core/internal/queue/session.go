package queue

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/pawl-go/pawl/core"
)

const (
	// A session beats ten times in a timeout, and at least this often.
	maxBeatInterval = time.Second
	// maxIdle is how long a session with no entries is kept for the next one.
	maxIdle = time.Minute
)

var errUnconfirmed = fmt.Errorf("%w: the server did not confirm its session in time", core.ErrLost)

// A session is a [Session], its heartbeat and its entries. Store.mu is held in
// the methods that take no context, except those that say otherwise.
type session struct {
	Session // set before until is
	store   *Store
	asked   time.Duration

	live   context.Context // ends with the heartbeat: at the session's end, or at Close
	stop   context.CancelFunc
	over   error         // why it has ended
	closed chan struct{} // closed once it has ended and the server was told

	until time.Time // the server is sure to keep it so long
	beat  *beat     // the next to finish

	entries  map[*entry]struct{}
	keyBytes int
	used     time.Time
	watchers map[string]*watcher
}

type beat struct {
	done chan struct{}
	err  error
}

// timeoutFor rounds ttl down to one of a few steps, so that TTLs that were
// computed from deadlines do not each get a session.
func timeoutFor(ttl, unit time.Duration) time.Duration {
	scale := int64(time.Millisecond)
	for int64(ttl)/scale >= 100 {
		scale *= 10
	}
	timeout := ttl
	for _, step := range []int64{10, 12, 15, 18, 20, 25, 30, 36, 40, 45, 50, 60, 70, 80, 90} {
		if d := time.Duration(step * scale); d <= ttl {
			timeout = d
		}
	}
	return max(timeout.Truncate(unit), unit)
}

// sessionFor returns a session for an entry, which may not be open yet.
func (s *Store) sessionFor(ttl time.Duration) *session {
	bounded := func(d time.Duration) time.Duration { return min(max(d, s.minTimeout), s.maxTimeout) }
	timeout, now := bounded(timeoutFor(ttl, s.backend.TimeoutUnit())), time.Now()
	for _, ss := range s.sessions {
		if bounded(ss.asked) == timeout && ss.over == nil && !ss.overdue(now) && !s.backend.Full(len(ss.entries), ss.keyBytes) {
			return ss
		}
	}
	ss := &session{
		store:    s,
		asked:    timeout,
		closed:   make(chan struct{}),
		beat:     &beat{done: make(chan struct{})},
		entries:  make(map[*entry]struct{}),
		watchers: make(map[string]*watcher),
	}
	ss.live, ss.stop = context.WithCancel(s.open)
	s.sessions = append(s.sessions, ss)
	go ss.run()
	return ss
}

func (ss *session) add(e *entry) {
	e.session = ss
	ss.entries[e] = struct{}{}
	ss.keyBytes += len(e.key)
}

func (ss *session) remove(e *entry) {
	if _, ok := ss.entries[e]; !ok {
		return
	}
	delete(ss.entries, e)
	delete(ss.store.entries, e.id)
	ss.keyBytes -= len(e.key)
	ss.used = time.Now()
	if len(ss.entries) == 0 && ss.live.Err() != nil {
		ss.end(core.ErrClosed)
	}
}

// overdue reports whether every lease that the session gave has run out.
func (ss *session) overdue(now time.Time) bool { return !ss.until.IsZero() && now.After(ss.until) }

// run opens the session and beats. It takes Store.mu.
func (ss *session) run() {
	if !ss.open() {
		return
	}
	s := ss.store
	ticker := time.NewTicker(min(ss.Timeout()/10, maxBeatInterval))
	defer ticker.Stop()
	for {
		// Beside any that hangs: the next may reach another server.
		go ss.beatOnce()
		select {
		case <-ticker.C:
		case <-ss.live.Done():
			return
		}
		s.mu.Lock()
		if now := time.Now(); ss.overdue(now) {
			ss.end(errUnconfirmed)
		} else if len(ss.entries) == 0 && now.Sub(ss.used) > maxIdle {
			ss.end(ErrSessionOver)
		}
		s.unlock()
	}
}

// open takes Store.mu.
func (ss *session) open() bool {
	s := ss.store
	ctx, cancel := context.WithTimeout(ss.live, CallTimeout)
	defer cancel()
	opened, err := s.backend.Open(ctx, ss.asked)

	s.mu.Lock()
	defer s.unlock()
	ss.Session = opened
	if err != nil {
		ss.Session = nil
		ss.end(err)
	}
	if ss.over != nil {
		go ss.close() // end left it until now
		return false
	}
	if timeout := opened.Timeout(); timeout > ss.asked {
		s.minTimeout = timeout
	} else if timeout < ss.asked {
		s.maxTimeout = timeout
	}
	return true
}

// beatOnce takes Store.mu.
func (ss *session) beatOnce() {
	ctx, cancel := context.WithTimeout(ss.live, min(ss.Timeout(), CallTimeout))
	defer cancel()
	until, err := ss.Beat(ctx)

	ss.store.mu.Lock()
	defer ss.store.unlock()
	if errors.Is(err, ErrSessionOver) {
		ss.end(err)
	} else if err == nil && until.After(ss.until) {
		ss.until = until
	}
	ss.beat.err = err
	close(ss.beat.done)
	ss.beat = &beat{done: make(chan struct{})}
}

// nextBeat returns the outcome of the next beat to finish.
func (ss *session) nextBeat(ctx context.Context) error {
	ss.store.mu.Lock()
	next := ss.beat
	ss.store.unlock()
	return ss.outcome(ctx, next)
}

func (ss *session) outcome(ctx context.Context, b *beat) error {
	select {
	case <-b.done:
		return b.err
	case <-ss.live.Done():
		return ErrSessionOver
	case <-ctx.Done():
		return ctx.Err()
	}
}

// assure returns a time until which the session is sure to last, for a call
// that began at start. If little is left it waits for the heartbeat.
func (ss *session) assure(ctx context.Context, start time.Time) (time.Time, error) {
	s := ss.store
	for failure := error(nil); ; {
		s.mu.Lock()
		until, next, over := ss.until, ss.beat, ss.over
		s.unlock()
		if err := s.usable(ctx); err != nil {
			return time.Time{}, err
		}
		if over != nil {
			return time.Time{}, over
		}
		if !until.IsZero() {
			// The wall clock is read too, as the monotonic one can stop in a suspend.
			left := min(until.Sub(start), until.Round(0).Sub(start.Round(0)), ss.Timeout())
			if left >= ss.Timeout()/3 {
				return start.Add(left), nil
			}
		}
		if failure != nil {
			return time.Time{}, failure
		}
		failure = ss.outcome(ctx, next)
	}
}

// failed ends the session if err says that it is over, and returns err. It
// takes Store.mu.
func (ss *session) failed(err error) error {
	if errors.Is(err, ErrSessionOver) {
		ss.store.mu.Lock()
		defer ss.store.unlock()
		ss.end(err)
	}
	return err
}

// end tells the session's entries that they are lost, and then closes it.
func (ss *session) end(reason error) {
	if ss.over != nil {
		return
	}
	s := ss.store
	ss.over = reason
	ss.stop()
	for e := range ss.entries {
		if e.name != "" { // else its Acquire will fail
			e.tell(core.Notice{Err: reason})
		}
		e.stop()
		ss.remove(e)
	}
	if ss.Session != nil {
		s.outbox = append(s.outbox, func() { go ss.close() })
	}
}

// close takes Store.mu.
func (ss *session) close() {
	if ss.Session != nil {
		ss.Close()
	}
	s := ss.store
	s.mu.Lock()
	defer s.unlock()
	s.sessions = slices.DeleteFunc(s.sessions, func(other *session) bool { return other == ss })
	close(ss.closed)
}
