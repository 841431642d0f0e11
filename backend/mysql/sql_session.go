package mysqlbackend

import (
	"fmt"
	"strings"
)

// inUseName is held by every connection that has locks of this package. It
// shows one that came back to the pool with them.
const inUseName = "CONCAT('" + namespace + "use:',CONNECTION_ID())"

// MariaDB 12 has words where others have numbers.
const (
	notReadOnlySQL = "CONCAT(@@global.read_only) IN ('0','OFF')"
	writableSQL    = notReadOnlySQL + " AND CONCAT(@@global.innodb_read_only) IN ('0','OFF')"
)

// cleanSQL is true unless the connection holds a name that a lock may need.
// The server would grant that again, and so to a second owner.
func cleanSQL(a aliases) string {
	sql := "IS_FREE_LOCK(" + inUseName + ")"
	for _, name := range a {
		sql += " AND NOT(IS_USED_LOCK(" + textLiteral(name) + ")<=>CONNECTION_ID())"
	}
	return sql
}

func allSQL(conditions ...string) string { return strings.Join(conditions, " AND ") }

// providedSQL is value if every condition holds, and otherwise fails the
// statement with codeOutOfRange. That lets a SET, which returns nothing, give an
// answer and so saves a round trip. Evaluation stops at the first that is false.
func providedSQL(value string, conditions ...string) string {
	return "IF(~0+((" + allSQL(conditions...) + ") IS NOT TRUE)," + value + ",0)"
}

const savedTimeout = "@lockkit_wait_timeout"

// pinSQL starts a session, or fails and changes nothing. marker is the session's
// own name, by which it notices a proxy that has swapped its connection.
func pinSQL(s *site, marker string, leaseSeconds int64) string {
	return "SET " + savedTimeout + "=@@session.wait_timeout,SESSION wait_timeout=" + providedSQL(fmt.Sprint(leaseSeconds),
		s.sameServerSQL, s.dialect.leaseAppliesSQL, s.cleanSQL, "GET_LOCK("+inUseName+",0)", "GET_LOCK("+marker+",0)")
}

// unpinSQL fails unless each of held was held. RELEASE_ALL_LOCKS would also
// free what other code has left on the connection.
func unpinSQL(marker string, held []string) string {
	return "SET SESSION wait_timeout=" + providedSQL("CAST("+savedTimeout+" AS SIGNED)", append(held, releaseSQL(marker), releaseSQL(inUseName))...) +
		"," + savedTimeout + "=NULL"
}

func heartbeatSQL(marker string) string {
	return selectSQL("IS_USED_LOCK("+marker+")<=>CONNECTION_ID()", writableSQL, "@@session.wait_timeout", ownPID)
}

// abortSQL ends a session in a way that the server counts, for [conn.Died].
const abortSQL = "KILL CONNECTION_ID()"
