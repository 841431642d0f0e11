package fault

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/lockkit/lockkit/backend"
	sqlbackend "github.com/lockkit/lockkit/backend/sql"
	"github.com/lockkit/lockkit/test/testenv"
)

// connUser is a caller of LockConn, below the Locker.
type connUser struct {
	*sql.Conn
	s    *site
	b    *sqlbackend.Backend
	opts backend.ConnOptions
}

func (s *site) connUser(db *sql.DB) connUser {
	s.Helper()
	conn, err := db.Conn(s.Context())
	s.must(err)
	s.Cleanup(func() { _ = conn.Close() })
	return connUser{conn, s, sqlbackend.New(db), backend.ConnOptions{DB: db, Lease: defaultLease}}
}

func (u connUser) try(locks []backend.Lock) (backend.Unlock, bool, error) {
	return u.b.LockConn(u.s.Context(), u.Conn, locks, u.opts)
}

func (u connUser) lock(locks []backend.Lock) (unlock func() error) {
	u.s.Helper()
	release, granted, err := u.try(locks)
	if u.s.must(err); !granted {
		u.s.Fatalf("%v is busy", locks)
	}
	return func() error { return release(context.Background()) }
}

func (u connUser) wantRefusal(what string, want error) {
	u.s.Helper()
	_, _, err := u.try(exclusive(contested))
	u.s.wantError(what, err, want)
}

func (s *site) holds(on execer, condition string) bool {
	s.Helper()
	result, err := on.ExecContext(context.Background(), `SELECT WHERE `+condition)
	s.must(err)
	rows, _ := result.RowsAffected()
	return rows == 1
}

func TestConnectionTakesAllOrNone(t *testing.T) {
	t.Parallel()
	onEachDriver(t, func(s *site) {
		db := s.open(testenv.StartPgBouncer(s.T, s.dsn, testenv.SessionMode))
		a, b := s.connUser(db), s.connUser(db)
		unlock := a.lock(exclusive(bystander))
		if _, granted, err := b.try(exclusive(contested, bystander, spare)); granted || err != nil {
			s.Fatalf("a request with a busy key = %t, %v", granted, err)
		}
		s.wantHeld(bystander)
		_, _, err := a.try(exclusive(contested, bystander))
		s.wantError("a request for the connection's own key", err, backend.ErrDeadlock)
		a.opts.Pooled = true
		if _, granted, err := a.try(exclusive(bystander)); granted || err != nil {
			s.Fatalf("a key that came with the pool's connection = %t, %v; want busy", granted, err)
		}
		s.must(unlock())
		unlock = b.lock(exclusive(contested, bystander, spare))
		s.wantHeld(contested, bystander, spare)
		s.must(unlock())
		s.awaitNothingLeft()
	})
}

func TestConnectionLockRefusesTransactionPooling(t *testing.T) {
	t.Parallel()
	for _, setting := range []string{"default_pool_size=1", "server_round_robin=0", "server_round_robin=1"} {
		t.Run(setting, func(t *testing.T) {
			t.Parallel()
			onEachDriver(t, func(s *site) {
				dsn := testenv.StartPgBouncer(s.T, s.dsn, testenv.TransactionMode, setting)
				other := s.open(dsn)
				work := func() error { _, err := other.Exec(`SELECT pg_sleep(0.001)`); return err }
				for round := range 10 {
					if round == 5 {
						s.repeat(work, work, work)
					}
					s.connUser(s.open(dsn)).wantRefusal("LockConn", backend.ErrUnsupported)
				}
				s.wantHeld()
			})
		})
	}
}

func TestConnectionLockRefusesWhatItCannotKeep(t *testing.T) {
	t.Parallel()
	onEachDriver(t, func(s *site) {
		single := s.open(s.dsn)
		single.SetMaxOpenConns(1)
		u := s.connUser(single)
		u.b = sqlbackend.New(single, sqlbackend.Dedicated())
		u.wantRefusal("a pool of one", backend.ErrUnsupported)

		u = s.connUser(s.open(s.dsn))
		s.exec(u, `BEGIN; SET LOCAL work_mem = '77MB'`)
		u.wantRefusal("an open transaction", backend.ErrInvalid)
		if !s.holds(u, `current_setting('work_mem') = '77MB'`) {
			s.Error("the refusal ended the caller's transaction")
		}
		_, _ = u.ExecContext(s.Context(), `SELECT 1/0`)
		u.wantRefusal("a failed transaction", backend.ErrInvalid)
		u.opts.Pooled = true
		u.wantRefusal("a failed transaction from the pool", driver.ErrBadConn)
		s.awaitNothingLeft()
	})
}

func TestCallersThatFillThePoolProbeWithEachOther(t *testing.T) {
	t.Parallel()
	onEachDriver(t, func(s *site) {
		const size = 4
		db := s.open(s.dsn)
		db.SetMaxOpenConns(size)
		var users []connUser
		for range size {
			users = append(users, s.connUser(db))
		}
		began := time.Now()
		var callers sync.WaitGroup
		for i, u := range users {
			callers.Go(func() {
				if _, granted, err := u.try(exclusive(int64(i + 1))); !granted {
					s.Errorf("caller %d was refused: %v", i, err)
				}
			})
		}
		callers.Wait()
		s.inTime("the calls", began, 0)
		s.wantHeld(1, 2, 3, 4)
	})
}

