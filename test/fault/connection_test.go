package fault

import (
	"context"
	"database/sql"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/lockkit/lockkit/advisory"
	"github.com/lockkit/lockkit/test/testenv"
)

// onEachPool is onEachDriver with a third kind of pool: a pgxpool under database/sql.
func onEachPool(t *testing.T, test func(s *site, open func(dsn string) *sql.DB)) {
	onEachDriver(t, func(s *site) { test(s, s.open) })
	t.Run("pgxpool", func(t *testing.T) {
		t.Parallel()
		s := newSite(t, "pgx", testenv.BorrowDatabase(t))
		test(s, s.openPgxpool)
	})
}

// everydayUse makes c do all that an application would on a healthy database,
// with busy locks, timeouts and cancelled waits. It leaves nothing held.
func (s *site) everydayUse(c client) {
	s.Helper()
	ctx, plain := s.Context(), s.plainConn()
	for range 20 { // enough for statements to be prepared
		s.must(viaLock.once(ctx, c, key(spare)))
	}
	both := advisory.All(key(contested), key(bystander).Shared())
	for name, call := range c.calls(both) {
		if err := call(ctx); err != nil {
			s.Fatalf("%s: %v", name, err)
		}
	}
	reader := s.take(c, viaLock, key(spare).Shared())
	time.Sleep(10 * time.Millisecond) // a late reader looks for writers first
	s.must(viaLock.once(ctx, c, key(spare).Shared()))
	s.wantKept(reader)

	for _, st := range allWaiters {
		s.exec(plain, `SELECT pg_advisory_lock($1)`, contested)
		s.wantError(st.name, st.once(ctx, c, both.Within(0)), advisory.ErrBusy)
		s.wantError(st.name, st.once(ctx, c, both.Within(100*time.Millisecond)), advisory.ErrBusy)
		if st.name != viaDoTx.name { // the driver cancels a transaction's statement, which is logged and may cost the connection
			s.wantError(st.name, st.once(s.timeout(patience), c, both), context.DeadlineExceeded)
			s.awaitEmptyQueue(contested, 2*time.Second)

			cancellable, cancel := context.WithCancel(ctx)
			w := s.start(cancellable, c, st, both)
			s.awaitWaiter(contested)
			cancel()
			s.wantError(st.name, s.refused(w, 0), context.Canceled)
		}
		s.awaitEmptyQueue(contested, 2*time.Second)

		w := s.start(ctx, c, st, both)
		s.stillWaiting(heartbeat, w)
		s.exec(plain, `SELECT pg_advisory_unlock($1)`, contested)
		s.wantKept(s.granted(w, 0))
	}
}

const sessionStateSQL = `/* audit */ SELECT pg_backend_pid(), concat_ws(E'\n',
	(SELECT string_agg(name || ' = ' || setting || ' from ' || source, E'\n') FROM pg_settings WHERE name NOT LIKE 'transaction\_%' AND name NOT LIKE 'plpgsql.%'),
	(SELECT string_agg('prepared ' || statement, E'\n') FROM pg_prepared_statements WHERE statement NOT LIKE '/* audit */%'),
	(SELECT string_agg('lock ' || objid, E'\n') FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()))`

// sessionStates lists the settings, prepared statements and locks of n server
// sessions behind db, by pid. It runs setUp in each first.
func (s *site) sessionStates(db *sql.DB, n int, setUp string) map[int][]string {
	s.Helper()
	states := make(map[int][]string)
	conns := s.borrow(db, n)
	for _, conn := range conns {
		s.exec(conn, `BEGIN; `+setUp) // makes a pooler use n sessions
		var (
			pid   int
			state string
		)
		s.must(conn.QueryRowContext(s.Context(), sessionStateSQL).Scan(&pid, &state))
		states[pid] = strings.Split(state, "\n")
	}
	for _, conn := range conns {
		s.exec(conn, `COMMIT`)
		s.must(conn.Close())
	}
	return states
}

const auditedSessions = 8

// wantSessionsUnchanged looks through audit at the server sessions that db uses, before and after.
func (s *site) wantSessionsUnchanged(db, audit *sql.DB, n int) {
	before := s.sessionStates(audit, n, `SET statement_timeout = '47s'; SET plan_cache_mode = force_custom_plan`)
	c := s.clientOn(db)
	s.everydayUse(c)
	s.eventually("every connection to be returned", func() bool { return db.Stats().InUse == 0 })
	s.awaitNothingLeft()

	after := s.sessionStates(audit, n, ``)
	if was, now := slices.Sorted(maps.Keys(before)), slices.Sorted(maps.Keys(after)); !slices.Equal(was, now) {
		s.Errorf("the pool had sessions %v and now has %v: some were destroyed", was, now)
	}
	for pid, lines := range after {
		for _, line := range lines {
			if was, known := before[pid]; known && !slices.Contains(was, line) {
				s.Errorf("session %d was left with: %s", pid, line)
			}
		}
	}
}

