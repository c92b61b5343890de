package redisx

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"

	"github.com/pawl-go/pawl/core"
	"github.com/pawl-go/pawl/internal/rig"
)

// The script reads all of a batch's keys first, and runs its ops out of order.
// They are concurrent, so any order will do, but there must be one that explains
// every reply and the queue that is left.
func TestABatchOnOneKeyFollowsTheQueueRule(t *testing.T) {
	t.Parallel()
	s, n := openStore(t, nil)
	awaitSubscription(t, s)
	for seed := range uint64(200) {
		r := batchRun{t: t, store: s, node: n, seed: seed, rand: rand.New(rand.NewPCG(seed, 0)), template: newEntry(t)}
		r.template.ID = seed * 1000
		for range 6 {
			r.round()
		}
	}
}

func TestAForeignValueFailsOnlyItsOwnOp(t *testing.T) {
	t.Parallel()
	s, n := openStore(t, nil)
	for _, value := range []string{"", "text", "\x00", "\x00 and not a short queue, though it starts like one"} {
		bad, good := s.entryOp(opAcquire, newEntry(t)), s.entryOp(opAcquire, newEntry(t))
		sharedServer(t).Do("set", bad.key, value)
		n.send([]*op{bad, good})
		if bad.err == nil || good.err != nil || good.result.word != wordGranted {
			t.Errorf("%q gave %v, and the other key %q, %v", value, bad.err, good.result.word, good.err)
		}
	}
}

// A member is an entry, and the last grant that it was told of.
type member struct {
	core.Entry
	told atomic.Int64
}

// A queue is a key's entries, as the rule has them.
type queue []*member

func (q queue) holding() int {
	limit := math.MaxInt
	for i, m := range q {
		if limit = min(limit, m.Limit); i >= limit {
			return i
		}
	}
	return len(q)
}

type move struct {
	*member
	op *op
}

func (m move) String() string { return fmt.Sprintf("%c%d:%s", m.op.kind, m.ID, m.op.result.word) }

// after returns the queue that m leaves, and whether m's reply fits.
func (q queue) after(m move) (queue, bool) {
	at, word := slices.Index(q, m.member), m.op.result.word
	switch {
	case m.op.kind == opRelease && at < 0:
		return q, true // it need not know that the entry had gone
	case m.op.kind == opRelease:
		return slices.Delete(slices.Clone(q), at, at+1), word != wordGone
	case m.op.kind == opRenew && at < 0:
		return q, word == wordGone
	case at < 0:
		grown := append(slices.Clone(q), m.member)
		if m.op.kind == opTry && grown.holding() < len(grown) {
			return q, word == wordWaiting
		}
		q, at = grown, len(q)
	}
	if at < q.holding() {
		return q, cmp.Or(word, wordGranted) == wordGranted
	}
	return q, word == wordWaiting
}

// explain looks for an order of moves that leads from q to the listed entries.
func (q queue) explain(moves []move, listed []core.EntryInfo) (queue, bool) {
	if len(moves) == 0 {
		return q, slices.EqualFunc(q, listed, func(m *member, e core.EntryInfo) bool { return m.Holder == e.Holder })
	}
	for i, m := range moves {
		if next, fits := q.after(m); fits {
			if last, ok := next.explain(slices.Delete(slices.Clone(moves), i, i+1), listed); ok {
				return last, true
			}
		}
	}
	return nil, false
}

// A batchRun sends random batches for one key.
type batchRun struct {
	t        *testing.T
	store    *Store
	node     *node
	seed     uint64
	rand     *rand.Rand
	template core.Entry

	queue   queue
	highest int64 // grant
}

func (r *batchRun) newMember() *member {
	r.template.ID++
	m := &member{Entry: r.template}
	m.Holder = strconv.FormatUint(m.ID, 10)
	if r.seed%4 == 0 { // the other runs are mutexes, which have the most forms
		m.Limit = []int{1, 2, core.Unlimited}[r.rand.IntN(3)]
	}
	r.store.watch(m.ID, watcher{func(n core.Notice) {
		if n.Grant != 0 {
			m.told.Store(n.Grant)
		}
	}, r.store.zones[0]})
	return m
}

func (r *batchRun) pickMove() move {
	kind := opKind("aaaaddddtrA"[r.rand.IntN(11)]) // A repeats an acquire
	var m *member
	if len(r.queue) == 0 || kind.acquires() {
		m = r.newMember()
	} else {
		m = r.queue[min(r.rand.IntN(len(r.queue)), r.rand.IntN(len(r.queue)))]
	}
	e := m.Entry
	if kind == 'A' {
		kind, e.Grant = opAcquire, 0
	}
	return move{m, r.store.entryOp(kind, e)}
}

func (r *batchRun) round() {
	// Small first batches let a queue grow in its short form.
	moves := make([]move, 1+r.rand.IntN(min(1+2*len(r.queue), 5)))
	batch := make([]*op, len(moves))
	for i := range moves {
		moves[i] = r.pickMove()
		batch[i] = moves[i].op
	}
	r.node.send(batch)
	info, err := r.store.Inspect(r.t.Context(), r.template.Key)
	for _, m := range moves {
		err = errors.Join(err, m.op.err)
		if m.op.result.word == wordGranted {
			m.told.Store(m.op.result.number)
		}
	}
	left, ok := r.queue.explain(moves, slices.Concat(info.Holders, info.Waiters))
	if err != nil || !ok || left.holding() != info.Holding {
		r.t.Fatalf("seed %d: no order of %v leaves %+v (error: %v)", r.seed, moves, info, err)
	}
	for _, m := range moves {
		if m.op.kind == opRelease {
			m.Grant = 0 // an acquire in the same batch may have added it anew
		}
	}
	r.queue = left
	r.checkGrants(info.Holders)
}

// checkGrants wants each holder to keep its grant, or be told of a higher one.
func (r *batchRun) checkGrants(holders []core.EntryInfo) {
	for i, holder := range holders {
		m, grant := r.queue[i], holder.Token/core.TurnSize
		if m.Grant == grant {
			continue
		}
		if m.Grant != 0 || grant <= r.highest {
			r.t.Fatalf("seed %d: entry %d went from grant %d to %d, after %d", r.seed, m.ID, m.Grant, grant, r.highest)
		}
		m.Grant, r.highest = grant, grant
		rig.Await(r.t, "news of a grant", func() error {
			if told := m.told.Load(); told != grant {
				return fmt.Errorf("seed %d: entry %d was told %d, and has %d", r.seed, m.ID, told, grant)
			}
			return nil
		})
	}
}
