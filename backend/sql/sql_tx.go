package sqlbackend

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"sync"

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
	// surelyFits is a count of locks that is known to be within the limit.
	surelyFits int
}

// txTally is the setting that has a character for each of a transaction's locks,
// which costs the server less than arithmetic on a text. A rollback to a
// savepoint undoes it with the locks. It runs ahead of them when a lock is busy
// or is taken twice, until recountSQL corrects it.
const txTally = "lockkit.tally"

var (
	tallySQL = catalog + "current_setting('" + txTally + "', true)"
	// READ UNCOMMITTED is READ COMMITTED under another name.
	oldSnapshotSQL = qualify(`NOT @starts_with(` + settingSQL("transaction_isolation") + `, 'read')`)
	halfOfTableSQL = qualify(`((` + lockTableSQL + `) @/ 2)`)
	overSQL        = qualify(` @> `)
)

func marksSQL(n int) string { return "'" + strings.Repeat(".", n) + "'" }

// refusals are the branches that forbid taking the locks. The last adds them to the tally.
func (c txCall) refusals() string {
	branches := when(onReplicaSQL, outReplica)
	if !c.AnyIsolation {
		branches += when(oldSnapshotSQL, outIsolation)
	}
	tally := forTx.set(txTally, catalog+"concat("+tallySQL+", "+marksSQL(len(c.locks))+")")
	return branches + when(catalog+"octet_length("+tally+")"+overSQL+strconv.Itoa(min(c.surelyFits, math.MaxInt32)), outLimit)
}

// leaseSQL is a list of expressions, which may be empty.
func (c txCall) leaseSQL() string {
	if c.Lease == 0 {
		return ""
	}
	sql, known := leaseSQLs.Load(c.Lease)
	if !known {
		sql, _ = leaseSQLs.LoadOrStore(c.Lease, watchClientSQL(c.Lease, forTx))
	}
	return sql.(string)
}

// leaseSQLs has that text for each lease in use, since it is most of a statement.
var leaseSQLs sync.Map

func (c txCall) andLeaseSQL() string {
	if c.Lease == 0 {
		return ""
	}
	return ", " + c.leaseSQL()
}

// afterGrant are the branches that follow the taking of the locks.
func (c txCall) afterGrant() (branches string) {
	if c.unproven {
		branches = unlessShown(c.locks)
	}
	if c.Lease == 0 {
		return branches + when("true", outDone)
	}
	return branches + doing(c.leaseSQL())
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
	list := new(opList).add(opTry, c.locks...)
	given := forTx.set("lockkit.keys", "'"+string(list.keys)+"'") + ", " +
		forTx.set(txOutcome, catalog+"concat(CASE"+c.refusals()+" ELSE 0 END)")
	blocks := mixedBlocks
	if op, alike := commonOpcode(c.locks); alike {
		blocks = blocksFor[op]
	} else {
		given += ", " + forTx.set("lockkit.ops", "'"+string(list.ops)+"'")
	}
	report := unlessBlockTookAll + c.afterGrant()
	if c.Wait == 0 {
		return "SELECT " + given + ";\n" + blocks.try + ";\n" + outcomeSQL(report)
	}
	return c.selectSQL() + liftStatementTimeoutSQL + ", " + forTx.set("lockkit.wait", quoted(timeoutMillis(c.Wait))) + ", " + given + ";\n" +
		blocks.wait + ";\n" + outcomeSQL(when(restoreStatementTimeoutSQL+" IS NULL", outBusy)+report)
}

// txOutcome is the setting that carries an outcome into a block and out of it.
const txOutcome = "lockkit.outcome"

func commonOpcode(locks []backend.Lock) (first opcode, alike bool) {
	first, _ = encode(locks[0], opTry)
	return first, allTriedBy(first, locks)
}

// txBlocks take all of the given locks, or none. A block with a handler is a
// subtransaction, so giving up undoes the part that was taken, leaves the
// transaction usable, and writes nothing to the server's log.
type txBlocks struct{ try, wait string }

// newTxBlocks reads column o from the expression ops. The wait has one deadline for all the locks.
func newTxBlocks(ops string, call func(fn string) string) txBlocks {
	rows := `SELECT ` + ops + ` AS o, ` + bigintSQL(elementsSQL("lockkit.keys")) + ` AS k`
	ifAllowed := `BEGIN IF ` + catalog + `texteq(` + settingSQL(txOutcome) + `, '0') THEN`
	tookAll := forTx.set(txOutcome, quoted(int64(outDone))) + `;
END IF; EXCEPTION WHEN lock_not_available THEN END$$`
	return txBlocks{
		try: `DO $$` + ifAllowed + `
	PERFORM FROM (` + rows + `) AS wanted WHERE NOT ` + call(fnTryTx) + ` LIMIT 1;
	IF FOUND THEN RAISE lock_not_available; END IF;
	PERFORM ` + tookAll,
		wait: `DO $$DECLARE o int; k bigint; own ` + catalog + `text := ` + settingSQL("lock_timeout") + `; ` + ifAllowed + `
	FOR o, k IN ` + rows + ` LOOP
		CONTINUE WHEN ` + call(fnTryTx) + `;
		PERFORM ` + forTx.set("lock_timeout", timeLeftSQL) + `, ` + call(fnWaitTx) + `;
	END LOOP;
	PERFORM ` + forTx.set("lock_timeout", "own") + `, ` + tookAll,
	}
}

func elementsSQL(setting string) string {
	return catalog + `unnest(` + catalog + `string_to_array(` + settingSQL(setting) + `, ','))`
}

var (
	mixedBlocks = newTxBlocks(intSQL(elementsSQL("lockkit.ops")), callEach)
	// blocksFor spares the server the planning of calls that a request does not make.
	blocksFor = func() (byOpcode [opcodes]txBlocks) {
		for op := range opcodes {
			byOpcode[op] = newTxBlocks("0", func(fn string) string { return callOn(fn, op, "k") })
		}
		return byOpcode
	}()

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

// locksPerRow is the unit in which recountSQL reports a limit.
const locksPerRow = 16

// recountSQL sets the tally from the lock table. It yields no row if the locks
// do not fit. Otherwise it yields one, and under the default limit one more for
// each locksPerRow of that.
func (c txCall) recountSQL() string {
	limit, more := strconv.Itoa(min(c.MaxLocks, math.MaxInt32)), "0"
	if c.MaxLocks == 0 {
		limit, more = halfOfTableSQL, halfOfTableSQL
	}
	return rowsFor(fmt.Sprintf(recountFormat, limit, more, locksPerRow, len(c.locks), rowsOfLocks(c.locks)))
}

var (
	recountFormat = qualify(`(SELECT CASE WHEN total @<= %s THEN %s @/ %d @+ 1 ELSE 0 END
FROM (SELECT ` + forTx.set(txTally, `@repeat('.', @count(*)::int)`) + `,
	%d @+ @count(*) FILTER (WHERE NOT ` + amongFormat + `) AS total FROM ` + sessionLocksSQL + `) AS held)`)

	// amongFormat matches the pg_locks rows of the locks in some rows, by key and mode.
	amongFormat = qualify(`((` + heldOpcodeSQL + `, ` + keyBitsSQL + `) @= ANY (%s)) IS TRUE`)
	// heldOpcodeSQL is the opcode that tries the lock in a row of pg_locks.
	heldOpcodeSQL = qualify(fmt.Sprintf(`(%s @+ CASE WHEN mode @= 'ShareLock' THEN %d ELSE 0 END)`, keyFormSQL, opShared))
)
