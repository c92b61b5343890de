package core

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
)

// ContextKey is the key under which a held context keeps its holds, as an opaque
// value. It is a plain string so that an adapter can copy that value into a
// framework's own context, which may answer for no other type of key.
const ContextKey = "github.com/pawl-go/pawl/core.hold"

type receivedKey struct{}

// Token returns the fencing token under which ctx holds key, or else the one
// put there by [WithTokens]. It is positive, and greater than the token of
// every earlier conflicting hold of the key. It still answers after a loss, so
// that the resource can refuse the write; a hold that was unlocked intact no
// longer counts.
//
// Tokens pass 2^53, so send them as strings in JSON.
func Token(ctx context.Context, key string) (int64, bool) {
	if t := ticketIn(ctx, key); t != nil {
		return t.token, true
	}
	token, ok := received(ctx)[key]
	return token, ok
}

// Held returns the claim of the innermost hold in ctx, so that a handler can
// fence with just what its middleware took. With no hold it returns the zero
// Claim, which gives [ErrInvalid] when it is used.
func Held(ctx context.Context) Claim {
	for h := holdIn(ctx); h != nil; h = h.outer {
		if h.hasTokens() {
			return h.claim
		}
	}
	return Claim{}
}

// Lease returns the [TTL] of the hold that [Token] finds for key. A nested hold
// lives on the lease of the outermost. A received token has none.
func Lease(ctx context.Context, key string) (time.Duration, bool) {
	t := ticketIn(ctx, key)
	if t == nil {
		return 0, false
	}
	for t.outer != nil {
		t = t.outer
	}
	return t.hold.cfg.ttl, true
}

// Tokens returns, by key, every token in ctx that can fence a write: those of
// its exclusive holds, and those put there by [WithTokens]. Readers and permit
// holders run side by side, so their tokens are left out. The map is the
// caller's own.
func Tokens(ctx context.Context) map[string]int64 {
	tokens := make(map[string]int64)
	maps.Copy(tokens, received(ctx))
	holdIn(ctx).addTokens(tokens)
	return tokens
}

// WithTokens returns a context that carries tokens received from another
// service, beside any received before. They serve fencing only: they hold no
// lock, and give no reentrancy. Tokens below 1 are ignored.
//
// Accept tokens only from a trusted peer. A huge one would raise a fence past
// every real holder.
func WithTokens(ctx context.Context, tokens map[string]int64) context.Context {
	all := make(map[string]int64, len(tokens))
	maps.Copy(all, received(ctx))
	for key, token := range tokens {
		if token > 0 {
			all[key] = token
		}
	}
	return context.WithValue(ctx, receivedKey{}, all)
}

// Lost returns an error matching [ErrLost] if any hold in ctx has been lost, and
// else nil. Unlike [context.Cause], it answers after the parent's cancellation,
// and it reads the clock: a process that wakes from a pause may run its work
// before its timers. It does not ask the store, and another pause may follow it,
// so it is no substitute for a fence.
func Lost(ctx context.Context) error {
	for h := holdIn(ctx); h != nil; h = h.outer {
		h.locker.mu.Lock()
		h.checkLeases(time.Now())
		h.locker.mu.Unlock()
		if loss := h.lost(); loss != nil {
			return loss
		}
	}
	return nil
}

// Detach returns a context with the values and holds of held, but not its
// deadline or cancellation. It ends only when one of those holds is lost or
// unlocked. Use it for steps that must finish once begun, such as a commit.
func Detach(held context.Context) context.Context {
	values := context.WithoutCancel(held)
	h := holdIn(held)
	if h == nil {
		return values
	}
	return detachedContext{Context: h.lifetime(), values: values}
}

// A lifetime ends with a hold, or with any hold that was open around it.
type lifetime struct {
	context.Context
	end context.CancelCauseFunc
}

type detachedContext struct {
	context.Context
	values context.Context
}

func (d detachedContext) Value(key any) any {
	// A lifetime has one value: the one by which context.Cause finds it.
	if v := d.Context.Value(key); v != nil {
		return v
	}
	return d.values.Value(key)
}

func (h *hold) lifetime() context.Context {
	parent := context.Background()
	if outer := h.outer.innermostOpen(); outer != nil {
		parent = outer.lifetime()
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.detached == nil {
		ctx, end := context.WithCancelCause(parent)
		h.detached = &lifetime{Context: ctx, end: end}
		if h.released || h.loss != nil {
			end(h.loss)
		}
	}
	return h.detached.Context
}

func (h *hold) Value(key any) any {
	if key == ContextKey {
		return h
	}
	return h.Context.Value(key)
}

// String keeps fmt from reading the fields of a context that is being logged.
func (h *hold) String() string { return fmt.Sprintf("pawl.Hold(%q)", h.claim.Keys()) }

func holdIn(ctx context.Context) *hold {
	h, _ := ctx.Value(ContextKey).(*hold)
	return h
}

// ticketIn returns the innermost ticket for key whose token still counts.
func ticketIn(ctx context.Context, key string) *ticket {
	for h := holdIn(ctx); h != nil; h = h.outer {
		if t := h.ticketFor(key); t != nil && h.hasTokens() {
			return t
		}
	}
	return nil
}

func received(ctx context.Context) map[string]int64 {
	tokens, _ := ctx.Value(receivedKey{}).(map[string]int64)
	return tokens
}

// find returns the innermost ticket for key on store that is not yet unlocked.
func (h *hold) find(key string, store Store) *ticket {
	for ; h != nil; h = h.outer {
		if t := h.ticketFor(key); t != nil && h.locker.store == store && h.open() {
			return t
		}
	}
	return nil
}

func (h *hold) ticketFor(key string) *ticket {
	i, ok := slices.BinarySearchFunc(h.claim.parts, key, func(p part, key string) int {
		return strings.Compare(p.key, key)
	})
	if !ok {
		return nil
	}
	return &h.tickets[i]
}

// addTokens goes from the outermost hold inwards, so that the innermost decides.
func (h *hold) addTokens(tokens map[string]int64) {
	if h == nil {
		return
	}
	h.outer.addTokens(tokens)
	if !h.hasTokens() {
		return
	}
	for i := range h.tickets {
		if t := &h.tickets[i]; t.limit == 1 {
			tokens[t.key] = t.token
		} else {
			delete(tokens, t.key)
		}
	}
}

func (h *hold) innermostOpen() *hold {
	for h != nil && !h.open() {
		h = h.outer
	}
	return h
}

func (h *hold) open() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return !h.released
}

func (h *hold) hasTokens() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return !h.released || h.loss != nil
}
