package redisx

import (
	"strconv"
	"sync"
	"sync/atomic"
	"time"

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
	kind      opKind
	zone      *zone
	key, arg  string
	ttl       time.Duration
	entry     uint64 // the id, if it is about one
	node      *node
	doneAlone bool // its caller sent it, and needs no lane
	sends     int  // how often it has been written to a connection

	// Either the caller sets over on giving up, or the lane does on delivering.
	over   atomic.Bool
	done   chan struct{}
	result result
	err    error

	call *Call // set for a voter's op, which no goroutine waits for
}

// spareOps has ops that were delivered without error, which no lane can still have.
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

// undoOp returns a release of the entry that the acquire o is for.
func undoOp(o *op) *op {
	return &op{kind: opRelease, zone: o.zone, key: o.key, arg: o.arg, ttl: o.ttl, entry: o.entry, done: make(chan struct{}, 1)}
}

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
