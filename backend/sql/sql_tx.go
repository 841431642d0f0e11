package sqlbackend

import (
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/lockkit/lockkit/backend"
)

// The statements that run in the caller's transaction.
//
// None has parameters, which on pgx would keep the transaction's snapshot. Values
// are literals of a SELECT, which pg_stat_statements folds into one entry. It
// does not fold a DO block, so those are constant and read their values from
// settings. That also keeps the keys out of errors, which quote the statement
// inside a block: lib/pq hangs on an error of over 30,000 bytes.

// txCall is one LockTx.
type txCall struct {
	locks []backend.Lock
	backend.TxOptions
	// unproven is true until a transaction lock has been seen in the lock table.
	unproven bool
}

// txCount is the setting that counts a transaction's locks, and so is undone
// with them by a rollback to a savepoint. A lock that is taken twice counts
// twice, until recountSQL corrects that.
const txCount = "lockkit.locks"

var (
	txCountSQL = counterSQL(txCount)
	// READ UNCOMMITTED is READ COMMITTED under another name.
	oldSnapshotSQL   = qualify(`NOT @starts_with(` + settingSQL("transaction_isolation") + `, 'read')`)
	halfOfTableSQL   = qualify(`((` + lockTableSQL + `) @/ 2)`)
	plusSQL, overSQL = qualify(` @+ `), qualify(` @> `)
)

func (c txCall) limitSQL() string {
	if c.MaxLocks == 0 {
		return halfOfTableSQL
	}
	return strconv.Itoa(min(c.MaxLocks, math.MaxInt32))
}

func (c txCall) newCountSQL() string { return txCountSQL + plusSQL + strconv.Itoa(len(c.locks)) }

// refusals are the branches that forbid taking the locks.
func (c txCall) refusals() string {
	branches := when(onReplicaSQL, outReplica)
	if !c.AnyIsolation {
		branches += when(oldSnapshotSQL, outIsolation)
	}
	return branches + when(c.newCountSQL()+overSQL+c.limitSQL(), outLimit)
}

// effectsSQL lists what follows a grant.
func (c txCall) effectsSQL() string {
	return forTx.set(txCount, catalog+"concat("+c.newCountSQL()+")") + c.andLeaseSQL()
}

func (c txCall) andLeaseSQL() string {
	if c.Lease == 0 {
		return ""
	}
	return ", " + watchClientSQL(c.Lease, forTx)
}

// afterGrant are the branches that follow the taking of the locks.
func (c txCall) afterGrant() string {
	if c.unproven {
		return unlessShown(c.locks) + doing(c.effectsSQL())
	}
	return doing(c.effectsSQL())
}

// selectSQL starts a statement that may wait. Inspect reads the comment. It
// must not come first, where it would pass for a pinned session's.
func (c txCall) selectSQL() string {
	if c.Waited <= 0 {
		return "SELECT "
	}
	return fmt.Sprintf("SELECT /* lockkit waited %d ms */ ", c.Waited.Milliseconds())
}

// fullSQL serves any call, and names any refusal.
func (c txCall) fullSQL() string {
	if len(c.locks) == 1 && c.Wait == 0 {
		return outcomeSQL(c.refusals() + when("NOT "+literalCall(fnTryTx, c.locks[0]), outBusy) + c.afterGrant())
	}
	ops, keys := new(opList).add(opTry, c.locks...).arrays()
	given := forTx.set("lockkit.ops", "'"+strings.Trim(ops, "{}")+"'") + ", " +
		forTx.set("lockkit.keys", "'"+strings.Trim(keys, "{}")+"'") + ", " +
		forTx.set(txOutcome, catalog+"concat(CASE"+c.refusals()+" ELSE 0 END)")
	report := unlessBlockTookAll + c.afterGrant()
	if c.Wait == 0 {
		return "SELECT " + given + ";\n" + tryAllSQL + ";\n" + outcomeSQL(report)
	}
	return c.selectSQL() + liftStatementTimeoutSQL + ", " + forTx.set("lockkit.wait", quoted(timeoutMillis(c.Wait))) + ", " + given + ";\n" +
		waitForAllSQL + ";\n" + outcomeSQL(when(restoreStatementTimeoutSQL+" IS NULL", outBusy)+report)
}

