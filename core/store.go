package core

import (
	"context"
	"iter"
	"time"
)

// TurnSize is the most holds that share one grant. A hold's token is
// grant*TurnSize + place, where place counts from 0 within the turn.
const TurnSize = 1024

// A Store keeps a queue of entries for each key, and marks. Programs only hand
// one to [New]; these methods are for those who write a store, and package
// storetest defines them in full.
//
// The entry at position p of a queue holds when p is no greater than any limit
// at positions 1 to p. It then has a grant: a number from 1 to 2^53-1, greater
// than that of every earlier conflicting entry of the key. An entry that is not
// renewed may be removed once its lease has passed.
//
// Every method is safe for concurrent use and safe to repeat, and returns
// promptly when its context ends. After a store is closed, all but Release
// return [ErrClosed]. A Store must be comparable, as a pointer is.
type Store interface {
	// Acquire adds e at the back of its key's queue, or finds it there. Until
	// Release, the store sends news of e to notify. If e.Try is set and e
	// cannot hold at once, nothing is added and no Release follows.
	//
	// The store calls notify with none of its own locks held. It is quick, and
	// does not call the store.
	Acquire(ctx context.Context, e Entry, notify func(Notice)) (Status, error)

	// Renew restarts the lease of e, whether it holds or waits. It never adds
	// an entry: one that is gone gives [ErrLost]. A broken entry gives
	// [ErrBroken] and keeps its old lease. Calls for one entry may overlap
	// each other and its Release.
	Renew(ctx context.Context, e Entry) (Status, error)

	// Release removes e, and grants the entries that can then hold. It is
	// called once Acquire has returned, even with an error. Whatever Release
	// returns, e must go within a lease of the store being reachable, even if
	// an abandoned Acquire lands later. It returns [ErrLost] only when sure
	// that a granted entry had gone before this call; when unsure, nil.
	Release(ctx context.Context, e Entry) error

	// Raise sets the mark to m.Value if that is greater, and returns what it
	// was before: 0 if absent or expired. A repeat of the call that set the
	// current value returns what that call returned.
	Raise(ctx context.Context, m Mark) (previous int64, err error)

	// Inspect describes one key's queue, and changes nothing.
	Inspect(ctx context.Context, key string) (KeyInfo, error)

	// List describes the keys in use that start with prefix, in any order and
	// once each, without blocking the server. It ends at the first error.
	List(ctx context.Context, prefix string) iter.Seq2[KeyInfo, error]

	// Break marks as broken the holding entry whose grant is token/TurnSize,
	// unless its recorded Place is past token%TurnSize, and notifies it. The
	// entry stays until it is released or its lease ends. Break reports whether
	// there is such an entry.
	Break(ctx context.Context, key string, token int64) (bool, error)
}

// A Requeuer is a [Store] that can end one turn and queue for the next in one
// round trip. A Locker uses it when callers still wait at the end of a turn.
type Requeuer interface {
	// Requeue is a Release of old and an Acquire of next, which has the same key
	// and is not a Try. They may take effect in either order, and fail apart.
	Requeue(ctx context.Context, old, next Entry, notify func(Notice)) (status Status, acquireErr, releaseErr error)
}

// An Entry is a place in a key's queue.
type Entry struct {
	Key string
	// ID is never reused within this process. The store joins it to a random
	// identity of its own to tell processes apart.
	ID     uint64
	Limit  int           // 1, a semaphore's permits, or Unlimited
	TTL    time.Duration // the lease that is asked for
	Holder string        // the label for operators
	Try    bool          // hold at once or not at all
	Fair   bool          // needs strict order of arrival; a store with no queue refuses it

	// The rest changes from call to call. Renew records Place and Queued, for
	// Inspect and Break; a recorded Place never falls.
	Grant  int64 // the grant, once the Locker knows it
	Place  int   // the current hold's place in the turn
	Queued int   // how many more callers wait in memory behind this entry
}

// Status is what a store says of an entry.
type Status struct {
	// Grant is 0 while the entry waits, and never changes once it is set.
	Grant int64
	// Lease is how long the entry is sure to last, from the start of the call.
	Lease time.Duration
	// Retry, if positive, asks for a waiting entry to be renewed within that
	// time, because it may come to hold with no notice: at an expiry, say.
	Retry time.Duration
	// Paused says that the entry waits because the store is granting nothing.
	// A caller who gives up is then told ErrUnavailable rather than ErrBusy.
	Paused bool
}

// A Notice is news of an entry, pushed by its store. It never extends a lease.
// The zero Notice asks for a Renew, to learn what has changed.
type Notice struct {
	Grant int64 // the entry now holds
	Err   error // the entry is finished: ErrLost, ErrBroken or ErrClosed
}

// A Mark is a request to raise a named number.
type Mark struct {
	Name  string
	Value int64         // 0 only reads
	TTL   time.Duration // how long a raised value lasts; 0 for ever
	ID    uint64        // tells a repeat from a new call; unique like Entry.ID
}
