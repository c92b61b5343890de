// Package redlock keeps locks on a majority of independent Redis servers, so
// that they outlast the loss of any minority with no failover.
//
// It has exclusive locks only: [core.Claim.Shared], [core.Claim.Limit] and
// [core.Fair] give [errors.ErrUnsupported]. No TTL may exceed [MaxTTL], and a
// server that has restarted or lost its data has no vote for that long.
//
// A grant counts only once a majority has recorded it, so tokens rise even
// when the servers' clocks differ. Exclusion still needs those clocks to run at
// nearly the same rate and not to jump; a fence covers the case that they do.
package redlock

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/pawl-go/pawl/core"
	"github.com/pawl-go/pawl/core/internal/redisx"
)

const (
	maxServers = 9
	// The range of core.TTL.
	leastMaxTTL, mostMaxTTL = 50 * time.Millisecond, 24 * time.Hour
	// joinPatience is how long New waits for the rest once a majority has answered.
	joinPatience = 500 * time.Millisecond
)

// Store is a [core.Store] on independent Redis servers. It is safe for
// concurrent use.
type Store struct{ methods }

// methods keeps what only a Locker calls out of the documentation.
type methods interface {
	core.Store
	Close() error
}

type store struct {
	panel  *redisx.Panel
	size   int // how many servers there are
	quorum int
	maxTTL time.Duration
	lags   []atomic.Int64 // how long each server last kept a poll waiting
	// cutOff is set while bids reach no majority. They then claim no place among
	// the waiters, which would only be in the way of those who can win.
	cutOff   atomic.Bool
	closed   atomic.Bool
	proposal atomic.Int64 // the last that was made
	// writers has a channel for each mark that a call is writing, closed at its end.
	writers sync.Map

	mu      sync.Mutex
	entries map[uint64]*entry // from Acquire to Release
}

// An Option adjusts [New].
type Option func(*config)

type config struct {
	redisx.Config
	maxTTL time.Duration
}

// MaxTTL sets the longest [core.TTL] that may be asked for, from 50 ms to 24 h;
// a longer one gives [core.ErrInvalid]. It is also how long a server that may
// have forgotten locks has no vote, so all who share the servers and prefix must
// give the same. The default is [core.DefaultTTL].
func MaxTTL(d time.Duration) Option { return func(c *config) { c.maxTTL = d } }

// Prefix sets the start of every key and channel name, with or without its
// final colon. Stores share locks only if they share a prefix. It must not be
// empty or have braces. The default is "pawl".
func Prefix(prefix string) Option { return func(c *config) { c.Prefix = prefix } }

// AllowEviction accepts servers whose maxmemory-policy is not noeviction. Such a
// server may drop a lock that is held, and vote for another caller at once.
func AllowEviction() Option { return func(c *config) { c.AllowEviction = true } }

// New returns a Store on the servers behind clients: 3 or 5 as a rule, and an
// odd number up to 9 in any case. All who share locks must give the same servers,
// in any order. A minority may be down, and joins when it comes up. The context
// bounds only this call.
//
// Servers that have just started, or have nothing under the prefix, have no vote
// for [MaxTTL], and New waits until a majority has. If the context's deadline
// would come first, New returns at once, and it is Lock that waits.
//
// New refuses, with [core.ErrInvalid], one server given twice under whatever
// address, a server that may evict keys, and a cluster. If no majority can be
// reached, or any server is a replica or refuses its client's credentials, the
// error matches [core.ErrUnavailable].
func New(ctx context.Context, clients []redis.UniversalClient, opts ...Option) (*Store, error) {
	cfg := config{Config: redisx.Config{Prefix: redisx.DefaultPrefix}, maxTTL: core.DefaultTTL}
	for _, opt := range opts {
		opt(&cfg)
	}
	s, err := open(ctx, clients, cfg)
	if err != nil {
		return nil, fmt.Errorf("redlock: %w", err)
	}
	return &Store{s}, nil
}

