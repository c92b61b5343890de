package fence

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// format is the version of the table. It is the default of a column that no
// statement sets, so each raise reads it for free, and a migration to another
// format stops this code at once.
const format = 1

// pruneBatch is the most rows that one statement of Prune locks.
const pruneBatch = 500

// Schema returns the statement that creates the table.
func (f *Fence) Schema() (string, error) {
	if f.err != nil {
		return "", f.err
	}
	return fmt.Sprintf(`CREATE TABLE IF NOT EXISTS %s (
    name    %s NOT NULL PRIMARY KEY,
    token   BIGINT NOT NULL,
    used_at BIGINT NOT NULL,
    format  SMALLINT NOT NULL DEFAULT %d
)%s;
`, f.table, f.dialect.keyType, format, f.dialect.tableOptions), nil
}

// Migrate creates the table unless it exists.
func (f *Fence) Migrate(ctx context.Context) error {
	schema, err := f.Schema()
	if err != nil {
		return err
	}
	err = f.retry(ctx, func() error {
		// Creating fails for a replica that races another, and for a user who may
		// not create tables. What counts is whether the table is then there.
		_, createErr := f.db.Exec(ctx, schema)
		if _, err := readFences(ctx, f.db, "SELECT "+columns+" FROM "+f.table+" LIMIT 1", nil); err != nil {
			return errors.Join(createErr, err)
		}
		return nil
	})
	return f.failure("migrating", err)
}

// Prune deletes the rows that have not been raised for age, and counts them.
func (f *Fence) Prune(ctx context.Context, age time.Duration) (int64, error) {
	if f.err != nil {
		return 0, f.err
	}
	if age < time.Minute {
		return 0, Invalid("Prune's age is %v, and must be at least 1m", age)
	}
	d := f.dialect
	old := fmt.Sprintf("used_at < %s - %d", d.now, ceilSeconds(age))
	// One DELETE would lock every row that MySQL scans, the live ones included.
	find := fmt.Sprintf("SELECT %s FROM %s WHERE %s", columns, f.table, old)
	page := fmt.Sprintf(" ORDER BY name LIMIT %d", pruneBatch)

	var pruned int64
	var after []any
	for query := find + page; ; query = find + " AND name > " + d.param(1) + page {
		var names []any
		err := f.retry(ctx, func() error {
			names = nil
			err := f.db.Query(ctx, func(row Row) error {
				name, _, err := scanFence(row)
				names = append(names, name)
				return err
			}, query, after...)
			if err != nil || len(names) == 0 {
				return err
			}
			// The age is tested again, since a row may have been raised meanwhile.
			n, err := f.db.Exec(ctx, fmt.Sprintf("%s WHERE name IN (%s) AND %s",
				fmt.Sprintf(d.deleteByKey, f.table), d.params(len(names)), old), names...)
			pruned += n
			return err
		})
		if err != nil || len(names) < pruneBatch {
			return pruned, f.failure("pruning", err)
		}
		after = names[len(names)-1:]
	}
}

// Reset deletes every row.
func (f *Fence) Reset(ctx context.Context) error {
	if f.err != nil {
		return f.err
	}
	return f.failure("resetting", f.retry(ctx, func() error {
		_, err := f.db.Exec(ctx, "DELETE FROM "+f.table)
		return err
	}))
}

func (f *Fence) failure(doing string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("sqlfence: %s %s: %w", doing, f.Table, err)
}

const columns = "name, token, format"

// readFences runs a query for columns, and returns the tokens by key.
func readFences(ctx context.Context, q Querier, query string, args []any) (map[string]int64, error) {
	fences := map[string]int64{}
	err := q.Query(ctx, func(row Row) error {
		name, token, err := scanFence(row)
		if err == nil {
			fences[string(name)] = token
		}
		return err
	}, query, args...)
	return fences, err
}

func scanFence(row Row) (name []byte, token int64, err error) {
	var rowFormat int64
	if err = row.Scan(&name, &token, &rowFormat); err == nil && rowFormat != format {
		err = fmt.Errorf("the table has format %d, and this version of Pawl knows only format %d", rowFormat, format)
	}
	return name, token, err
}

func ceilSeconds(d time.Duration) int64 { return int64((d-1)/time.Second) + 1 }
