package sqlbackend

import (
	"context"
	"database/sql"
	"fmt"
	"math"
	"time"

	"github.com/lockkit/lockkit/backend"
	"github.com/lockkit/lockkit/internal/sqlpool"
	"github.com/lockkit/lockkit/keys"
)

// Held implements [backend.Backend].
func (b *Backend) Held(ctx context.Context, ks []keys.Key) (bool, error) {
	var rows int64
	err := b.borrow(ctx, func(pooled *sql.Conn) (err error) {
		rows, err = sqlpool.RowCount(pooled.ExecContext(ctx, fmt.Sprintf(heldFormat, onKeysSQL(ks))))
		return err
	})
	if err == nil && rows == rowsReplica {
		return false, errReplica
	}
	return rows == rowsHeld, err
}

// Inspect implements [backend.Backend].
func (b *Backend) Inspect(ctx context.Context, ks []keys.Key) ([]backend.Entry, error) {
	var (
		byDatabase map[int64][]backend.Entry
		here       int64
	)
	err := b.borrow(ctx, func(pooled *sql.Conn) error {
		var (
			row      lockRow
			database sql.NullInt64
			columns  = row.columns(&database)
		)
		byDatabase, here = make(map[int64][]backend.Entry), 0
		return read(ctx, pooled, fmt.Sprintf(inspectFormat, onKeysSQL(ks)), func(rows *sql.Rows) error {
			if err := rows.Scan(columns...); err != nil {
				return err
			}
			if row.high.Valid {
				byDatabase[database.Int64] = append(byDatabase[database.Int64], row.entry())
			} else {
				here = database.Int64
			}
			return nil
		})
	})
	switch {
	case err != nil:
		return nil, err
	case here == 0:
		return nil, errReplica
	}
	return byDatabase[here], nil
}

// borrow runs use on a pooled connection, and on another if that one was stale.
func (b *Backend) borrow(ctx context.Context, use func(*sql.Conn) error) error {
	return b.pool.Search(ctx, 0, func(pooled *sql.Conn) (sqlpool.Verdict, error) { return judge(ctx, pooled, use(pooled)) })
}

// Inspect implements [backend.Conn].
func (c *conn) Inspect(ks []keys.Key) ([]backend.Entry, error) {
	var (
		entries            []backend.Entry
		row                lockRow
		session, rollbacks sql.NullInt32
		columns            = row.columns(&session, &rollbacks)
	)
	err := c.attempt(func() error {
		entries = nil
		return readInTx(c.ctx, c.pooled, fmt.Sprintf(inspectMarkedFormat, onKeysSQL(ks)), func(rows *sql.Rows) error {
			if err := rows.Scan(columns...); err != nil {
				return err
			}
			entry := row.entry()
			entry.Mark = mark{session: session.Int32, rollbacks: rollbacks.Int32}.pack()
			entries = append(entries, entry)
			return nil
		})
	})
	return entries, err
}

// lockRow receives entryColumnsSQL.
type lockRow struct {
	high, low, form      sql.NullInt64 // the key
	mode                 string
	pid                  sql.NullInt64 // null for a prepared transaction
	application, address sql.NullString
	waitStart            sql.NullFloat64 // in seconds; null for a holder, and zero for a wait that has ended
	waitedMillis         sql.NullInt64
}

func (r *lockRow) columns(more ...any) []any {
	return append([]any{&r.high, &r.low, &r.form, &r.mode, &r.pid, &r.application, &r.address, &r.waitStart, &r.waitedMillis}, more...)
}

func (r *lockRow) entry() backend.Entry {
	e := backend.Entry{
		Key:     decodeKey(r.high.Int64<<32|r.low.Int64, r.form.Int64 == 2),
		Granted: !r.waitStart.Valid, PID: int(r.pid.Int64), Application: r.application.String, Address: r.address.String,
	}
	if r.mode == "ShareLock" {
		e.Mode = backend.Shared
	}
	if r.waitStart.Float64 != 0 {
		e.WaitingSince = time.UnixMicro(int64(math.Round(r.waitStart.Float64*1e6)) - r.waitedMillis.Int64*1000)
	}
	return e
}
