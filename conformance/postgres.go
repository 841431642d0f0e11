package conformance

import (
	"database/sql"
	"fmt"
	"time"

	"github.com/lockkit/lockkit/backend"
	"github.com/lockkit/lockkit/keys"
)

// sqlCases are the cases that speak SQL themselves.
func sqlCases() []testCase {
	return append(
		inEach([]scope{viaLock, viaLockTx, viaLockConn}, "sql/other-programs",
			"locks exclude, and are excluded by, programs that call PostgreSQL's own functions on the same key", 1, meetsPlainSQL),
		testCase{
			name: "sql/transaction-settings", rule: "LockTx leaves the transaction's settings as they were",
			sessions: 2, play: keepsTransactionSettings,
		},
	)
}

const postgresSettings = `SELECT string_agg(name || '=' || setting, ' ' ORDER BY name) FROM pg_settings
	WHERE name LIKE '%\_timeout' OR name LIKE 'tcp\_keepalives\_%'
	OR name IN ('application_name', 'default_transaction_isolation', 'client_connection_check_interval')`

// tryInSQL takes k in tx as another program would.
func tryInSQL(s *scene, tx *sql.Tx, k keys.Key) bool {
	var arguments string
	if class, id, ok := k.Pair(); ok {
		arguments = fmt.Sprintf("'%d'::int, '%d'::int", class, id)
	} else {
		arguments = fmt.Sprintf("'%v'::bigint", k)
	}
	rows, err := s.exec(tx, "SELECT 1 WHERE pg_try_advisory_xact_lock("+arguments+")").RowsAffected()
	s.must("RowsAffected", err)
	return rows == 1
}

func meetsPlainSQL(s *scene, o *owner) {
	tx := s.begin()
	for _, k := range keysWithExtremeHalves(s) {
		o.takes(shared(k))
		expectEqual(s, "the other program gets the held key", tryInSQL(s, tx, k), false)
		o.releases()
		expectEqual(s, "the other program gets the free key", tryInSQL(s, tx, k), true)
		o.isRefused(shared(k))
	}
}

func keepsTransactionSettings(s *scene) {
	tx, other, k := s.begin(), s.connect("another session"), s.key()
	s.exec(tx, "SET LOCAL lock_timeout = '47s'")
	original := queryText(s, tx, postgresSettings)
	other.takes(exclusive(k))
	for _, wait := range []time.Duration{try, moment} {
		s.expect("LockTx", lockIn(s, tx, k, backend.TxOptions{Wait: wait}), backend.ErrBusy)
		expectEqual(s, "the settings", queryText(s, tx, postgresSettings), original)
	}
	asking := s.start("LockTx", func() error { return lockIn(s, tx, k, backend.TxOptions{Wait: watchdog}) })
	other.awaits(k, writer, waitingWriter)
	other.releases()
	asking.expect(nil)
	expectEqual(s, "the settings", queryText(s, tx, postgresSettings), original)
}
