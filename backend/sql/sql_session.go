package sqlbackend

import (
	"fmt"
	"strings"
	"time"

	"github.com/lockkit/lockkit/backend"
	"github.com/lockkit/lockkit/keys"
)

// The statements of a pinned connection.

const (
	lockTableSQL = `current_setting('max_locks_per_transaction')::int8 *
	(current_setting('max_connections')::int8 + current_setting('max_prepared_transactions')::int8)`
	deadlockMillisSQL = `(extract(epoch FROM current_setting('deadlock_timeout')::interval) * 1000)::int8`
	holdsLocksSQL     = `EXISTS (SELECT FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid())`

	factsSQL = tag + `SELECT pg_backend_pid(), pg_is_in_recovery(), ` + holdsLocksSQL + `, ` +
		lockTableSQL + `, ` + deadlockMillisSQL

	// pinnedSettingsSQL lists what a pin changes, in the order of lockkit.saved.
	pinnedSettingsSQL = `'{statement_timeout,lock_timeout,idle_in_transaction_session_timeout,plan_cache_mode,` +
		`application_name,client_connection_check_interval,transaction_timeout}'::text[]`

	heartbeatSQL = tag + `COMMIT AND CHAIN`
	pingSQL      = tag + `;`
	probeSQL     = `SELECT 1`
)

// pinSQL opens the transaction and sets the lease. It yields a row only if the
// session is fit for use and its limits are the known ones.
//
// The settings are session-level and committed at once. SET LOCAL would be
// undone by an error, and the lease with it. The old values wait in
// lockkit.saved, and a connection that cannot restore them is destroyed.
// client_connection_check_interval takes a killed process out of a lock's
// queue; not every platform has it. transaction_timeout came with version 17.
func pinSQL(lease time.Duration, known backend.Limits) string {
	return fmt.Sprintf(tag+`BEGIN ISOLATION LEVEL READ COMMITTED;
SELECT set_config('lockkit.saved', ARRAY(SELECT current_setting(unnest(`+pinnedSettingsSQL+`), true))::text, false);
SET statement_timeout = 0; SET lock_timeout = 0; SET idle_in_transaction_session_timeout = %d;
SET plan_cache_mode = force_generic_plan;
SELECT CASE WHEN current_setting('application_name') = '' THEN set_config('application_name', 'lockkit', false) END,
	CASE WHEN strpos(version(), 'linux') > 0 THEN set_config('client_connection_check_interval', '500', false) END,
	CASE WHEN current_setting('transaction_timeout', true) <> '0' THEN set_config('transaction_timeout', '0', false) END;
COMMIT AND CHAIN;
SELECT WHERE `+lockTableSQL+` = %d AND `+deadlockMillisSQL+` = %d AND NOT pg_is_in_recovery() AND NOT `+holdsLocksSQL,
		timeoutMillis(lease), known.LockTable, known.DeadlockTimeout.Milliseconds())
}

// unpinSQL resets each setting, and sets it only if the application had too:
// a setting that is merely set to its default would stop following the
// server's configuration.
const unpinSQL = `SELECT set_config(name, saved, false)
FROM unnest(` + pinnedSettingsSQL + `, current_setting('lockkit.saved')::text[]) AS s(name, saved)
WHERE CASE WHEN saved IS NOT NULL THEN set_config(name, NULL, false) <> saved END;
RESET lockkit.saved;
COMMIT`

const releaseAllSQL = `SELECT pg_advisory_unlock_all(); `

// batchSQL answers with one boolean per opcode, as "{t,f,…}".
var batchSQL = tag + `SELECT ARRAY(SELECT ` + dispatch(sessionFn) + ` FROM (` + rowsOf("$1", "$2") + `) AS batch)::text`

// shapedSQL has a column for each call, made from left to right. For a single
// call, like singleLiteralSQL, it yields a row if that returned true.
func shapedSQL(s shape) string {
	calls := make([]string, s.n)
	for i, op := range s.ops[:s.n] {
		calls[i] = callOn(sessionFn(op), op, fmt.Sprintf("$%d::int8", i+1))
	}
	if s.n == 1 {
		return tag + `SELECT WHERE ` + calls[0]
	}
	return tag + `SELECT ` + strings.Join(calls, ", ")
}

func singleLiteralSQL(op opcode, l backend.Lock) string {
	return tag + `SELECT WHERE ` + literalCall(sessionFn(op), l)
}

// waitSQL yields a row if l was won.
//
// A blocking pg_advisory_lock can time out and still be granted, so the wait
// is for the transaction-level lock, which a timeout always undoes; the
// session-level try is then certain. The handler keeps the server's log quiet.
// The commit drops the last slice's snapshot, which CREATE INDEX CONCURRENTLY
// may be waiting for. The tag lets Inspect see through the slices.
func waitSQL(l backend.Lock, d, waited time.Duration) string {
	return fmt.Sprintf(`/* lockkit waited %d ms */ COMMIT AND CHAIN; SET LOCAL lock_timeout = %d;
DO $$BEGIN PERFORM %s; EXCEPTION WHEN lock_not_available OR query_canceled THEN END$$;
SELECT WHERE %s`, waited.Milliseconds(), timeoutMillis(d), literalCall(fnWaitTx, l), literalCall(fnTry, l))
}

// interruptSQL looks at pid twice. The pg_locks row proves that it is the wait
// that was meant; the last check narrows the gap in which it may be granted.
func interruptSQL(pid int, k keys.Key) string {
	return fmt.Sprintf(tag+`SELECT CASE WHEN cardinality(pg_blocking_pids(pid)) > 0 THEN pg_cancel_backend(pid) END
FROM pg_locks WHERE pid = %d AND NOT granted AND %s`, pid, locksOnSQL(keyList(k).literalRows()))
}

// repairSQL follows a failed statement, which keeps the session locks that it
// took. It frees whichever of touched are held, so it is safe to repeat.
func repairSQL(touched *opList) string {
	return fmt.Sprintf(tag+`ROLLBACK AND CHAIN;
SELECT %s FROM (
	SELECT %d + (mode = 'ShareLock')::int * %d + %s AS o, %s AS k
	FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()
) AS held WHERE ((o, k) IN (%s)) IS TRUE`,
		dispatch(sessionFn), opRelease, opShared, keyFormSQL, keyBitsSQL, touched.literalRows())
}
