package core_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/pawl-go/pawl/core"
)

var chaosSeeds = flag.Uint64("seeds", 20, "how many seeds the chaos test tries")

const chaosTime = 20 * sec

// A seed fixes each goroutine's choices. Times are on a coarse grid, so that
// much happens at one instant, in whatever order the scheduler picks.
func TestChaosNeverOverlapsHoldsAndLeavesNothing(t *testing.T) {
	for seed := range *chaosSeeds {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			simulate(t, func(w *world) {
				seeds := dice{rand.New(rand.NewPCG(seed, 0))}
				ref := &referee{w: w, keys: map[string]*record{"a": {}, "b": {}, "c": {}}}
				var wg sync.WaitGroup
				for i := range 3 {
					p, d := pick(seeds, w.process, w.requeuingProcess)(core.TTL(300*ms)), seeds.split()
					p.misbehave(seeds.split())
					wg.Go(func() { p.disturb(d, i == 0) })
					for range 5 {
						d := seeds.split()
						wg.Go(func() {
							for w.now() < chaosTime {
								ref.play(p, d)
								time.Sleep(d.pause() + 5*ms)
							}
						})
					}
				}
				wg.Wait()

				if ref.holds < 20 {
					w.Errorf("only %d holds were checked", ref.holds)
				}
				w.ok(w.process().Do(bg, core.Key("a", "b", "c"), nothing, core.Wait(5*sec)))
			})
		})
	}
}

type dice struct{ *rand.Rand }

func (d dice) split() dice      { return dice{rand.New(rand.NewPCG(d.Uint64(), 0))} }
func (d dice) oneIn(n int) bool { return d.IntN(n) == 0 }

func pick[T any](d dice, from ...T) T { return from[d.IntN(len(from))] }

func (d dice) pause() time.Duration {
	if d.oneIn(40) {
		return pick(d, 100*ms, 270*ms, 300*ms, 500*ms) // a renewal, the end of trust, the lease, and more
	}
	return pick(d, 0, 0, 0, 0, 5*ms, 5*ms, 10*ms, 20*ms)
}

// misbehave delays, reorders, fails and loses calls and notices at random.
func (p *process) misbehave(d dice) {
	p.set(func() {
		p.lag = d.pause
		p.rule = func(op) fault {
			switch {
			case p.deaf:
				return refused
			case d.oneIn(40):
				return pick(d, refused, refused, fault{garble: errRefused}, fault{garble: errRefused}, dropped, replyLost)
			}
			return fault{request: d.pause(), reply: d.pause()}
		}
	})
}

// disturb causes outages and breaks, and ends with a Shutdown if asked to.
func (p *process) disturb(d dice, shutdown bool) {
	for p.w.now() < chaosTime*3/4 {
		time.Sleep(10 * d.pause())
		p.set(func() { p.deaf = d.oneIn(20) })
		if info, _ := p.Inspect(bg, pick(d, "a", "b", "c")); info.Holding > 0 && d.oneIn(10) {
			_, _ = p.Break(bg, info.Key, info.Holders[0].Token) // it may have gone already
		}
	}
	p.set(func() { p.deaf = false })
	if shutdown {
		if err := p.Shutdown(bg); err != nil {
			p.w.Error(err)
		}
		p.wantIdle()
	}
}

// A referee checks each hold, as it begins, against the others.
type referee struct {
	w     *world
	mu    sync.Mutex
	keys  map[string]*record
	holds int
}

type record struct {
	inside                 []*visit
	highest, highestWriter int64
}

type visit struct {
	alive  context.Context
	limits map[string]int
}

// play makes one random call, and checks its result.
func (r *referee) play(p *process, d dice) {
	claim, limits := core.None(), map[string]int{}
	for range pick(d, 1, 1, 1, 2, 3) {
		name, limit := pick(d, "a", "a", "b", "c"), pick(d, 1, 1, 1, 1, 2, core.Unlimited)
		if limits[name] != 0 {
			continue
		}
		part := core.Key(name).Limit(limit)
		if limits[name] = limit; limit == core.Unlimited {
			part = part.Shared()
		}
		claim = claim.And(part)
	}
	opts := []core.Option{
		core.Wait(pick(d, 0, 5*ms, 100*ms, core.Forever, core.Forever)),
		pick(d, core.Fair(), core.MaxHold(10*ms), core.TTL(150*ms), core.Name(""), core.Name(""), core.Name("")),
	}
	ctx, cancel := context.WithTimeout(bg, pick(d, d.pause(), time.Hour, time.Hour, time.Hour))
	defer cancel()

	var ran, lost bool
	err := p.Do(ctx, claim, func(held context.Context) error {
		ran = true
		v := &visit{core.Detach(held), limits}
		r.enter(v)
		defer r.leave(v)
		if time.Sleep(d.pause()); d.oneIn(4) {
			r.siblings(p, v, claim, d.pause())
		}
		lost = v.alive.Err() != nil
		return nil
	}, opts...)

	switch {
	case ran && (err == nil && !lost || errors.Is(err, core.ErrLost)):
	case !ran && errors.Is(err, core.ErrBusy) != errors.Is(err, core.ErrUnavailable) && !errors.Is(err, core.ErrLost):
	case !ran && errors.Is(err, context.DeadlineExceeded) && ctx.Err() != nil:
	default:
		r.w.Errorf("ran: %v, lost: %v, and Do returned %v", ran, lost, err)
	}
	if r.w.now() > chaosTime+time.Minute {
		r.w.Errorf("a caller was stuck until %v", r.w.now())
	}
}

// siblings locks claim again from several goroutines.
func (r *referee) siblings(p *process, v *visit, claim core.Claim, work time.Duration) {
	readers := true
	for _, limit := range v.limits {
		readers = readers && limit == core.Unlimited
	}
	var alone sync.Mutex
	var wg sync.WaitGroup
	for range 3 {
		wg.Go(func() {
			err := p.Do(v.alive, claim, func(context.Context) error {
				if alone.TryLock() {
					defer alone.Unlock()
				} else if !readers {
					r.w.Error("two siblings are inside")
				}
				time.Sleep(work)
				return nil
			})
			if err != nil && !errors.Is(err, core.ErrLost) {
				r.w.Errorf("a nested Do returned %v", err)
			}
		})
	}
	wg.Wait()
}

func (r *referee) enter(v *visit) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.holds++
	for name, limit := range v.limits {
		key := r.keys[name]
		key.inside = append(key.inside, v)
		live, allowed := 0, limit
		for _, other := range key.inside {
			if other.alive.Err() == nil {
				live, allowed = live+1, min(allowed, other.limits[name])
			}
		}
		if v.alive.Err() != nil { // read last: if v is live now, it was live beside all those
			continue
		}
		if live > allowed {
			r.w.Errorf("at %v: %q has %d live holds, and allows %d", r.w.now(), name, live, allowed)
		}

		token, _ := core.Token(v.alive, name)
		floor := key.highestWriter
		if limit == 1 {
			floor, key.highestWriter = key.highest, token
		}
		if token <= floor {
			r.w.Errorf("at %v: %q has token %d after %d", r.w.now(), name, token, floor)
		}
		key.highest = max(key.highest, token)
	}
}

func (r *referee) leave(v *visit) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for name := range v.limits {
		r.keys[name].inside = slices.DeleteFunc(r.keys[name].inside, func(other *visit) bool { return other == v })
	}
}
