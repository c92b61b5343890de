package fence

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"
)

// A Dialect is what differs between databases.
type Dialect struct {
	quote        string
	param        func(n int) string // the placeholder of argument n, from 1
	keyType      string             // compares bytes exactly, unlike text
	tableOptions string
	now          string // the database's clock, in Unix seconds
	byKey        string // makes a query look rows up, so that it locks no others
	deleteByKey  string // likewise, with a verb for the table

	// raise keeps the higher of each row's token and the request's, and returns
	// the result by key. It inserts before it reads: locking a missing row first
	// makes MySQL deadlock, even on different keys, and SQLite fail at once.
	raise func(ctx context.Context, f *Fence, tx Querier, r request) (map[string]int64, error)
	// conflict reports whether err came of meeting another transaction, so that
	// starting again can succeed. It cannot name a driver's types.
	conflict func(err error) bool

	// LimitSession returns statements that limit how long a session may be
	// silent, and that undo that. It is nil where a transaction can do so itself.
	LimitSession func(idle time.Duration) (set, restore string)
}

// Postgres is PostgreSQL 12 or later.
var Postgres = &Dialect{
	quote:       `"`,
	param:       func(n int) string { return "$" + strconv.Itoa(n) },
	keyType:     "BYTEA",
	now:         "extract(epoch FROM statement_timestamp())::bigint",
	deleteByKey: "DELETE FROM %s",
	raise:       raisePostgres,
	conflict: func(err error) bool {
		const serializationFailure, deadlock = "40001", "40P01"
		var coded interface{ SQLState() string }
		return errors.As(err, &coded) && (coded.SQLState() == serializationFailure || coded.SQLState() == deadlock)
	},
}

// raisePostgres sets its timeouts in the upsert itself, which saves a round
// trip. They are local to the transaction.
func raisePostgres(ctx context.Context, f *Fence, tx Querier, r request) (map[string]int64, error) {
	values, args := f.dialect.values(r)
	upsert := "INSERT INTO " + f.table + " AS fence " + values + ` ON CONFLICT (name) DO UPDATE
SET token = GREATEST(fence.token, excluded.token), used_at = excluded.used_at RETURNING ` + columns
	if r.idle == 0 {
		return readFences(ctx, tx, upsert, args)
	}
	// The first setting ends a client that is silent between statements, unless a
	// stricter limit is in force. The second ends one that has stopped reading.
	args = append(args, strconv.FormatInt(r.idle.Milliseconds(), 10))
	return readFences(ctx, tx, fmt.Sprintf(`WITH raised AS (%s) SELECT * FROM raised WHERE (
CASE WHEN current_setting('%[2]s')::interval BETWEEN '1ms' AND ($%[3]d::text || 'ms')::interval THEN ''
ELSE set_config('%[2]s', $%[3]d::text, true) END
|| set_config('tcp_user_timeout', $%[3]d::text, true)) IS NOT NULL`,
		upsert, "idle_in_transaction_session_timeout", len(args)), args)
}

// MySQL covers MariaDB too.
var MySQL = &Dialect{
	quote:        "`",
	param:        func(int) string { return "?" },
	keyType:      "VARBINARY(255)",
	tableOptions: " ENGINE=InnoDB",
	now:          "UNIX_TIMESTAMP()",
	byKey:        " FORCE INDEX (PRIMARY)",
	deleteByKey:  "DELETE %s FROM %[1]s FORCE INDEX (PRIMARY)",
	raise:        raiseMySQL,
	conflict: func(err error) bool {
		const deadlock, changedSinceRead = "Error 1213", "Error 1020"
		return strings.Contains(err.Error(), deadlock) || strings.Contains(err.Error(), changedSinceRead)
	},
	LimitSession: func(idle time.Duration) (set, restore string) {
		var sets, restores []string
		for _, name := range []string{"wait_timeout", "net_read_timeout", "net_write_timeout"} {
			// Without the cast MySQL, unlike MariaDB, refuses the type of the value.
			sets = append(sets, fmt.Sprintf("@pawl_%s = @@session.%[1]s, SESSION %[1]s = CAST(LEAST(@@session.%[1]s, %d) AS UNSIGNED)", name, ceilSeconds(idle)))
			restores = append(restores, fmt.Sprintf("SESSION %s = @pawl_%[1]s", name))
		}
		return "SET " + strings.Join(sets, ", "), "SET " + strings.Join(restores, ", ")
	},
}

func raiseMySQL(ctx context.Context, f *Fence, tx Querier, r request) (map[string]int64, error) {
	values, args := f.dialect.values(r)
	if _, err := tx.Exec(ctx, "INSERT INTO "+f.table+" "+values+` ON DUPLICATE KEY UPDATE
token = GREATEST(token, VALUES(token)), used_at = VALUES(used_at)`, args...); err != nil {
		return nil, err
	}
	// A plain read could show an earlier snapshot, and admit a stale token.
	return readFences(ctx, tx, f.dialect.selectRows(f.table, len(r.keys))+" FOR UPDATE", keyArgs(r.keys))
}

// SQLite has no server that could end a frozen transaction.
var SQLite = &Dialect{
	quote:        `"`,
	param:        func(int) string { return "?" },
	keyType:      "BLOB",
	tableOptions: " WITHOUT ROWID",
	now:          "CAST(strftime('%s', 'now') AS INTEGER)",
	deleteByKey:  "DELETE FROM %s",
	raise:        raiseSQLite,
	conflict:     func(err error) bool { return strings.Contains(err.Error(), "database is locked") },
}

func raiseSQLite(ctx context.Context, f *Fence, tx Querier, r request) (map[string]int64, error) {
	values, args := f.dialect.values(r)
	return readFences(ctx, tx, "INSERT INTO "+f.table+" "+values+` ON CONFLICT (name) DO UPDATE
SET token = MAX(token, excluded.token), used_at = excluded.used_at RETURNING `+columns, args)
}

// values returns the columns and rows of an INSERT for r, and their arguments.
func (d *Dialect) values(r request) (string, []any) {
	rows := make([]string, len(r.keys))
	args := make([]any, 0, 2*len(r.keys)+1)
	for i, key := range r.keys {
		args = append(args, []byte(key), r.tokens[key])
		rows[i] = "(" + d.param(len(args)-1) + ", " + d.param(len(args)) + ", " + d.now + ")"
	}
	return "(name, token, used_at) VALUES " + strings.Join(rows, ", "), args
}

func (d *Dialect) selectRows(table string, keys int) string {
	return "SELECT " + columns + " FROM " + table + d.byKey + " WHERE name IN (" + d.params(keys) + ")"
}

func (d *Dialect) params(n int) string {
	list := make([]string, n)
	for i := range list {
		list[i] = d.param(i + 1)
	}
	return strings.Join(list, ", ")
}

func (d *Dialect) quoteName(name string) string {
	return d.quote + strings.ReplaceAll(name, ".", d.quote+"."+d.quote) + d.quote
}

func keyArgs(keys []string) []any {
	args := make([]any, len(keys))
	for i, key := range keys {
		args[i] = []byte(key)
	}
	return args
}
