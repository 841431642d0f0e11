package sqlbackend

import (
	"fmt"

	"github.com/lockkit/lockkit/backend"
)

// The statements that run in the caller's transaction.

// txOutcome is their row count. Those for one key say txBusy for any refusal.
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

// ifAllowedSQL evaluates then, only where nothing forbids a lock and also holds.
func ifAllowedSQL(opts backend.TxOptions, also, then string) string {
	allowed := `NOT pg_is_in_recovery()`
	if !opts.AnyIsolation {
		allowed += ` AND ` + freshSnapshotsSQL
	}
	return `CASE WHEN ` + allowed + also + ` THEN ` + then + ` END`
}

// refusalSQL is the outcome that forbids taking n locks here, or else txBusy.
func refusalSQL(n int, opts backend.TxOptions) string {
	sql := fmt.Sprintf(`CASE WHEN pg_is_in_recovery() THEN %d`, txReplica)
	if !opts.AnyIsolation {
		sql += fmt.Sprintf(` WHEN NOT %s THEN %d`, freshSnapshotsSQL, txIsolation)
	}
	if opts.MaxLocks == 0 && n > 1 {
		sql += fmt.Sprintf(` WHEN %d > %s / 2 THEN %d`, n, lockTableSQL, txLimit)
	}
	return fmt.Sprintf(`%s ELSE %d END`, sql, txBusy)
}

// tryTxSQL is the uncontended path.
func tryTxSQL(l backend.Lock, opts backend.TxOptions) string {
	return `SELECT WHERE ` + ifAllowedSQL(opts, "", literalCall(fnTryTx, l))
}

// blockTxSQL waits without a bound, at no more cost than a hand-written lock.
// It declines if the transaction has a timeout that would end the wait.
func blockTxSQL(l backend.Lock, opts backend.TxOptions) string {
	const noTimeouts = ` AND starts_with(current_setting('lock_timeout'), '0') AND starts_with(current_setting('statement_timeout'), '0')`
	return `SELECT WHERE ` + ifAllowedSQL(opts, noTimeouts, literalCall(fnWaitTx, l)+` IS NOT NULL`)
}

// liftTimeoutsSQL is a statement of its own, because a statement's timeout is
// fixed when it starts. restoreTimeoutsSQL, which is always true, undoes it.
func liftTimeoutsSQL(lockTimeoutMillis int64) string {
	return fmt.Sprintf(`SELECT set_config('lockkit.statement', current_setting('statement_timeout'), true),
	set_config('lockkit.lock', current_setting('lock_timeout'), true);
SET LOCAL statement_timeout = 0; SET LOCAL lock_timeout = %d;
`, lockTimeoutMillis)
}

const restoreTimeoutsSQL = `textcat(set_config('statement_timeout', current_setting('lockkit.statement'), true),
	set_config('lock_timeout', current_setting('lockkit.lock'), true)) IS NOT NULL`

// waitTxSQL waits inside a block with a handler. That is a subtransaction, so
// a timeout leaves the caller's transaction as it was.
func waitTxSQL(l backend.Lock, opts backend.TxOptions) string {
	return liftTimeoutsSQL(timeoutMillis(opts.Wait)) +
		`DO $$BEGIN PERFORM ` + ifAllowedSQL(opts, "", literalCall(fnWaitTx, l)) + `; EXCEPTION WHEN lock_not_available THEN END$$;
SELECT WHERE CASE WHEN ` + restoreTimeoutsSQL + ` THEN ` + ifAllowedSQL(opts, "", literalCall(fnTryTx, l)) + ` END`
}

// severalTxSQL takes all of locks in a subtransaction, so that giving up undoes
// the part that was taken.
//
// The keys stay outside the block, because an error quotes the statement
// inside it, and lib/pq hangs on an error of over 30,000 bytes.
func severalTxSQL(locks []backend.Lock, opts backend.TxOptions) string {
	list := new(opList).add(opTry, locks...)
	ops, keys := list.arrays()
	rows := rowsOf(`current_setting('lockkit.ops')`, `current_setting('lockkit.keys')`)
	try := dispatch(list.calling(fnTryTx))

	before, outcome := "", `current_setting('lockkit.outcome')::int`
	take := `PERFORM FROM (` + rows + `) AS wanted WHERE NOT ` + try + ` LIMIT 1; IF FOUND THEN RAISE lock_not_available; END IF;`
	if opts.Wait > 0 {
		before, outcome = liftTimeoutsSQL(0), `CASE WHEN `+restoreTimeoutsSQL+` THEN `+outcome+` END`
		bound := "" // one deadline for all the locks
		if ms := timeoutMillis(opts.Wait); ms > 0 {
			bound = fmt.Sprintf(`PERFORM set_config('lock_timeout',
	greatest(1, %d - floor(extract(epoch FROM clock_timestamp() - statement_timestamp()) * 1000))::text, true);`, ms)
		}
		take = `DECLARE o int; k int8; BEGIN FOR o, k IN ` + rows + ` LOOP
	CONTINUE WHEN ` + try + `; ` + bound + ` PERFORM ` + dispatch(list.calling(fnWaitTx)) + `;
END LOOP; END;`
	}
	return fmt.Sprintf(`%sSET LOCAL lockkit.ops = '%s'; SET LOCAL lockkit.keys = '%s';
DO $$BEGIN
IF set_config('lockkit.outcome', (%s)::text, true) = '%d' THEN %s SET LOCAL lockkit.outcome = %d; END IF;
EXCEPTION WHEN lock_not_available THEN SET LOCAL lockkit.outcome = %[5]d;
END$$;
%[8]s`, before, ops, keys, refusalSQL(len(locks), opts), txBusy, take, txGranted, rowsFor(outcome))
}