func open(ctx context.Context, clients []redis.UniversalClient, cfg config) (s *store, err error) {
	n := len(clients)
	switch {
	case n < 3 || n > maxServers || n%2 == 0:
		return nil, fmt.Errorf("%w: the number of servers is %d, and must be odd, from 3 to %d", core.ErrInvalid, n, maxServers)
	case cfg.maxTTL < leastMaxTTL || cfg.maxTTL > mostMaxTTL:
		return nil, fmt.Errorf("%w: MaxTTL is %v, and must be from %v to %v", core.ErrInvalid, cfg.maxTTL, leastMaxTTL, mostMaxTTL)
	}
	s = &store{size: n, quorum: n/2 + 1, maxTTL: cfg.maxTTL, lags: make([]atomic.Int64, n), entries: make(map[uint64]*entry)}
	if s.panel, err = redisx.NewPanel(ctx, clients, cfg.Config, cfg.maxTTL, s.hear); err != nil {
		return nil, err
	}
	joined, err := s.join(ctx)
	if err == nil {
		err = s.awaitVotes(ctx, joined)
	}
	if err != nil {
		s.panel.Close()
		if !errors.Is(err, core.ErrInvalid) && !errors.Is(err, core.ErrUnavailable) {
			err = fmt.Errorf("%w: %w", core.ErrUnavailable, err)
		}
		return nil, err
	}
	return s, nil
}

// join has every server checked, and returns those that have passed.
func (s *store) join(ctx context.Context) (servers, error) {
	p := s.newPoll(joinPatience)
	p.settled = func(tally) bool { return false } // a fault in the last is worth hearing of
	for i, voter := range s.panel.Voters {
		go voter.Join(func(err error) {
			switch {
			case err == nil:
				p.cast(i, yes, nil)
			case errors.Is(err, core.ErrInvalid), redis.IsAuthError(err), redis.IsPermissionError(err), redis.IsReadOnlyError(err):
				p.cast(i, veto, fmt.Errorf("clients[%d]: %w", i, err))
			default:
				p.cast(i, failed, err)
			}
		})
	}
	t, err := p.await(ctx)
	return t.votes[yes], err
}

// awaitVotes waits out the youth of the servers, if a majority is too young.
func (s *store) awaitVotes(ctx context.Context, joined servers) error {
	var waits []time.Duration
	for i := range joined.each {
		counter, young := s.panel.Voters[i].Standing()
		s.panel.RaiseFloor(counter) // the first rank
		waits = append(waits, young)
	}
	slices.Sort(waits)
	if waits[s.quorum-1] == 0 {
		return nil
	}
	wait := waits[len(waits)-1] + time.Millisecond
	if deadline, ok := ctx.Deadline(); ok && time.Until(deadline) <= wait {
		return nil
	}
	return sleep(ctx, wait)
}

// Close ends this Store's holds as lost and fails its waiters, and leaves the
// clients open. Each key passes on at its unlock, or when its lease ends. To let
// holders finish first, call [core.Locker.Shutdown] before Close.
func (s *Store) Close() error { return s.methods.Close() }

func (s *store) Close() error {
	s.closed.Store(true)
	s.panel.Close()
	s.notifyAll(core.Notice{Err: core.ErrClosed})
	return nil
}

// hear takes in a server's news.
func (s *store) hear(server int, news redisx.News) {
	if news.Entry == 0 {
		s.notifyAll(core.Notice{}) // holders renew, which restores what was forgotten
	} else if e := s.find(news.Entry); e != nil && (!news.Free || e.freedOn(server)) {
		e.notify(core.Notice{})
	}
}

func (s *store) find(id uint64) *entry {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.entries[id]
}

func (s *store) notifyAll(n core.Notice) {
	s.mu.Lock()
	notifies := make([]func(core.Notice), 0, len(s.entries))
	for _, e := range s.entries {
		notifies = append(notifies, e.notify)
	}
	s.mu.Unlock()
	for _, notify := range notifies {
		notify(n)
	}
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
