package sqlbackend

import (
	"fmt"

	"github.com/lockkit/lockkit/keys"
)

// The statements that read pg_locks.

const (
	keyBitsSQL = `(classid::int8 << 32 | objid::int8)`
	// keyFormSQL is opPair for a pair and zero otherwise.
	keyFormSQL = `((objsubid - 1) * 4)`

	advisoryHereSQL = `locktype = 'advisory' AND database = (SELECT oid FROM pg_database WHERE datname = current_database())`
	entryColumnsSQL = keyBitsSQL + ` AS bits, objsubid = 2 AS pair, mode = 'ShareLock' AS shared, granted, coalesce(pid, 0) AS pid`

	// beginInspectSQL keeps the prepared statement on one server connection. It
	// yields no row on a replica.
	beginInspectSQL = `BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL idle_in_transaction_session_timeout = '10s';
SELECT WHERE NOT pg_is_in_recovery()`
	commitSQL = `COMMIT`
)

// locksOnSQL matches pg_locks rows on the keys in rows. IS TRUE makes the
// planner hash them; as a join it would expect one row and nest loops.
func locksOnSQL(rows string) string {
	return advisoryHereSQL + ` AND ((` + keyFormSQL + `, ` + keyBitsSQL + `) IN (` + rows + `)) IS TRUE`
}

var queueSQL = tag + `SELECT ` + entryColumnsSQL + ` FROM pg_locks WHERE ` + locksOnSQL(rowsOf("$1", "$2"))

// inspectSQL dates a sliced wait from its first slice, where the role may read
// the waiter's statement.
func inspectSQL(ks []keys.Key) string {
	where := advisoryHereSQL
	if len(ks) > 0 {
		where = locksOnSQL(keyList(ks...).literalRows())
	}
	return `SELECT ` + entryColumnsSQL + `, coalesce(application_name, '') AS application,
	CASE WHEN granted THEN 0 ELSE (extract(epoch FROM coalesce(waitstart, clock_timestamp())) * 1000000)::int8
		- coalesce(substring(query FROM '^/[*] lockkit waited ([0-9]{1,12}) ms')::int8, 0) * 1000 END AS since_micros
FROM pg_locks LEFT JOIN pg_stat_get_activity(NULL) AS activity USING (pid) WHERE ` + where
}

// The row counts of heldSQL.
const (
	rowsHeld    = 1
	rowsReplica = 2
)

func heldSQL(ks []keys.Key) string {
	return rowsFor(fmt.Sprintf(`CASE WHEN pg_is_in_recovery() THEN %d
	WHEN EXISTS (SELECT FROM pg_locks WHERE granted AND %s) THEN %d ELSE 0 END`,
		rowsReplica, locksOnSQL(keyList(ks...).literalRows()), rowsHeld))
}
