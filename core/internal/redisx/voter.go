package redisx

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/pawl-go/pawl/core"
)

// voterTimeout ends go-redis's retries of a batch. Its callers have long since
// gone on with the other servers.
const voterTimeout = 2 * time.Second

var (
	voterProgram = joinLua("[1-3]_*", "voter/[12]_*", "4_*", "voter/[3-5]_*", "5_*")

	errUnchecked = errors.New("it has not answered yet")
)

// A Panel is the independent servers of a redlock. It counts no votes, but makes
// sure that no server has two.
type Panel struct {
	Voters []*Voter

	cfg     Config
	maxTTL  time.Duration
	keys    *keyspace
	process string
	floor   atomic.Int64

	mu      sync.Mutex
	servers []string // the name that each voter's server last gave
}

// A Voter is a Store on one server, whose script gives votes in place of keeping
// queues. It is called through [Voter.Send], so that one goroutine can ask many.
type Voter struct {
	panel   *Panel
	index   int
	name    string // for a server that will not give its own
	store   *Store
	node    *node
	news    func(News)
	unready atomic.Pointer[error] // nil once the server has been checked
}

// News is what a voter says unasked. The zero News means that any entry may have
// missed some, or been forgotten.
type News struct {
	Entry uint64
	Free  bool // the key is free, and kept for the entry; else its hold was broken
}

// NewPanel returns a Panel that has not yet called its servers: see [Voter.Join].
func NewPanel(ctx context.Context, clients []redis.UniversalClient, cfg Config, maxTTL time.Duration, news func(voter int, n News)) (*Panel, error) {
	if _, err := newKeyspace(cfg.Prefix); err != nil {
		return nil, err
	}
	// A redisstore with the same prefix may share a server, but not these keys.
	cfg.Prefix, cfg.Acks = strings.TrimSuffix(cfg.Prefix, ":")+":redlock", 0
	p := &Panel{cfg: cfg, maxTTL: maxTTL, servers: make([]string, len(clients))}
	for i, client := range clients {
		s, err := newStore(ctx, client, cfg)
		if err == nil && s.cluster != nil {
			err = fmt.Errorf("%w: it is for a cluster, and must be for one server", core.ErrInvalid)
		}
		if err != nil {
			return nil, fmt.Errorf("clients[%d]: %w", i, err)
		}
		if i == 0 {
			p.keys, p.process = &s.keys, s.process
		}
		v := &Voter{panel: p, index: i, name: p.process + strconv.Itoa(i), store: s, node: s.nodeOf(client)}
		v.news = func(n News) { news(i, n) }
		v.unready.Store(&errUnchecked)
		s.voter, s.program, s.process = v, voterProgram, p.process
		s.zones = []*zone{{key: s.keys.key(0, kindState, "")}}
		p.Voters = append(p.Voters, v)
	}
	return p, nil
}

// Close stops the voters' goroutines. Requests can still be sent.
func (p *Panel) Close() {
	for _, v := range p.Voters {
		v.store.end()
	}
}

// Floor is the number that every later request makes its server's counter pass.
func (p *Panel) Floor() int64 { return p.floor.Load() }

// RaiseFloor sets the floor to grant, if that is greater.
func (p *Panel) RaiseFloor(grant int64) {
	for old := p.Floor(); old < grant && !p.floor.CompareAndSwap(old, grant); {
		old = p.Floor()
	}
}

// Join checks the server, and reports each outcome, until it passes or the panel
// is closed. Till then the voter refuses requests. A server that must not be
// used gives [core.ErrInvalid].
func (v *Voter) Join(report func(error)) {
	s := v.store
	for {
		err := v.check(s.life)
		if err == nil {
			v.unready.Store(nil)
			go s.listen()
			go s.keepInTouch()
			report(nil)
			return
		}
		v.unready.Store(&err)
		report(err)
		select {
		case <-s.life.Done():
			return
		case <-time.After(pingInterval):
		}
	}
}

func (v *Voter) check(ctx context.Context) error {
	s := v.store
	sharded, err := enforcesSlots(ctx, s.client, &s.keys)
	if err != nil {
		return err
	}
	if sharded {
		return fmt.Errorf("%w: it is part of a cluster, and must be one server", core.ErrInvalid)
	}
	if _, err := v.node.vet(ctx, v.panel.cfg); err != nil {
		return err
	}
	_, err = s.do(ctx, s.newOp(opProbe, kindProbe, ""))
	return err
}

// identify takes in the server's name from a reply. It is checked every time,
// since an address may come to lead elsewhere.
func (v *Voter) identify(server string) error {
	p := v.panel
	p.mu.Lock()
	defer p.mu.Unlock()
	p.servers[v.index] = ""
	if twin := slices.Index(p.servers, server); twin >= 0 {
		return refusal{fmt.Errorf("%w: it reaches the same server as clients[%d]", core.ErrInvalid, twin)}
	}
	p.servers[v.index] = server
	return nil
}

// Standing returns the server's counter and how long it is until it may vote, as
// last heard.
func (v *Voter) Standing() (counter int64, young time.Duration) {
	z := v.store.zones[0]
	z.mu.Lock()
	defer z.mu.Unlock()
	return z.known.counter, max(z.pauseLeft-time.Since(z.heard), 0)
}

// Listening reports whether the server's [News] can arrive.
func (v *Voter) Listening() bool { return v.store.subscribed.Load() }

// Keys gives, a page at a time and perhaps twice, the keys that start with
// prefix and that the server has a record of. It ends at the first error.
func (v *Voter) Keys(ctx context.Context, prefix string) iter.Seq2[[]string, error] {
	return func(yield func([]string, error) bool) {
		if err := v.unready.Load(); err != nil {
			yield(nil, *err)
			return
		}
		for keys, err := range v.store.scan(ctx, prefix) {
			for i, key := range keys {
				keys[i] = v.panel.keys.lockName(key)
			}
			if !yield(keys, err) {
				return
			}
		}
	}
}
