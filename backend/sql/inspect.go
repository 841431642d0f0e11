package sqlbackend

import (
	"context"
	"database/sql"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/lockkit/lockkit/backend"
	"github.com/lockkit/lockkit/keys"
)

// Held implements [backend.Backend].
func (b *Backend) Held(ctx context.Context, ks []keys.Key) (bool, error) {
	var rows int64
	err := b.borrow(ctx, func(pooled *sql.Conn) (err error) {
		rows, err = rowCount(pooled.ExecContext(ctx, heldSQL(ks)))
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
		entries []backend.Entry
		primary int64
	)
	err := b.borrow(ctx, func(pooled *sql.Conn) (err error) {
		if primary, err = rowCount(pooled.ExecContext(ctx, beginInspectSQL)); err != nil {
			return err
		}
		if entries, err = inspect(ctx, pooled, ks); err != nil {
			return err
		}
		_, err = pooled.ExecContext(ctx, commitSQL)
		return err
	})
	if err == nil && primary == 0 {
		return nil, errReplica
	}
	return entries, err
}

func inspect(ctx context.Context, pooled *sql.Conn, ks []keys.Key) ([]backend.Entry, error) {
	stmt, err := pooled.PrepareContext(ctx, inspectSQL(ks))
	if err != nil {
		return nil, err
	}
	entries, err := scanEntries(stmt.QueryContext(ctx))
	if err != nil {
		return nil, err
	}
	return entries, stmt.Close()
}

// borrow runs read on a pooled connection, and on another if that one was
// stale. After a failure the connection may be inside a transaction, so it is destroyed.
func (b *Backend) borrow(ctx context.Context, read func(*sql.Conn) error) error {
	for attempts := b.db.Stats().Idle + 1; ; attempts-- {
		pooled, err := b.db.Conn(ctx)
		if err != nil {
			return explainConnect(err)
		}
		if err = read(pooled); err == nil {
			return pooled.Close()
		}
		if err := notPostgres(ctx, pooled, err); err != nil {
			_ = pooled.Close()
			return err
		}
		destroy(pooled)
		if attempts == 1 || ctx.Err() != nil || !anotherConnMayWork(err) {
			return explain(err)
		}
	}
}

// Inspect implements [backend.Conn].
func (c *conn) Inspect(ks []keys.Key) (entries []backend.Entry, err error) {
	ops, bits := keyList(ks...).arrays()
	err = c.attempt(func() error {
		stmt, err := c.prepared(&c.stmts.queue, queueSQL)
		if err != nil {
			return err
		}
		entries, err = scanEntries(stmt.QueryContext(c.ctx, ops, bits))
		return err
	})
	return entries, err
}

type lockRow struct {
	Bits        int64  `db:"bits"`
	Pair        bool   `db:"pair"`
	Shared      bool   `db:"shared"`
	Granted     bool   `db:"granted"`
	PID         int    `db:"pid"`
	Application string `db:"application"`
	SinceMicros int64  `db:"since_micros"`
}

func scanEntries(rows *sql.Rows, err error) ([]backend.Entry, error) {
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	var scanned []lockRow
	if err := sqlx.StructScan(rows, &scanned); err != nil {
		return nil, err
	}
	entries := make([]backend.Entry, len(scanned))
	for i, row := range scanned {
		e := &entries[i]
		*e = backend.Entry{Key: decodeKey(row.Bits, row.Pair), Granted: row.Granted, PID: row.PID, Application: row.Application}
		if row.Shared {
			e.Mode = backend.Shared
		}
		if row.SinceMicros != 0 {
			e.WaitingSince = time.UnixMicro(row.SinceMicros)
		}
	}
	return entries, nil
}
