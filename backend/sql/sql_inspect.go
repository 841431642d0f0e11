package sqlbackend

import (
	"fmt"
	"strconv"

	"github.com/lockkit/lockkit/backend"
	"github.com/lockkit/lockkit/keys"
)

// The statements that read the lock table. They are planned on every call, so
// they use the functions behind pg_locks and pg_stat_activity, not the views.

var (
	keyBitsSQL = qualify(`(classid::bigint @<< 32 @| objid::bigint)`)
	// keyFormSQL is opPair for a pair and zero otherwise.
	keyFormSQL = qualify(`((objsubid @- 1) @* 4)`)

	thisDatabaseSQL = qualify(`@pg_database WHERE datname @= @current_database()`)
	isAdvisorySQL   = qualify(`locktype @= 'advisory'`)
	advisoryHereSQL = isAdvisorySQL + qualify(` AND database @= (SELECT oid FROM `+thisDatabaseSQL+`)`)

	onKeysFormat = qualify(`CASE WHEN objsubid @= '2' THEN ` + keyBitsSQL + ` @= ANY ('{%s}'::bigint[])
	ELSE ` + keyBitsSQL + ` @= ANY ('{%s}'::bigint[]) END`)
)

// onKeysSQL matches the rows of advisory locks on ks, or on any key if there are none.
func onKeysSQL(ks []keys.Key) string {
	if len(ks) == 0 {
		return "true"
	}
	var pairs, singles []byte
	for _, k := range ks {
		list := &singles
		op, bits := encode(backend.Lock{Key: k}, opTry)
		if op&opPair != 0 {
			list = &pairs
		}
		if len(*list) > 0 {
			*list = append(*list, ',')
		}
		*list = strconv.AppendInt(*list, bits, 10)
	}
	return fmt.Sprintf(onKeysFormat, pairs, singles)
}

var (
	// entryColumnsSQL fills a lockRow. A sliced wait tells of its earlier slices
	// in a comment, where the role may read the waiter's statement. Sessions are
	// read after locks, so that statement may have ended: then it has no time.
	entryColumnsSQL = qualify(`classid, objid, objsubid, mode, l.pid, application_name, client_addr,
	CASE WHEN granted THEN NULL WHEN a.pid IS NULL OR query_start @> coalesce(waitstart, @statement_timestamp()) THEN '0'
		ELSE extract(epoch FROM coalesce(waitstart, @clock_timestamp())) END,
	CASE WHEN NOT granted THEN @substring(query, '/[*] lockkit waited ([0-9]{1,12}) ms') END`)
	locksAndSessionsSQL = qualify(`@pg_lock_status() AS l LEFT JOIN @pg_stat_get_activity(NULL) AS a ON a.pid @= l.pid`)

	// inspectFormat lists the locks of every database, with that database. Unless
	// this is a replica, one more row has no key and gives the session's own
	// database. That is cheaper than planning a look at pg_database.
	inspectFormat = `SELECT ` + entryColumnsSQL + `, coalesce(database, datid) FROM ` + locksAndSessionsSQL + `
WHERE ` + isAdvisorySQL + qualify(` AND %s
	OR l.pid @= @pg_backend_pid() AND locktype @= 'virtualxid' AND NOT @pg_is_in_recovery()`)

	// inspectMarkedFormat adds the halves of a mark. The filter makes the server
	// count rollbacks before it reads the sessions, so that a session which is
	// seen in a transaction has not been counted yet.
	inspectMarkedFormat = tag + withServerSQL + `
SELECT ` + entryColumnsSQL + `, ` + sessionHashSQL + `, CASE WHEN ` + isPinnedSQL + ` THEN (SELECT rollbacks FROM server) END
FROM ` + locksAndSessionsSQL + ` WHERE ` + isAdvisorySQL + qualify(` AND database @= (SELECT oid FROM server) AND %s`)

	// withServerSQL also drops the statistics that the transaction has read before.
	withServerSQL = qualify(`WITH server AS MATERIALIZED (SELECT oid, @pg_stat_clear_snapshot(), `) +
		rollbackHashSQL + ` AS rollbacks FROM ` + thisDatabaseSQL + `)`
)

// The row counts of heldFormat.
const (
	rowsHeld    = 1
	rowsReplica = 2
)

var heldFormat = rowsFor(fmt.Sprintf(qualify(`CASE WHEN @pg_is_in_recovery() THEN %d
	WHEN EXISTS (SELECT FROM @pg_lock_status() WHERE granted AND %s AND %%s) THEN %d ELSE 0 END`),
	rowsReplica, advisoryHereSQL, rowsHeld))
