package redisx

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/pawl-go/pawl/core"
)

// An opKind is the letter by which the script knows an operation.
type opKind byte

const (
	opAcquire opKind = 'a'
	opTry     opKind = 't'
	opRenew   opKind = 'r'
	opRelease opKind = 'd'
	opBreak   opKind = 'b'
	opInspect opKind = 'i'
	opRaise   opKind = 'm'
	opProbe   opKind = 'p'
	opPing    opKind = 0 // only compares the zone's state; the script is not told of it
)

func (k opKind) acquires() bool { return k == opAcquire || k == opTry }

// needsAck reports whether a caller would be harmed if a failover undid the op.
func (k opKind) needsAck() bool { return k.acquires() || k == opRenew || k == opRaise }

// The script's words for how an operation ended.
const (
	wordGranted = "granted"
	wordWaiting = "waiting"
	wordPaused  = "paused"
	wordGone    = "gone"
	wordBroken  = "broken"
	wordDone    = "done"
	wordAgain   = "again" // it ran out of time, and must be repeated
	wordFailed  = "failed"
)

// An op is one operation on its way to the script and back.
type op struct {
	kind     opKind
	zone     *zone
	key, arg string
	ttl      time.Duration
	entry    uint64 // the id, if it is about one
	node     *node
	sends    int

	// Either the caller sets over on giving up, or the lane does on delivering.
	over   atomic.Bool
	done   chan struct{}
	result result
	err    error

	call *Call // set for a voter's op, which no goroutine waits for
}

var spareOps = sync.Pool{New: func() any { return &op{done: make(chan struct{}, 1)} }}

type result struct {
	word     string // empty if the op took the fast path and granted nothing
	number   int64
	text     string
	fields   []any
	repeated bool // the op may have run more than once
	paused   bool // its zone was granting nothing
}

func (s *Store) newOp(kind opKind, keyKind, name string) *op {
	shard := shardOf(name)
	o, _ := spareOps.Get().(*op)
	o.kind, o.zone, o.key = kind, s.zones[shard%len(s.zones)], s.keys.key(shard, keyKind, name)
	return o
}

func pingOp(z *zone) *op { return &op{kind: opPing, zone: z, done: make(chan struct{}, 1)} }

func (s *Store) entryOp(kind opKind, e core.Entry) *op {
	o := s.newOp(kind, kindLock, e.Key)
	o.arg, o.ttl, o.entry = entryText(s.process, e), e.TTL, e.ID
	return o
}

// entryText describes e as "grant id limit place queued label". The id is the
// process, e.ID and any more numbers, joined by dots.
func entryText(process string, e core.Entry, more ...int64) string {
	b := make([]byte, 0, 128)
	if e.Grant != 0 {
		b = strconv.AppendInt(b, e.Grant, 10)
	}
	b = append(append(b, ' '), process...)
	b = strconv.AppendUint(append(b, '.'), e.ID, 10)
	for _, n := range more {
		b = strconv.AppendInt(append(b, '.'), n, 10)
	}
	for _, n := range [...]int{e.Limit, e.Place, e.Queued} {
		b = strconv.AppendInt(append(b, ' '), int64(n), 10)
	}
	return string(append(append(b, ' '), e.Holder...))
}

// do runs o, which must not be used again, and returns its result.
func (s *Store) do(ctx context.Context, o *op) (result, error) {
	if err := s.route(ctx, o); err != nil {
		return result{}, err
	}
	if !o.node.sendAlone(o) || o.result.word == wordAgain {
		o.node.submit(o)
		if err := s.finish(ctx, o); err != nil {
			return result{}, err // a lane may still have o
		}
	}
	r := o.result
	*o = op{done: o.done}
	spareOps.Put(o)
	return r, nil
}

// doAll runs ops side by side, and leaves their results in them.
func (s *Store) doAll(ctx context.Context, ops []*op) error {
	for _, o := range ops {
		if err := s.route(ctx, o); err != nil {
			return err
		}
		o.node.submit(o)
	}
	for _, o := range ops {
		if err := s.finish(ctx, o); err != nil {
			return err
		}
	}
	return nil
}

// route readies o for the node that now has its zone.
func (s *Store) route(ctx context.Context, o *op) (err error) {
	if o.kind != opRelease && s.life.Err() != nil {
		return core.ErrClosed
	}
	o.over.Store(false)
	o.node, err = s.nodeFor(ctx, o.zone)
	return err
}

// finish waits for a submitted op, and repeats it for as long as that can help.
func (s *Store) finish(ctx context.Context, o *op) error {
	var failure error
	for pause := 5 * time.Millisecond; o.node.await(ctx, o); o.node.submit(o) {
		switch failure = o.err; {
		case failure == nil && o.result.word != wordAgain:
			return nil
		case failure == nil:
		case s.cluster == nil || !passesInCluster(failure):
			return failure
		default:
			s.cluster.ReloadState(ctx)
			select {
			case <-time.After(pause):
				pause = min(2*pause, 100*time.Millisecond)
			case <-ctx.Done():
				return failure
			}
		}
		if err := s.route(ctx, o); err != nil {
			return err
		}
	}
	// A timeout says less than the failure that caused it, if one is known.
	if failure = cmp.Or(failure, o.node.lastFailure()); failure != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return fmt.Errorf("timed out after: %w", failure)
	}
	return ctx.Err()
}

// passesInCluster reports whether err may go once the slot has settled on a
// primary. Batches go to a node directly, for WAIT's sake, so the cluster client
// does not follow redirections for them.
func passesInCluster(err error) bool {
	_, moved := redis.IsMovedError(err)
	_, ask := redis.IsAskError(err)
	_, answered := errors.AsType[redis.Error](err)
	_, refused := errors.AsType[refusal](err)
	return moved || ask || redis.IsTryAgainError(err) || redis.IsClusterDownError(err) ||
		redis.IsReadOnlyError(err) || redis.IsLoadingError(err) || !answered && !refused
}

// A refusal is a failure that the server explained, and a repeat would not mend.
type refusal struct{ error }

func (r refusal) Unwrap() error { return r.error }

// deliver hands o back to its caller. If the caller has gone, its release may
// have overtaken this acquire, so the entry is released again. An entry that is
// still watched has its release to come, and a repeat may have been granted.
func (n *node) deliver(o *op) {
	if o.call != nil {
		o.call.answer()
	} else if o.over.CompareAndSwap(false, true) {
		o.done <- struct{}{}
	} else if o.kind.acquires() && !n.store.watches(o.entry) {
		n.submit(&op{kind: opRelease, zone: o.zone, key: o.key, arg: o.arg, ttl: o.ttl, done: make(chan struct{}, 1)})
	}
}
