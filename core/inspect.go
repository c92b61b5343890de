package core

import (
	"context"
	"iter"
	"time"
)

// MaxListed is the most holders, and the most waiters, that a [KeyInfo] lists.
const MaxListed = 100

// KeyInfo describes a key's queue at one moment. A free key has no entries.
type KeyInfo struct {
	Key string
	// Holders and Waiters are the first MaxListed entries of each sort, in the
	// queue's order.
	Holders, Waiters []EntryInfo
	// Holding and Waiting count all the entries of each sort. In a queue too
	// long to list, they may include some that have just expired.
	Holding, Waiting int
}

// EntryInfo describes one entry in a key's queue.
type EntryInfo struct {
	Holder string        // see the Holder option
	Limit  int           // 1, a semaphore's permits, or Unlimited
	Token  int64         // 0 for a waiter
	Age    time.Duration // how long it has held or, for a waiter, waited
	Lease  time.Duration // what is left, at most, unless it is renewed
	Queued int           // callers in memory behind it, as of its last renewal
	Broken bool          // it was broken, and has not yet let go
}

// Kind returns "exclusive", "shared" or "counted".
func (e EntryInfo) Kind() string {
	switch e.Limit {
	case 1:
		return "exclusive"
	case Unlimited:
		return "shared"
	}
	return "counted"
}

// Inspect says who holds key and who waits for it, in all processes. For up to
// 20 ms after a hand-over within a process, the token shown may be that of an
// earlier hold in the same turn.
func (l *Locker) Inspect(ctx context.Context, key string) (KeyInfo, error) {
	return askStore(ctx, key, func(ctx context.Context) (KeyInfo, error) { return l.store.Inspect(ctx, key) })
}

// List describes each key in use that starts with prefix, in no set order. It
// reads the store a little at a time, so it is not a snapshot: a key that is
// taken or freed meanwhile may or may not appear. It ends at the first error.
func (l *Locker) List(ctx context.Context, prefix string) iter.Seq2[KeyInfo, error] {
	return func(yield func(KeyInfo, error) bool) {
		for info, err := range l.store.List(ctx, prefix) {
			if !yield(info, storeError(ctx, prefix, err)) || err != nil {
				return
			}
		}
	}
}

// Break ends the hold of key that has the given token, and reports whether
// there was one. The holder's context ends with a cause matching [ErrLost] and
// [ErrBroken], and its renewal stops. The key passes on when it unlocks or its
// lease ends, so a break lets no one in beside it.
//
// For up to 20 ms after a hand-over within a process, the token of an earlier
// hold in the same turn still ends the current one.
func (l *Locker) Break(ctx context.Context, key string, token int64) (bool, error) {
	if token < 1 {
		return false, &Error{Key: key, Err: invalid("the token is %d, and must be at least 1", token)}
	}
	return askStore(ctx, key, func(ctx context.Context) (bool, error) { return l.store.Break(ctx, key, token) })
}
