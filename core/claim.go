package core

import (
	"cmp"
	"math"
	"slices"
	"strings"
)

const (
	// MaxKeyLen is the most bytes in a key, a mark's name or a holder's label.
	MaxKeyLen = 255
	// MaxKeys is the most keys in one claim.
	MaxKeys = 1000
	// Unlimited is the limit of a reader's entry.
	Unlimited = math.MaxInt32
)

// A Claim says what to lock: one or more keys, each exclusive, shared or
// counted. It is an immutable value. A malformed Claim, the zero Claim
// included, gives [ErrInvalid] when it is used.
type Claim struct {
	// Sorted by key, without repeats. All callers take keys in this order,
	// which is why two claims cannot deadlock.
	parts []part
	none  bool
	err   error
}

type part struct {
	key   string
	limit int
}

// Key claims each named key exclusively. A name is any 1 to [MaxKeyLen] bytes.
// Order and repeats do not matter.
func Key(names ...string) Claim {
	if len(names) > MaxKeys {
		return tooManyKeys(len(names))
	}
	parts := make([]part, len(names))
	for i, name := range names {
		if err := checkKey(name); err != nil {
			return Claim{err: err}
		}
		parts[i] = part{key: name, limit: 1}
	}
	return claimOf(parts)
}

// None claims nothing, so that the work runs without a lock. It lets an
// adapter's claim function exempt a call.
func None() Claim { return Claim{none: true} }

// Shared makes every key of c a read lock: readers hold together, and none
// passes a writer in the store's queue, so writers do not starve.
func (c Claim) Shared() Claim { return c.withLimit(Unlimited) }

// Limit makes every key of c a semaphore with n permits, of which the hold
// takes one. Limit(1) is exclusive.
func (c Claim) Limit(n int) Claim {
	if n < 1 && c.err == nil {
		return Claim{err: &Error{Key: c.firstKey(), Err: invalid("limit is %d, and must be at least 1", n)}}
	}
	return c.withLimit(min(n, Unlimited-1))
}

// And claims the keys of both c and d. A key in both gets the stricter kind.
func (c Claim) And(d Claim) Claim {
	switch {
	case c.Err() != nil, d.none:
		return c
	case d.Err() != nil, c.none:
		return d
	}
	return claimOf(slices.Concat(c.parts, d.parts))
}

// Keys returns the claimed keys in sorted order. It is empty for [None] and
// for a malformed claim.
func (c Claim) Keys() []string {
	keys := make([]string, len(c.parts))
	for i, p := range c.parts {
		keys[i] = p.key
	}
	return keys
}

// Exclusive reports whether no key of c is shared or counted.
func (c Claim) Exclusive() bool {
	return !slices.ContainsFunc(c.parts, func(p part) bool { return p.limit > 1 })
}

// Err returns an error matching [ErrInvalid] if c is malformed, and else nil.
func (c Claim) Err() error {
	if c.err == nil && !c.none && len(c.parts) == 0 {
		return &Error{Err: invalid("the claim names no key, and needs at least 1")}
	}
	return c.err
}

func (c Claim) withLimit(limit int) Claim {
	c.parts = slices.Clone(c.parts)
	for i := range c.parts {
		c.parts[i].limit = limit
	}
	return c
}

func (c Claim) firstKey() string {
	if len(c.parts) == 0 {
		return ""
	}
	return c.parts[0].key
}

func claimOf(parts []part) Claim {
	if len(parts) == 1 {
		return Claim{parts: parts}
	}
	slices.SortFunc(parts, func(a, b part) int {
		return cmp.Or(strings.Compare(a.key, b.key), cmp.Compare(a.limit, b.limit))
	})
	parts = slices.CompactFunc(parts, func(a, b part) bool { return a.key == b.key })
	if len(parts) > MaxKeys {
		return tooManyKeys(len(parts))
	}
	return Claim{parts: parts}
}

func tooManyKeys(n int) Claim {
	return Claim{err: &Error{Err: invalid("the claim has %d keys, and the limit is %d", n, MaxKeys)}}
}

func checkKey(name string) error {
	if name == "" || len(name) > MaxKeyLen {
		return &Error{Key: name, Err: invalid("the name has %d bytes, and must have 1 to %d", len(name), MaxKeyLen)}
	}
	return nil
}
