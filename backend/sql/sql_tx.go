package sqlbackend

import (
	"fmt"
	"time"

	"github.com/lockkit/lockkit/backend"
)

// The statements that run in the caller's transaction.

// txOutcome is their row count.
type txOutcome int64

const (
	txBusy txOutcome = iota
	txGranted
	txReplica
	txIsolation
	txLimit
)

// READ UNCOMMITTED is READ COMMITTED under another name.
const freshSnapshotsSQL = `starts_with(current_setting('transaction_isolation'), 'read')`

// tryTxSQL is the uncontended path: txGranted, or txBusy for any refusal.
func tryTxSQL(l backend.Lock, opts backend.TxOptions) string {
	if opts.AnyIsolation {
		return `SELECT WHERE CASE WHEN NOT pg_is_in_recovery() THEN ` + literalCall(fnTryTx, l) + ` END`
	}
	return `SELECT WHERE CASE WHEN ` + freshSnapshotsSQL + ` AND NOT pg_is_in_recovery() THEN ` + literalCall(fnTryTx, l) + ` END`
}

// refusalSQL is the outcome that forbids taking n locks here, or else txBusy.
func refusalSQL(n int, opts backend.TxOptions) string {
	sql := fmt.Sprintf(`CASE WHEN pg_is_in_recovery() THEN %d`, txReplica)
	if !opts.AnyIsolation {
		sql += fmt.Sprintf(` WHEN NOT %s THEN %d`, freshSnapshotsSQL, txIsolation)
	}
	if !opts.AnySize && n > 1 {
		sql += fmt.Sprintf(` WHEN %d > %s / 2 THEN %d`, n, lockTableSQL, txLimit)
	}
	return fmt.Sprintf(`%s ELSE %d END`, sql, txBusy)
}

var (
	tryTxDispatch  = dispatch(acquiringWith(fnTryTx))
	waitTxDispatch = dispatch(acquiringWith(fnWaitTx))
)

// lockTxSQL takes every lock inside a block with a handler. That is a
// subtransaction, so giving up undoes the part that was taken and leaves the
// caller's transaction as it was.
func lockTxSQL(locks []backend.Lock, opts backend.TxOptions) string {
	// The keys stay outside the block, because an error quotes the statement
	// inside it, and lib/pq hangs on an error of over 30,000 bytes.
	rows, before := rowsOf(`current_setting('lockkit.ops')`, `current_setting('lockkit.keys')`), ""
	if len(locks) > 1 {
		ops, keys := new(opList).add(opTry, locks...).arrays()
		before = `SELECT WHERE set_config('lockkit.ops', '` + ops + `', true) = set_config('lockkit.keys', '` + keys + `', true);`
	}
	take, after := `IF EXISTS (SELECT FROM (`+rows+`) AS wanted WHERE NOT `+tryTxDispatch+`) THEN
	RAISE lock_not_available; END IF;`, ""
	if opts.Wait > 0 {
		// A statement's timeout is fixed when it starts, so lifting it takes a statement of its own.
		before += `SELECT set_config('lockkit.saved', current_setting('statement_timeout'), true), set_config('statement_timeout', '0', true);`
		take = waitTxSQL(locks, rows, opts.Wait)
		after = `, set_config('statement_timeout', current_setting('lockkit.saved'), true)`
	}
	return fmt.Sprintf(`%s
DO $$DECLARE outcome int := %s; BEGIN
IF outcome = %d THEN BEGIN %s outcome := %d; EXCEPTION WHEN lock_not_available THEN END; END IF;
PERFORM set_config('lockkit.outcome', outcome::text, true)%s;
END$$;
%s`, before, refusalSQL(len(locks), opts), txBusy, take, txGranted, after, rowsFor(`current_setting('lockkit.outcome')::int`))
}

// waitTxSQL waits for each lock in turn, all within one deadline. It puts
// lock_timeout back, because a subtransaction that succeeds keeps its settings.
func waitTxSQL(locks []backend.Lock, rows string, wait time.Duration) string {
	timeout := `'0'`
	if ms := timeoutMillis(wait); ms > 0 {
		timeout = fmt.Sprintf(`greatest(1, %d - floor(extract(epoch FROM clock_timestamp() - started) * 1000))::text`, ms)
	}
	setTimeout := `ignored := set_config('lock_timeout', ` + timeout + `, true);`
	take := setTimeout + ` PERFORM ` + literalCall(fnWaitTx, locks[0]) + `;`
	if len(locks) > 1 {
		take = `FOR o, k IN ` + rows + ` LOOP CONTINUE WHEN ` + tryTxDispatch + `; ` + setTimeout + ` PERFORM ` + waitTxDispatch + `; END LOOP;`
	}
	return `DECLARE o int; k int8; ignored text; started timestamptz := clock_timestamp(); old text := current_setting('lock_timeout');
BEGIN ` + take + ` ignored := set_config('lock_timeout', old, true); END;`
}
