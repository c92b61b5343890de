// Package core provides distributed locks with fencing tokens.
//
// A lock is held on a lease, and a process that is paused past its lease
// cannot learn of the loss in time, on any store. Where a late write must
// never land, have the resource check the hold's [Token]; package sqlfence does
// that for SQL databases. Leases assume that clocks run at the same rate, to
// within a tenth.
//
// A [Claim] says what to lock. A [Locker] takes it from a [Store], and gives
// the work a context that stands for the hold:
//
//	locks := core.New(store)
//	err := locks.Do(ctx, core.Key("sku/42"), func(ctx context.Context) error {
//		return sell(ctx)
//	})
//
// That context carries the token, ends with a cause matching [ErrLost] before
// the lock can pass to another, and lets the work lock the same key again.
//
// Every kind of lock is one queue per key. Each entry has a lease and a limit:
// 1 for a mutex, n for a semaphore, none for a reader. The entry at position p
// holds when p is no greater than any limit at positions 1 to p.
package core
