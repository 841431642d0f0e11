package sqlbackend

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"

	"github.com/lockkit/lockkit/backend"
)

// LockTx implements [backend.Backend].
func (b *Backend) LockTx(ctx context.Context, tx backend.Tx, locks []backend.Lock, opts backend.TxOptions) (bool, error) {
	outcome, err := lockTx(ctx, tx, locks, opts)
	if err != nil {
		return false, cmp.Or(notPostgres(ctx, tx, err), explain(err))
	}
	switch txOutcome(outcome) {
	case txBusy:
		return false, nil
	case txGranted:
		return true, nil
	case txReplica:
		return false, errReplica
	case txIsolation:
		return false, backend.ErrIsolation
	case txLimit:
		return false, fmt.Errorf("%w: %d in one request is over half of the server's lock table", backend.ErrLimit, len(locks))
	}
	return false, fmt.Errorf("%w: the transaction reported a row count of %d", errNotPostgres, outcome)
}

func lockTx(ctx context.Context, tx backend.Tx, locks []backend.Lock, opts backend.TxOptions) (int64, error) {
	if len(locks) > 1 || opts.Wait > 0 {
		return rowCount(tx.ExecContext(ctx, lockTxSQL(locks, opts)))
	}
	outcome, err := rowCount(tx.ExecContext(ctx, tryTxSQL(locks[0], opts)))
	if err != nil || txOutcome(outcome) != txBusy {
		return outcome, err
	}
	return rowCount(tx.ExecContext(ctx, rowsFor(refusalSQL(1, opts))))
}

func rowCount(result sql.Result, err error) (int64, error) {
	if err != nil {
		return 0, err
	}
	return result.RowsAffected()
}
