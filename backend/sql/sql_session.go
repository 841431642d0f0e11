package sqlbackend

import (
	"fmt"
	"strings"
	"time"

	"github.com/lockkit/lockkit/backend"
	"github.com/lockkit/lockkit/keys"
)

// The statements of a pinned connection. Keys and times appear only as
// constants of a SELECT, so pg_stat_statements counts a fixed set.

const (
	// pingSQL is not empty, since bun's driver fails an empty statement.
	pingSQL  = tag + `SELECT`
	probeSQL = `SELECT 1`
	clockSQL = tag + `SELECT (extract(epoch FROM ` + catalog + `clock_timestamp()) OPERATOR(` + catalog + `*) 1000000.0)::bigint`
)

// replicaMark is a setting that does not exist. Asking for it is the cheapest
// way for a SELECT to fail, with an error that names it.
const replicaMark = "lockkit.refuses_a_replica"

// onPrimarySQL is condition, but fails on a replica. A load balancer may send
// one statement there, though the pin went to the primary.
func onPrimarySQL(condition string) string {
	return `CASE WHEN ` + onReplicaSQL + ` THEN ` + catalog + `current_setting('` + replicaMark + `') IS NULL
	ELSE ` + condition + ` END`
}

// batchSQL answers with a letter for each opcode, t or f.
var batchSQL = tag + `SELECT ` + catalog + `array_to_string(ARRAY(SELECT ` + dispatch(sessionFn) +
	` FROM (` + rowsOf("$1", "$2") + `) AS batch), '') WHERE ` + onPrimarySQL("true")

// plainBatchSQL is batchSQL for the keys to release and the keys to try. With no
// opcodes to read or to branch on, it is cheaper to start and to run.
var plainBatchSQL = tag + qualify(`SELECT @array_to_string(@array_cat(ARRAY(SELECT `+fnRelease+`(@unnest($1::bigint[]))),
	ARRAY(SELECT `+fnTry+`(@unnest($2::bigint[])))), '') WHERE `) + onPrimarySQL("true")

// shapedSQL has a column for each call, made from left to right. For a single
// call, like singleSQL, it yields a row if that returned true.
func shapedSQL(s shape) string {
	calls := make([]string, s.n)
	for i, op := range s.ops[:s.n] {
		calls[i] = callOn(sessionFn(op), op, fmt.Sprintf("$%d::bigint", i+1))
	}
	if s.n == 1 {
		return tag + singleSQL(s.ops[0], calls[0])
	}
	return tag + `SELECT ` + strings.Join(calls, ", ") + ` WHERE ` + onPrimarySQL("true")
}

// singleSQL yields a row if call, which does op, returns true. A release needs
// no check for a replica, where it returns false.
func singleSQL(op opcode, call string) string {
	if op&opRelease == 0 {
		call = onPrimarySQL(call)
	}
	return `SELECT WHERE ` + call
}

func singleLiteralSQL(op opcode, l backend.Lock) string {
	return tag + singleSQL(op, literalCall(sessionFn(op), l))
}

// waitFormat yields a row if the lock was won.
//
// A blocking pg_advisory_lock can time out and still be granted, so the wait
// is for the transaction-level lock, which a timeout always undoes; the
// session-level try is then certain. The handler keeps the server's log quiet.
// The commit drops the last slice's snapshot, which CREATE INDEX CONCURRENTLY
// may be waiting for. The comment lets Inspect see through the slices.
// checkClientSQL takes a killed process out of the queue.
var waitFormat = tag + chainSQL + qualify(`;
/* lockkit waited %d ms */ SELECT @set_config('lock_timeout', '%d', true), @set_config('lockkit.key', '%d', true),
	%s;
DO $$BEGIN PERFORM %s; EXCEPTION WHEN lock_not_available OR query_canceled THEN END$$;
%s`)

var waitKeySQL = bigintSQL(settingSQL("lockkit.key"))

func waitSQL(l backend.Lock, d, waited time.Duration) string {
	op, bits := encode(l, opTry)
	return fmt.Sprintf(waitFormat, max(0, waited.Milliseconds()), timeoutMillis(d), bits, checkClientSQL(forTx),
		callOn(fnWaitTx, op, waitKeySQL), singleSQL(op, literalCall(fnTry, l)))
}

// interruptFormat looks at pid twice. The lock's row proves that it is the wait
// that was meant; the last check narrows the gap in which it may be granted.
var interruptFormat = tag + qualify(`SELECT CASE WHEN @cardinality(@pg_blocking_pids(pid)) @> 0 THEN @pg_cancel_backend(pid) END
FROM @pg_lock_status() WHERE pid @= %d AND NOT granted AND `+isAdvisorySQL+` AND %s`)

func interruptSQL(pid int, k keys.Key) string {
	return fmt.Sprintf(interruptFormat, pid, onKeysSQL([]keys.Key{k}))
}

// recoverSQL starts a new transaction after a failed statement.
var recoverSQL = tag + `ROLLBACK AND CHAIN; ` + liftSQL

var repairFormat = recoverSQL + fmt.Sprintf(qualify(`;
SELECT %s FROM (
	SELECT CASE WHEN mode @= 'ShareLock' THEN %d ELSE %d END @+ %s AS o, %s AS k FROM %s
	INTERSECT %%s
) AS held`), dispatch(sessionFn), opRelease|opShared, opRelease, keyFormSQL, keyBitsSQL, sessionLocksSQL)

// repairSQL follows a failed statement, which keeps the session locks that it
// took. It frees whichever of touched are held, so it is safe to repeat.
func repairSQL(touched []backend.Lock) string {
	if len(touched) == 0 {
		return recoverSQL
	}
	return fmt.Sprintf(repairFormat, new(opList).add(opRelease, touched...).literalRows())
}

// lockTableSQL is the number of locks that the server has room for.
var lockTableSQL = qualify(`((@int8in(@textout(@current_setting('max_connections'))) @+
	@int8in(@textout(@current_setting('max_prepared_transactions')))) @* @int8in(@textout(@current_setting('max_locks_per_transaction'))))`)
