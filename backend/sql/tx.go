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
	switch outcome {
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

func lockTx(ctx context.Context, tx backend.Tx, locks []backend.Lock, opts backend.TxOptions) (txOutcome, error) {
	ask := func(sql string) (txOutcome, error) {
		rows, err := rowCount(tx.ExecContext(ctx, sql))
		return txOutcome(rows), err
	}
	if len(locks) > 1 {
		return ask(severalTxSQL(locks, opts))
	}
	statement := tryTxSQL
	if opts.Wait > 0 {
		statement = waitTxSQL
	}
	if opts.Wait == backend.Forever {
		if outcome, err := ask(blockTxSQL(locks[0], opts)); err != nil || outcome != txBusy {
			return outcome, err
		}
	}
	if outcome, err := ask(statement(locks[0], opts)); err != nil || outcome != txBusy || opts.Tentative {
		return outcome, err
	}
	return ask(rowsFor(refusalSQL(1, opts)))
}

func rowCount(result sql.Result, err error) (int64, error) {
	if err != nil {
		return 0, err
	}
	return result.RowsAffected()
}
