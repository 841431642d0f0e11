package fault

import (
	"database/sql"
	"testing"
	"time"

	sqlbackend "github.com/lockkit/lockkit/backend/sql"
	"github.com/lockkit/lockkit/test/testenv"
)

// outlast has holders and waiters of each style live through many of a hostile
// pool's timeouts, and then change places.
func (s *site) outlast(open func() *sql.DB, styles []style) {
	holding, waiting := s.clientOn(open()), s.clientOn(open())
	var (
		holds []hold
		waits []waiter
		ids   []int64
	)
	for i, st := range styles {
		id := contested + int64(i)
		ids = append(ids, id)
		holds = append(holds, s.take(holding, holders[i], key(id)))
		waits = append(waits, s.start(s.Context(), waiting, st, key(id)))
	}
	s.stillWaiting(4*heartbeat, waits...)
	for i := range holds {
		s.wantKept(holds[i])
		holds[i] = s.granted(waits[i], 0)
	}
	s.stillWaiting(2 * heartbeat)
	s.wantHeld(ids...)
	for _, h := range holds {
		s.wantKept(h)
	}
	s.wantHeld()
}

func TestHoldersAndWaitersOutlastServerSettings(t *testing.T) {
	t.Parallel()
	const short = "400" // milliseconds: less than a heartbeat, and than a slice of waiting
	for _, setting := range []struct {
		name, value string
		waiters     []style
	}{
		{"statement_timeout", short, allWaiters},
		{"lock_timeout", "1", allWaiters},
		{"idle_session_timeout", short, allWaiters},
		{"idle_in_transaction_session_timeout", short, waiters}, // it rightly ends the caller's own idle transaction
		{"default_transaction_isolation", "serializable", allWaiters},
		{"default_transaction_read_only", "on", allWaiters},
	} {
		t.Run(setting.name, func(t *testing.T) {
			t.Parallel()
			onEachDriver(t, func(s *site) {
				s.outlast(func() *sql.DB { return s.open(testenv.WithParam(s.dsn, setting.name, setting.value)) }, setting.waiters)
			})
		})
	}
}

func TestHoldersAndWaitersOutlastThePoolsLifetimes(t *testing.T) {
	t.Parallel()
	onEachDriver(t, func(s *site) {
		s.outlast(func() *sql.DB {
			db := s.open(s.dsn)
			db.SetConnMaxLifetime(50 * time.Millisecond)
			db.SetConnMaxIdleTime(50 * time.Millisecond)
			return db
		}, allWaiters)
	})
	t.Run("pgxpool", func(t *testing.T) {
		t.Parallel()
		s := newSite(t, "pgx", testenv.BorrowDatabase(t))
		dsn := s.dsn
		for _, param := range []string{"pool_max_conn_lifetime", "pool_max_conn_idle_time", "pool_health_check_period"} {
			dsn = testenv.WithParam(dsn, param, "400ms")
		}
		s.outlast(func() *sql.DB { return s.openPgxpool(dsn) }, allWaiters)
	})
}

func TestLiveHolderOutlastsItsLease(t *testing.T) {
	t.Parallel()
	onEachDriver(t, func(s *site) {
		c := s.client(s.dsn, withShortLease)
		lock, session := s.take(c, viaLock, key(contested)), s.take(c, viaSession, key(bystander))
		s.stillWaiting(2*shortLease, s.start(s.Context(), s.client(s.dsn, withShortLease), viaLock, key(contested)))
		s.wantKept(lock)
		s.wantKept(session)
	})
}

func TestSessionOutlastsATransactionTimeout(t *testing.T) {
	t.Parallel()
	onEachDriver(t, func(s *site) {
		setting := "transaction_timeout"
		if ask[int](s, `SHOW server_version_num`) < 170000 {
			setting = "idle_in_transaction_session_timeout" // the only such timeout before 17
		}
		const timeout = 500 * time.Millisecond
		s.exec(s.plainConn(), `SELECT pg_advisory_lock($1)`, contested)
		c := s.connect(sqlbackend.New(s.open(testenv.WithParam(s.dsn, setting, timeout.String()))))
		time.Sleep(2 * timeout)
		if won, err := c.Wait(exclusive(contested)[0], 2*timeout, 0); won || err != nil {
			s.Fatalf("Wait = %v, %v; want it to run out", won, err)
		}
		s.must(c.Close())
	})
}