func TestConnectionsReturnAsTheyCame(t *testing.T) {
	t.Parallel()
	onEachPool(t, func(s *site, open func(string) *sql.DB) {
		db := open(s.dsn)
		db.SetMaxOpenConns(auditedSessions)
		db.SetMaxIdleConns(auditedSessions)
		s.wantSessionsUnchanged(db, db, auditedSessions)
	})
	t.Run("transaction pooling", func(t *testing.T) {
		t.Parallel()
		onEachDriver(t, func(s *site) {
			dsn := testenv.StartPgBouncer(s.T, s.dsn, testenv.TransactionMode, fmt.Sprint("default_pool_size=", auditedSessions))
			s.wantSessionsUnchanged(s.open(dsn), testenv.Open(s.T, "postgres", dsn), auditedSessions)
		})
	})
}

func TestCloseFreesLocksBeforeConnectionsReturn(t *testing.T) {
	t.Parallel()
	onEachPool(t, func(s *site, open func(string) *sql.DB) {
		c := s.clientOn(open(s.dsn))
		s.take(c, viaLock, key(contested))
		s.must(s.take(c, viaSession, key(bystander)).session.Close())
		s.wantHeld(contested)
		s.must(c.Close())
		s.wantHeld()
	})
}

func TestConnectionThatCannotBeUnlockedIsDestroyed(t *testing.T) {
	t.Parallel()
	onEachPool(t, func(s *site, open func(string) *sql.DB) {
		dsn := s.shadow(`pg_advisory_unlock_all() RETURNS void`, `RAISE 'out of order';`)
		h := s.take(s.clientOn(open(dsn)), viaSession, key(contested))
		s.wantError("Close", h.session.Close(), advisory.ErrLost)
		closed := time.Now()
		s.awaitNothingLeft()
		s.inTime("freeing the lock", closed, 0)
	})
}

func TestLockLeftOnAPooledConnectionIsNeitherGrantedNorReleased(t *testing.T) {
	t.Parallel()
	check := func(s *site, db *sql.DB) {
		s.exec(db, fmt.Sprintf(`SELECT pg_advisory_lock(%d)`, contested))
		owner := s.holderOf(contested)
		for _, st := range waiters {
			c := s.clientOn(db)
			for range 2 { // a backend's first pin differs from the rest
				s.wantError(st.name, st.once(s.Context(), c, key(contested).Within(0)), advisory.ErrBusy)
				s.must(st.once(s.Context(), c, key(spare)))
				s.eventually("every connection to be returned", func() bool { return db.Stats().InUse == 0 })
			}
			s.must(c.Close())
			if now := s.holderOf(contested); now != owner {
				s.Fatalf("the lock moved from session %d to %d", owner, now)
			}
		}
	}
	onEachPool(t, func(s *site, open func(string) *sql.DB) { check(s, open(s.dsn)) })
	throughPgBouncer(t, func(s *site, dsn string) { check(s, s.open(dsn)) })
}

func TestOwnersOnOneConnectionExcludeEachOther(t *testing.T) {
	t.Parallel()
	onEachDriver(t, func(s *site) {
		c := s.client(s.dsn, advisory.WithMaxConns(1))
		h := s.take(c, viaLock, key(contested))
		s.wantError("a second owner's try", viaLock.once(s.Context(), c, key(contested).Within(0)), advisory.ErrBusy)
		w := s.start(s.Context(), c, viaDo, key(contested))
		s.stillWaiting(patience, w)
		s.wantKept(h)
		s.wantKept(s.granted(w, 0))
		s.wantHeld()
	})
}

func TestCancelledCallsCostOtherOwnersNothing(t *testing.T) {
	t.Parallel()
	onEachDriver(t, func(s *site) {
		s.take(s.client(s.dsn), viaLock, key(contested))
		proxy := s.proxy(s.dsn)
		proxy.SetDelay(20 * time.Millisecond) // so that contexts end while statements are on the wire
		c := s.client(proxy.DSN(), advisory.WithMaxConns(1))
		lock, session := s.take(c, viaLock, key(bystander)), s.take(c, viaSession, key(spare))
		for i := range 10 {
			d := time.Duration(1+10*i) * time.Millisecond
			s.wantError("Lock", viaLock.once(s.timeout(d), c, key(contested)), context.DeadlineExceeded)
			s.wantError("Session.Lock", session.session.Lock(s.timeout(d), key(contested)), context.DeadlineExceeded)
		}
		s.awaitEmptyQueue(contested, 2*time.Second)
		s.wantHeld(contested, bystander, spare)
		s.wantKept(lock)
		s.wantKept(session)
	})
}

func TestEverydayUseLeavesTheServersLogEmpty(t *testing.T) {
	t.Parallel()
	onOwnServer(t, func(s *site, server *testenv.Server) {
		startUp := server.Log()
		c := s.client(s.dsn)
		s.everydayUse(c)

		h := s.take(s.client(s.dsn), viaLock, key(contested))
		s.take(c, viaLock, key(bystander))
		w := s.start(s.Context(), c, viaLock, key(contested))
		s.awaitWaiter(contested)
		s.must(c.Close())
		s.wantError("a wait that Close ends", s.refused(w, 0), advisory.ErrClosed)
		s.wantKept(h)
		s.awaitNothingLeft()
		if logged := strings.TrimPrefix(server.Log(), startUp); logged != "" {
			s.Errorf("the server logged:\n%s", logged)
		}
	})
}
