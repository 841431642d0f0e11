package sqlbackend

import (
	"fmt"
	"strconv"
	"time"

	"github.com/lockkit/lockkit/backend"
)

// The statements that run on the caller's connection, outside a transaction.
// None starts with the tag, by which a pinned session is known.

const (
	// connHolds counts the LockConn calls that hold locks on the connection. The
	// first saves the settings in connSaved, and the last restores them.
	connHolds = "lockkit.conn_holds"
	connSaved = "lockkit.conn_saved"
	// connSettingsSQL lists them. The reaper of idle sessions would end a holder that only pauses.
	connSettingsSQL = `'{` + watchedSettings + `,idle_session_timeout}'::` + catalog + `text[]`
)

var (
	// inTransactionSQL is true if the transaction began before this message arrived.
	inTransactionSQL = qualify(`@transaction_timestamp() @<> @statement_timestamp()`)

	connHoldsSQL    = counterSQL(connHolds)
	saveSettingsSQL = qualify(`CASE WHEN ` + connHoldsSQL + ` @= 0 THEN ` + forSession.set(connSaved,
		`@array_to_string(ARRAY(SELECT @current_setting(@unnest(`+connSettingsSQL+`))), ',')`) + ` END, ` +
		forSession.set(connHolds, `@concat(`+connHoldsSQL+` @+ 1)`))

	// restoreSettingsSQL resets each setting, and sets it only if the application had
	// too. If the caller has reset all settings, the count is zero and nothing is left to do.
	restoreSettingsSQL = qualify(`CASE WHEN ` + connHoldsSQL + ` @= 1 THEN (SELECT @count(CASE WHEN @set_config(name, NULL, false) @<> saved
	THEN @set_config(name, saved, false) END) FROM (SELECT @unnest(` + connSettingsSQL + `) AS name,
	@unnest(@string_to_array(@current_setting('` + connSaved + `', true), ',')) AS saved) AS settings) END, ` +
		forSession.set(connHolds, `@concat(greatest(0, `+connHoldsSQL+` @- 1))`))

	anyBusyFormat    = `EXISTS (SELECT FROM (%s) AS wanted WHERE NOT ` + callEach(fnTry) + `)`
	anyNotHeldFormat = qualify(`(SELECT @bool_or(NOT ` + callEach(fnRelease) + `) FROM (%s) AS held)`)

	// giveBackFormat frees whichever of some locks are held.
	giveBackFormat = `SELECT ` + callEach(fnRelease) + ` FROM (SELECT ` + heldOpcodeSQL + ` AS o, ` + keyBitsSQL + ` AS k
FROM ` + sessionLocksSQL + ` AND ` + amongFormat + `) AS held`

	// abandonSQL ends any transaction, frees every lock, and fails on purpose inside a new transaction.
	abandonSQL = qualify(`ROLLBACK; BEGIN; SELECT @pg_advisory_unlock_all(); RELEASE lockkit_is_closing_this_connection`)

	// noTimeoutSQL and ownRoleSQL last for the message that they start.
	noTimeoutSQL = `SELECT ` + forTx.set("statement_timeout", "'0'") + ";\n"
	ownRoleSQL   = `SELECT ` + forTx.set("role", "'none'") + ";\n"
)

func rowsOfLocks(locks []backend.Lock) string { return new(opList).add(opTry, locks...).literalRows() }

// admitConnSQL takes nothing. It reports outDone if the connection may try locks.
func admitConnSQL(locks []backend.Lock) string {
	return outcomeSQL(when(inTransactionSQL, outInTransaction) + when(onReplicaSQL, outReplica) +
		when(strconv.Itoa(len(locks))+overSQL+halfOfTableSQL, outLimit) + when(holdsAnySQL(locks), outHeldAlready) + when("true", outDone))
}

// lockConnSQL stops at the first busy lock, and keeps those before it.
func lockConnSQL(locks []backend.Lock, lease time.Duration, unproven bool) string {
	branches := when(onReplicaSQL, outReplica) + when(fmt.Sprintf(anyBusyFormat, rowsOfLocks(locks)), outBusy)
	if unproven {
		branches += unlessShown(locks)
	}
	effects := saveSettingsSQL + ", " + forSession.set("idle_session_timeout", "'0'")
	if lease > 0 {
		effects += ", " + watchClientSQL(lease, forSession)
	}
	return outcomeSQL(branches + doing(effects))
}

func giveBackSQL(locks []backend.Lock) string {
	return noTimeoutSQL + fmt.Sprintf(giveBackFormat, rowsOfLocks(locks))
}

// unlockConnSQL frees nothing inside a transaction, which could still commit afterwards.
func unlockConnSQL(locks []backend.Lock) string {
	return noTimeoutSQL + outcomeSQL(when(inTransactionSQL, outInTransaction)+
		when(fmt.Sprintf(anyNotHeldFormat, rowsOfLocks(locks)), outNotHeld)+doing(restoreSettingsSQL))
}