// txOutcome is the setting that carries an outcome into a block and out of it.
const txOutcome = "lockkit.outcome"

// A block with a handler is a subtransaction, so giving up undoes the part that
// was taken, leaves the transaction usable, and writes nothing to the server's log.
var (
	givenRowsSQL = qualify(`SELECT ` + intSQL(`@unnest(@string_to_array(`+settingSQL("lockkit.ops")+`, ','))`) + ` AS o, ` +
		bigintSQL(`@unnest(@string_to_array(`+settingSQL("lockkit.keys")+`, ','))`) + ` AS k`)
	allowedSQL = qualify(`@texteq(` + settingSQL(txOutcome) + `, '0')`)
	tookAllSQL = forTx.set(txOutcome, quoted(int64(outDone)))

	tryAllSQL = `DO $$BEGIN IF ` + allowedSQL + ` THEN
	PERFORM FROM (` + givenRowsSQL + `) AS wanted WHERE NOT ` + callEach(fnTryTx) + ` LIMIT 1;
	IF FOUND THEN RAISE lock_not_available; END IF;
	PERFORM ` + tookAllSQL + `;
END IF; EXCEPTION WHEN lock_not_available THEN END$$`

	// waitForAllSQL has one deadline for all the locks.
	waitForAllSQL = qualify(`DO $$DECLARE o int; k bigint; own @text := ` + settingSQL("lock_timeout") + `; BEGIN IF ` + allowedSQL + ` THEN
	FOR o, k IN ` + givenRowsSQL + ` LOOP
		CONTINUE WHEN ` + callEach(fnTryTx) + `;
		PERFORM ` + forTx.set("lock_timeout", timeLeftSQL) + `, ` + callEach(fnWaitTx) + `;
	END LOOP;
	PERFORM ` + forTx.set("lock_timeout", "own") + `, ` + tookAllSQL + `;
END IF; EXCEPTION WHEN lock_not_available THEN END$$`)
	timeLeftSQL = qualify(`CASE WHEN @texteq(` + settingSQL("lockkit.wait") + `, '0') THEN '0' ELSE @concat(greatest(1, ` +
		intSettingSQL("lockkit.wait") + ` @- (extract(epoch FROM @clock_timestamp() @- @statement_timestamp()) @* 1000)::bigint)) END`)

	unlessBlockTookAll = qualify(fmt.Sprintf(` WHEN %[1]s @<> %d THEN %[1]s`, intSettingSQL(txOutcome), outDone))

	// A statement's timeout is fixed when it starts, so it is lifted by the one before.
	liftStatementTimeoutSQL = forTx.set("lockkit.statement", settingSQL("statement_timeout")) + ", " +
		forTx.set("statement_timeout", "'0'")
	restoreStatementTimeoutSQL = forTx.set("statement_timeout", settingSQL("lockkit.statement"))
)

// callEach calls fn on the lock in columns o and k, whatever its mode and form.
func callEach(fn string) string {
	return dispatch(func(op opcode) string {
		if op&opRelease != 0 {
			return ""
		}
		return fn
	})
}

// recountSQL sets txCount from the lock table, and reports outDone if the locks fit after all.
func (c txCall) recountSQL() string {
	return fmt.Sprintf(recountFormat, len(c.locks), rowsOfLocks(c.locks), c.limitSQL())
}

var (
	recountFormat = qualify(`SELECT FROM (SELECT ` + forTx.set(txCount, `@concat(@count(*))`) + `,
	%d @+ @count(*) FILTER (WHERE NOT ` + amongFormat + `) AS total FROM ` + sessionLocksSQL + `) AS held WHERE total @<= %s`)

	// amongFormat matches the pg_locks rows of the locks in some rows, by key and mode.
	amongFormat = qualify(`((` + heldOpcodeSQL + `, ` + keyBitsSQL + `) @= ANY (%s)) IS TRUE`)
	// heldOpcodeSQL is the opcode that tries the lock in a row of pg_locks.
	heldOpcodeSQL = qualify(fmt.Sprintf(`(%s @+ CASE WHEN mode @= 'ShareLock' THEN %d ELSE 0 END)`, keyFormSQL, opShared))
)
