package fence

import (
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"time"

	"github.com/pawl-go/pawl/core"
)

// A Tx is a transaction that Run began.
type Tx interface {
	Querier
	Commit(ctx context.Context) error
	// End rolls back, unless the transaction has committed, and gives up its
	// connection. It works although ctx has ended.
	End(ctx context.Context)
}

// Begin starts a transaction. Idle is how long it may be silent, or 0, for a
// dialect that must set that on the session.
type Begin[T Tx] func(ctx context.Context, idle time.Duration) (T, error)

// Run calls fn in a transaction that has passed the fence, and commits it.
func Run[T Tx](ctx context.Context, f *Fence, c core.Claim, begin Begin[T], fn func(context.Context, T) error) error {
	r, err := f.request(ctx, c)
	if err != nil {
		return err
	}
	outer, _ := ctx.Value(scopeKey{f}).(*scope)
	if key, ok := outer.overlap(r.keys); ok {
		return Invalid("Tx for %q is inside another Tx for it, and would wait for itself; pass on the transaction", key)
	}

	var tx T
	err = f.retry(ctx, func() (err error) {
		if tx, err = begin(ctx, r.idle); err != nil {
			return err
		}
		if err = f.raise(ctx, tx, r); err != nil {
			tx.End(ctx)
		}
		return err
	})
	if err != nil {
		return f.refuse(ctx, f.db, r, err)
	}
	defer tx.End(ctx)

	inner := &scope{outer: outer, keys: r.keys}
	defer inner.ended.Store(true)
	if err := fn(context.WithValue(ctx, scopeKey{f}, inner), tx); err != nil {
		return withCause(ctx, err)
	}
	if err := ctx.Err(); err != nil {
		return withCause(ctx, fmt.Errorf("sqlfence: rolled back the transaction of %s: %w", r, err))
	}
	if err := tx.Commit(ctx); err != nil {
		return withCause(ctx, fmt.Errorf("sqlfence: committing the transaction of %s: %w", r, err))
	}
	return nil
}

// retry repeats attempt while it fails for a reason that passes, for up to five
// seconds after its first failure.
func (f *Fence) retry(ctx context.Context, attempt func() error) error {
	var giveUp time.Time
	for pause := time.Millisecond; ctx.Err() == nil; pause = min(2*pause, 50*time.Millisecond) {
		err := attempt()
		if err == nil || errors.Is(err, ErrStale) || !errors.Is(err, driver.ErrBadConn) && !f.dialect.conflict(err) {
			return err
		}
		if giveUp.IsZero() {
			giveUp = time.Now().Add(5 * time.Second)
		} else if time.Now().After(giveUp) {
			return err
		}
		select {
		case <-time.After(rand.N(pause)):
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}

// A scope records, in the context that Run passes on, the rows that its
// transaction has locked.
type scope struct {
	outer *scope
	keys  []string
	ended atomic.Bool
}

type scopeKey struct{ fence *Fence }

// overlap returns one of keys that s or a scope around it still has locked.
func (s *scope) overlap(keys []string) (string, bool) {
	for ; s != nil; s = s.outer {
		for _, key := range keys {
			if _, found := slices.BinarySearch(s.keys, key); found && !s.ended.Load() {
				return key, true
			}
		}
	}
	return "", false
}
