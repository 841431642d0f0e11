package testenv

import (
	"database/sql"
	"testing"

	"github.com/lockkit/lockkit/keys"
)

// The modes of an [AdvisoryLock], as pg_locks spells them.
const (
	Exclusive = "ExclusiveLock"
	Shared    = "ShareLock"
)

// AdvisoryLock is a row of pg_locks.
type AdvisoryLock struct {
	Key     keys.Key
	Mode    string
	Granted bool
	PID     int
}

// AdvisoryLocks returns the advisory locks held and awaited in db's database,
// holders first within a key. It shares no code with the backend that it
// checks. With pgx, db must not go through a pooler in transaction mode.
func AdvisoryLocks(tb testing.TB, db *sql.DB) []AdvisoryLock {
	tb.Helper()
	rows, err := db.Query(`
		SELECT classid::int8, objid::int8, objsubid = 2, mode, granted, coalesce(pid, 0)
		FROM pg_locks
		WHERE locktype = 'advisory' AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
		ORDER BY objsubid, classid, objid, granted DESC, pid, mode`)
	must(tb, "read pg_locks", err)
	defer rows.Close()
	var locks []AdvisoryLock
	for rows.Next() {
		var (
			lock      AdvisoryLock
			high, low int64
			isPair    bool
		)
		must(tb, "read pg_locks", rows.Scan(&high, &low, &isPair, &lock.Mode, &lock.Granted, &lock.PID))
		lock.Key = keys.Int64(high<<32 | low)
		if isPair {
			lock.Key = keys.Pair(int32(high), int32(low))
		}
		locks = append(locks, lock)
	}
	must(tb, "read pg_locks", rows.Err())
	return locks
}
