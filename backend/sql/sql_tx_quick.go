package sqlbackend

import (
	"slices"
	"strconv"
	"strings"
)

// The cheaper statements of the common calls. Each yields a row for a grant, and
// none both for a busy lock and for a refusal.

// fewLocks is how many locks are cheaper to try in plain statements than in a
// block. No lock table is too small for them.
const fewLocks = 4

// isNewAndSmall reports whether nothing but a replica could refuse the call.
func (c txCall) isNewAndSmall() bool {
	return c.Disposable && len(c.locks) <= fewLocks && (c.MaxLocks == 0 || len(c.locks) <= c.MaxLocks)
}

// tryNewSQL needs no subtransaction, since the caller rolls back. Locks that are
// alike share a statement. Mixed ones would crowd pg_stat_statements, so each
// has its own, which goes on only if the tally shows that the one before it succeeded.
func (c txCall) tryNewSQL() string {
	each := 1
	if _, alike := commonOpcode(c.locks); alike {
		each = len(c.locks)
	}
	var statements []string
	allowed, taken := "NOT "+onReplicaSQL, 0
	for locks := range slices.Chunk(c.locks, each) {
		if taken > 0 {
			allowed = tallyIsSQL(taken)
		}
		taken += len(locks)
		effects := forTx.set(txTally, grantsSQL(taken))
		if taken == len(c.locks) {
			effects += c.andLeaseSQL()
		}
		tries := make([]string, len(locks))
		for i, l := range locks {
			tries[i] = literalCall(fnTryTx, l)
		}
		statements = append(statements, "SELECT "+effects+" WHERE CASE WHEN "+allowed+" THEN "+strings.Join(tries, " AND ")+" END")
	}
	return strings.Join(statements, ";\n")
}

// grantsSQL is a tally of n locks that are held. It differs from marksSQL, which
// also stands for busy ones, so that no earlier call's refusal can pass for a grant.
func grantsSQL(n int) string { return "'" + strings.Repeat("+", n) + "'" }

func tallyIsSQL(n int) string {
	return catalog + "texteq(" + tallySQL + ", " + grantsSQL(n) + ")"
}

// waitNewSQL waits for one lock. Whatever can be is done or planned before the
// wait, since what follows the grant delays every later holder too. A timeout
// leaves the settings for the caller's rollback to undo.
func (c txCall) waitNewSQL() string {
	op, bits := encode(c.locks[0], opTry)
	return c.selectSQL() + liftStatementTimeoutSQL + ", " + saveLockTimeoutSQL + ", " +
		forTx.set("lock_timeout", quoted(timeoutMillis(c.Wait))) + ", " + forTx.set("lockkit.keys", quoted(bits)) + c.andLeaseSQL() +
		waitForOneSQL[op]
}

// briefWaitSQL is waitNewSQL without the block, which costs more than all the
// rest. So its timeout, or the transaction's own, is an error that the server logs.
func (c txCall) briefWaitSQL() string {
	return c.selectSQL() + saveLockTimeoutSQL + ", " + forTx.set("lock_timeout", quoted(timeoutMillis(c.Wait))) + c.andLeaseSQL() +
		", " + literalCall(fnWaitTx, c.locks[0]) + afterBriefWaitSQL
}

var afterBriefWaitSQL = ", " + forTx.set("lock_timeout", settingSQL("lockkit.lock")) + ", " + forTx.set(txTally, grantsSQL(1)) +
	" WHERE NOT " + onReplicaSQL

var (
	saveLockTimeoutSQL = forTx.set("lockkit.lock", settingSQL("lock_timeout"))

	waitForOneSQL = func() (byOpcode [opcodes]string) {
		for op := range opcodes {
			byOpcode[op] = ";\nDO $$BEGIN PERFORM " + callOn(fnWaitTx, op, bigintSQL(settingSQL("lockkit.keys"))) + ", " +
				forTx.set("lock_timeout", settingSQL("lockkit.lock")) + ", " + restoreStatementTimeoutSQL + ", " + forTx.set(txTally, grantsSQL(1)) +
				" WHERE NOT " + onReplicaSQL + "; EXCEPTION WHEN lock_not_available THEN END$$;\nSELECT WHERE " + tallyIsSQL(1)
		}
		return byOpcode
	}()
)

// tryOneSQL is the uncontended path in the caller's own transaction.
func (c txCall) tryOneSQL() string { return c.takeOneSQL("", literalCall(fnTryTx, c.locks[0])) }

// blockSQL waits without a bound, and so needs no subtransaction. It declines
// if the transaction has a timeout that would end the wait.
func (c txCall) blockSQL() string {
	return c.takeOneSQL(unlessTimeouts, literalCall(fnWaitTx, c.locks[0])+" IS NOT NULL")
}

var unlessTimeouts = when(qualify(`NOT (@texteq(`+settingSQL("lock_timeout")+`, '0') AND @texteq(`+settingSQL("statement_timeout")+`, '0'))`), outBusy)

func (c txCall) takeOneSQL(declines, take string) string {
	return c.selectSQL() + c.leaseSQL() + " WHERE CASE" + c.refusals() + declines + when(take, outDone) + isDoneSQL
}

var isDoneSQL = qualify(" END @= " + strconv.Itoa(int(outDone)))
