package advisory

import (
	"context"
	"database/sql"
	"database/sql/driver"
)

// commandTag is the part of pgconn.CommandTag that a lock needs.
type commandTag interface{ RowsAffected() int64 }

// NativeTx adapts a pgx.Tx, which is not a database/sql transaction, for
// [Locker.LockTx]. The Locker must be on the same database.
func NativeTx[Tag commandTag](tx interface {
	Exec(ctx context.Context, sql string, args ...any) (Tag, error)
	Commit(context.Context) error
	Rollback(context.Context) error
},
) Tx {
	if isNil(tx) {
		return nil
	}
	return nativeTx[Tag]{tx.Exec, tx.Commit, tx.Rollback}
}

type nativeTx[Tag commandTag] struct {
	exec             func(context.Context, string, ...any) (Tag, error)
	commit, rollback func(context.Context) error
}

func (t nativeTx[Tag]) ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error) {
	tag, err := t.exec(ctx, query, args...)
	if err != nil {
		return nil, err
	}
	return driver.RowsAffected(tag.RowsAffected()), nil
}

func (t nativeTx[Tag]) Commit() error   { return t.commit(context.Background()) }
func (t nativeTx[Tag]) Rollback() error { return t.rollback(context.Background()) }
