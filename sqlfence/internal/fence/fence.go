// Package fence is the logic that sqlfence and pgxfence share. They supply only
// the calls to their drivers.
package fence

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"regexp"
	"time"

	"github.com/pawl-go/pawl/core"
)

const (
	// minIdle is the grain of MySQL's timeouts. It also keeps a short lease from
	// ending healthy transactions.
	minIdle = time.Second
	maxIdle = 24 * time.Hour

	// graceTime bounds a call that is made although its context has ended.
	graceTime = 2 * time.Second
)

// A Querier runs statements, in a transaction or outside one.
type Querier interface {
	Exec(ctx context.Context, query string, args ...any) (affected int64, err error)
	// Query calls each for every row of the result.
	Query(ctx context.Context, each func(Row) error, query string, args ...any) error
}

// A Row is one row of a result.
type Row interface {
	Scan(dest ...any) error
}

// Rows is what the results of database/sql and pgx have in common.
type Rows interface {
	Row
	Next() bool
	Err() error
}

// Each calls each for every row of rows.
func Each(rows Rows, each func(Row) error) error {
	for rows.Next() {
		if err := each(rows); err != nil {
			return err
		}
	}
	return rows.Err()
}

// Config holds what options set.
type Config struct {
	Table     string
	Idle      *time.Duration // nil for the hold's lease
	Isolation sql.IsolationLevel
	Locker    *core.Locker // hears of refusals outside any hold; may be nil
}

// A Fence is one table of one database.
type Fence struct {
	Config
	db      Querier
	dialect *Dialect
	table   string // quoted
	err     error  // what is wrong with the set-up; every call returns it
}

// Only lower case, so that a name means one table whether it is quoted or not.
var tableName = regexp.MustCompile(`^([a-z_][a-z0-9_]{0,62}\.)?[a-z_][a-z0-9_]{0,62}$`)

// New returns the Fence that opts describe.
func New[Option ~func(*Config)](db Querier, d *Dialect, opts []Option) *Fence {
	f := &Fence{Config: Config{Table: "pawl_fence"}, db: db, dialect: d}
	for _, opt := range opts {
		opt(&f.Config)
	}
	switch {
	case d == nil:
		f.err = Invalid("the dialect must be Postgres, MySQL or SQLite")
	case !tableName.MatchString(f.Table):
		f.err = Invalid("table %.140q must be name or schema.name, each 1 to 63 of a-z, 0-9 and _, with no digit first", f.Table)
	case f.Idle != nil && *f.Idle != core.Forever && (*f.Idle < minIdle || *f.Idle > maxIdle):
		f.err = Invalid("IdleTimeout is %v, and must be from %v to %v, or core.Forever", *f.Idle, minIdle, maxIdle)
	default:
		f.table = d.quoteName(f.Table)
	}
	return f
}

// A request is a claim with the tokens that its context carries.
type request struct {
	claim  core.Claim
	keys   []string // sorted, so that transactions lock rows in one order
	tokens map[string]int64
	idle   time.Duration // 0 for no limit
}

func (f *Fence) request(ctx context.Context, c core.Claim) (request, error) {
	if f.err != nil {
		return request{}, f.err
	}
	if err := c.Err(); err != nil {
		return request{}, fmt.Errorf("sqlfence: %w", err)
	}
	r := request{claim: c, keys: c.Keys(), tokens: core.Tokens(ctx)}
	if !c.Exclusive() {
		return request{}, notExclusive(fmt.Sprintf("the claim of %q", r.keys[0]))
	}
	for _, key := range r.keys {
		if _, ok := r.tokens[key]; ok {
			continue
		}
		if _, held := core.Token(ctx, key); held {
			return request{}, notExclusive(fmt.Sprintf("the hold of %q", key))
		}
		return request{}, fmt.Errorf("%w: the context does not hold %q", ErrNoToken, key)
	}
	r.idle = f.idleLimit(ctx, r.keys)
	return r, nil
}

// idleLimit is how long a transaction may be silent. By default that is the
// shortest lease, after which a frozen holder can have a successor.
func (f *Fence) idleLimit(ctx context.Context, keys []string) time.Duration {
	switch {
	case len(keys) == 0, f.Idle != nil && *f.Idle == core.Forever:
		return 0
	case f.Idle != nil:
		return *f.Idle
	}
	shortest := maxIdle
	for _, key := range keys {
		lease, held := core.Lease(ctx, key)
		if !held {
			lease = core.DefaultTTL
		}
		shortest = min(shortest, lease)
	}
	return max(shortest, minIdle)
}

// Check raises the fence of each key of c in tx, or returns why it must not
// commit.
func (f *Fence) Check(ctx context.Context, tx Querier, c core.Claim) error {
	r, err := f.request(ctx, c)
	if err != nil {
		return err
	}
	if err := f.raise(ctx, tx, r); err != nil {
		return f.refuse(ctx, tx, r, err)
	}
	return nil
}

// raise locks the row of each key, and lifts it to the key's token. It reads
// the rows back because MySQL counts the same affected rows for an equal token
// as for a stale one.
func (f *Fence) raise(ctx context.Context, tx Querier, r request) error {
	if err := ctx.Err(); err != nil || len(r.keys) == 0 {
		return err
	}
	fences, err := f.dialect.raise(ctx, f, tx, r)
	if err != nil {
		return err
	}
	for _, key := range r.keys {
		if _, ok := fences[key]; !ok {
			return fmt.Errorf("no row came back for %q, so the table differs from sqlfence.Schema", key)
		}
	}
	return r.staleAgainst(fences)
}

func (r request) staleAgainst(fences map[string]int64) error {
	for _, key := range r.keys {
		if token := r.tokens[key]; token < fences[key] {
			return &StaleError{Key: key, Token: token, Fence: fences[key]}
		}
	}
	return nil
}

// refuse turns a failure to pass the fence into the caller's error.
//
// A holder that wakes from a pause may or may not have heard of its loss by the
// time it gets here. If it has, the fence is still read through q, so that a
// superseded token gives ErrStale either way.
func (f *Fence) refuse(ctx context.Context, q Querier, r request, err error) error {
	if !errors.Is(err, ErrStale) && ctx.Err() != nil && core.Lost(ctx) != nil && len(r.keys) > 0 {
		grace, cancel := Grace(ctx)
		defer cancel()
		// If this fails too, the loss is the answer.
		fences, _ := readFences(grace, q, f.dialect.selectRows(f.table, len(r.keys)), keyArgs(r.keys))
		if stale := r.staleAgainst(fences); stale != nil {
			err = stale
		}
	}
	if !errors.Is(err, ErrStale) {
		return withCause(ctx, fmt.Errorf("sqlfence: raising the fence of %s in %s: %w", r, f.Table, err))
	}
	if event := (core.Event{Kind: core.EventFenced, Claim: r.claim, Err: err}); ctx.Value(core.ContextKey) != nil {
		core.Report(ctx, event)
	} else if f.Locker != nil {
		f.Locker.Report(ctx, event)
	}
	return withCause(ctx, err)
}

func (r request) String() string {
	switch len(r.keys) {
	case 0:
		return "no key"
	case 1:
		return fmt.Sprintf("%q", r.keys[0])
	}
	return fmt.Sprintf("%q and %d more", r.keys[0], len(r.keys)-1)
}

// Grace returns a context for a short call that must be made even if ctx has
// ended.
func Grace(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), graceTime)
}