func TestPollsShareOneProbe(t *testing.T) {
	t.Parallel()
	onEachDriver(t, func(s *site) {
		s.exec(s.plainConn(), `SELECT pg_advisory_lock($1)`, contested)
		proxy := s.proxy(s.dsn)
		u := s.connUser(s.open(proxy.DSN()))
		s.must(u.lock(exclusive(spare))())
		before := proxy.RoundTrips()
		if _, granted, err := u.try(exclusive(contested)); granted || err != nil || proxy.RoundTrips()-before > 2 {
			s.Errorf("a poll = %t, %v in %d round trips; want busy in 2", granted, err, proxy.RoundTrips()-before)
		}
	})
}

func TestLastUnlockRestoresTheConnectionsSettings(t *testing.T) {
	t.Parallel()
	onEachDriver(t, func(s *site) {
		const (
			watched = `current_setting('tcp_keepalives_idle') = '9' AND current_setting('idle_session_timeout') = '0'`
			own     = `current_setting('tcp_keepalives_idle') = '77' AND current_setting('idle_session_timeout') = '1h'
				AND current_setting('statement_timeout') = '43s' AND NOT EXISTS (SELECT FROM pg_settings WHERE source = 'session'
				AND name IN ('tcp_keepalives_interval', 'tcp_keepalives_count', 'client_connection_check_interval'))`
		)
		u := s.connUser(s.open(s.dsn))
		s.exec(u, `SET tcp_keepalives_idle = 77; SET idle_session_timeout = '1h'; SET statement_timeout = '43s'`)
		for range 2 {
			first, second := u.lock(exclusive(contested)), u.lock(exclusive(spare))
			if s.must(first()); !s.holds(u, watched) {
				s.Error("the server stopped watching a connection that still holds a lock")
			}
			if s.must(second()); !s.holds(u, own) {
				s.Error("the connection's settings changed")
			}
		}
	})
}

func TestUnlockCopesWithWhatTheHolderDid(t *testing.T) {
	t.Parallel()
	onOwnServer(t, func(s *site, _ *testenv.Server) {
		s.exec(s.admin, `CREATE TABLE orders (id int); CREATE ROLE weak; REVOKE EXECUTE ON FUNCTION pg_advisory_unlock(bigint) FROM PUBLIC`)
		pools := []*sql.DB{s.open(s.dsn)}
		if s.driver == "pgx" {
			pools = append(pools, s.openPgxpool(s.dsn))
		}
		for _, db := range pools {
			for deed, want := range map[string]error{
				`SET search_path = ''`: nil,
				`SET ROLE weak`:        nil,
				`RESET ALL`:            nil,
				`BEGIN; INSERT INTO public.orders VALUES (1); SELECT 1/0`: nil,
				`BEGIN; INSERT INTO public.orders VALUES (1)`:             backend.ErrLost,
				`SELECT pg_advisory_unlock_all()`:                         backend.ErrLost,
				`SELECT pg_advisory_unlock(1)`:                            backend.ErrLost,
				`SELECT pg_terminate_backend(pg_backend_pid())`:           backend.ErrLost,
			} {
				u := s.connUser(db)
				unlock := u.lock(exclusive(contested, spare))
				_, _ = u.ExecContext(s.Context(), deed) // some fail on purpose
				s.wantError("the unlock after "+deed, unlock(), want)
				if _, err := u.ExecContext(s.Context(), `RESET ROLE`); (err == nil) != (want == nil) {
					s.Errorf("after %s the connection's next statement = %v", deed, err)
				}
				_ = u.Close()
				s.awaitNothingLeft()
			}

			u := s.connUser(db)
			unlock := u.lock(exclusive(contested))
			tx, err := u.BeginTx(context.Background(), nil)
			s.must(err)
			s.exec(tx, `INSERT INTO public.orders VALUES (1)`)
			s.wantError("the unlock under a *sql.Tx", receive(s, "the unlock", async(unlock), 0), backend.ErrLost)
			s.wantHeld()
			if tx.Commit() == nil {
				s.Error("the transaction committed without its lock")
			}
			s.awaitNothingLeft()
		}
		if n := ask[int](s, `SELECT count(*) FROM orders`); n != 0 {
			s.Errorf("%d unfinished writes were committed", n)
		}
	})
}

func TestKilledHoldersStatementEndsBeforeItsLock(t *testing.T) {
	t.Parallel()
	onEachDriver(t, func(s *site) {
		s.create(`CREATE TABLE scratch.price AS SELECT 5 AS amount`)
		dsn, cut := s.cable(s.dsn)
		u := s.connUser(s.open(dsn))
		u.lock(exclusive(contested))
		ended := async(func() error {
			_, err := u.ExecContext(context.Background(), `UPDATE scratch.price SET amount = amount * 100 WHERE pg_sleep(60) IS NOT NULL`)
			return err
		})
		s.eventually("the update", func() bool { return ask[int](s, `SELECT count(*)`+otherSessions+` AND wait_event = 'PgSleep'`) == 1 })
		cut()
		began := time.Now()
		<-ended
		s.awaitNothingLeft()
		s.inTime("freeing the lock", began, time.Second)
		if amount := ask[int](s, `SELECT amount FROM scratch.price`); amount != 5 {
			s.Errorf("the amount is %d, want 5", amount)
		}
	})
}

func TestConnectionLockRefusesAHiddenPoolOfOne(t *testing.T) {
	t.Parallel()
	s := newSite(t, "pgx", testenv.BorrowDatabase(t))
	pool, err := pgxpool.New(context.Background(), testenv.WithParam(s.dsn, "pool_max_conns", "1"))
	s.must(err)
	s.Cleanup(pool.Close)
	db := stdlib.OpenDBFromPool(pool)
	s.Cleanup(func() { db.Close() })
	s.connUser(db).wantRefusal("LockConn", backend.ErrUnsupported)
	s.wantHeld()
}
