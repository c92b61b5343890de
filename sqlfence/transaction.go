package sqlfence

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"time"

	"github.com/pawl-go/pawl/sqlfence/internal/fence"
)

// querier makes a fence.Querier of a database/sql handle.
type querier struct{ handle Querier }

func (q querier) Exec(ctx context.Context, query string, args ...any) (int64, error) {
	result, err := q.handle.ExecContext(ctx, query, args...)
	if err != nil {
		return 0, err
	}
	return result.RowsAffected()
}

func (q querier) Query(ctx context.Context, each func(fence.Row) error, query string, args ...any) error {
	rows, err := q.handle.QueryContext(ctx, query, args...) //nolint:rowserrcheck // Each checks it.
	if err != nil {
		return err
	}
	defer rows.Close()
	return fence.Each(rows, each)
}

// transaction is a fence.Tx on a pinned connection, so that whatever was set on
// the session is undone before anyone else gets it.
type transaction struct {
	querier
	conn    *sql.Conn
	tx      *sql.Tx // nil if it failed to begin
	restore string  // empty if the session was not changed
}

func (g *Guard) begin(ctx context.Context, idle time.Duration) (*transaction, error) {
	conn, err := g.db.Conn(ctx)
	if err != nil {
		return nil, err
	}
	t := &transaction{conn: conn}
	if limit := g.dialect.LimitSession; limit != nil && idle > 0 {
		var set string
		set, t.restore = limit(idle)
		if _, err := conn.ExecContext(ctx, set); err != nil {
			t.discard()
			return nil, err
		}
	}
	if t.tx, err = conn.BeginTx(ctx, &sql.TxOptions{Isolation: g.fence.Isolation}); err != nil {
		t.End(ctx)
		return nil, err
	}
	t.handle = t.tx
	return t, nil
}

func (t *transaction) Commit(context.Context) error { return t.tx.Commit() }

func (t *transaction) End(ctx context.Context) {
	if t.tx != nil {
		_ = t.tx.Rollback()
	}
	if t.restore != "" {
		grace, cancel := fence.Grace(ctx)
		defer cancel()
		if _, err := t.conn.ExecContext(grace, t.restore); err != nil {
			t.discard()
		}
	}
	_ = t.conn.Close()
}

// discard closes the connection, in place of returning it to the pool.
func (t *transaction) discard() {
	_ = t.conn.Raw(func(any) error { return driver.ErrBadConn })
}
