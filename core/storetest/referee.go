package storetest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/pawl-go/pawl/core"
)

var errUnsafe = errors.New("unsafe")

// A referee watches the holds of many goroutines, for overlaps and for tokens
// that fail to rise. It is safe for concurrent use.
type referee struct {
	mu   sync.Mutex
	keys map[string]*record
}

type record struct {
	inside             []*visit
	highest, exclusive int64 // tokens so far
}

type visit struct {
	ctx   context.Context
	limit int
}

// do holds keys, each with the given limit, for long enough to be overlapped.
func (r *referee) do(p process, keys []string, limit int) error {
	claim := core.Key(keys...).Limit(limit)
	if limit == core.Unlimited {
		claim = claim.Shared()
	}
	return p.Do(p.s.ctx, claim, func(ctx context.Context) error {
		v := &visit{ctx: ctx, limit: limit}
		for _, key := range keys {
			if err := r.enter(key, v); err != nil {
				return err
			}
		}
		time.Sleep(200 * time.Microsecond)
		return nil
	})
}

// enter needs no counterpart, since a hold's context ends before it is released.
func (r *referee) enter(key string, v *visit) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !isLive(v.ctx) {
		return nil // lost already, as Do will report
	}
	if r.keys == nil {
		r.keys = make(map[string]*record)
	}
	if r.keys[key] == nil {
		r.keys[key] = &record{}
	}
	rec := r.keys[key]
	rec.inside = append(slices.DeleteFunc(rec.inside, func(v *visit) bool { return !isLive(v.ctx) }), v)
	for _, other := range rec.inside {
		if len(rec.inside) > other.limit {
			return fmt.Errorf("%w: %d hold %q, one of them with a limit of %d", errUnsafe, len(rec.inside), key, other.limit)
		}
	}

	token, _ := core.Token(v.ctx, key)
	floor := rec.exclusive
	if v.limit == 1 {
		floor, rec.exclusive = rec.highest, token
	}
	rec.highest = max(rec.highest, token)
	if token <= floor {
		return fmt.Errorf("%w: token %d of %q follows %d", errUnsafe, token, key, floor)
	}
	return nil
}
