package fault

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/lockkit/lockkit/backend"
	sqlbackend "github.com/lockkit/lockkit/backend/sql"
	"github.com/lockkit/lockkit/test/testenv"
)

// connect opens a session that lasts until it is closed, or the test ends.
func (s *site) connect(b backend.Backend) backend.Conn {
	s.Helper()
	c, _ := s.connectToLose(b)
	return c
}

// connectToLose also returns what a Locker calls when the session's lease runs out.
func (s *site) connectToLose(b backend.Backend) (c backend.Conn, giveUp func()) {
	s.Helper()
	ctx, cancel := context.WithCancelCause(context.Background())
	c, err := b.Connect(ctx, time.Minute)
	s.must(err)
	s.Cleanup(func() {
		_ = c.Close()
		cancel(nil)
	})
	return c, func() { cancel(backend.ErrLost) }
}

func (s *site) takeAll(c backend.Conn, locks []backend.Lock) {
	s.Helper()
	granted := make([]bool, len(locks))
	if s.must(c.Apply(nil, locks, granted)); slices.Contains(granted, false) {
		s.Fatalf("of %v, the server granted %v", locks, granted)
	}
}

func (s *site) cycle(c backend.Conn, locks []backend.Lock) {
	s.Helper()
	s.takeAll(c, locks)
	s.must(c.Apply(locks, nil, nil))
}

// fillIdle leaves n idle connections in db.
func (s *site) fillIdle(db *sql.DB, n int) {
	s.Helper()
	db.SetMaxIdleConns(n)
	for _, conn := range s.borrow(db, n) {
		s.exec(conn, `SELECT 1`)
		s.must(conn.Close())
	}
}

func TestOccasionalLockTakesThreeRoundTrips(t *testing.T) {
	t.Parallel()
	onEachDriver(t, func(s *site) {
		proxy := s.proxy(s.dsn)
		b := sqlbackend.New(s.open(proxy.DSN()))
		s.eventually("three round trips", func() bool { // pgx adds a ping after a pause
			before := proxy.RoundTrips()
			c := s.connect(b)
			s.takeAll(c, exclusive(contested))
			s.must(c.Close())
			s.wantHeld()
			return proxy.RoundTrips()-before == 3
		})
	})
}

func TestLockConnectionShowsApplicationAndIdentity(t *testing.T) {
	t.Parallel()
	host, _ := os.Hostname()
	byDefault := fmt.Sprintf("lockkit %d@%s", os.Getpid(), host)
	a, i := strings.Repeat("a", 63), strings.Repeat("i", 500)
	onEachDriver(t, func(s *site) {
		for _, c := range []struct {
			application string
			opt         sqlbackend.Option
			want        string
		}{
			{"", nil, byDefault[:min(63, len(byDefault))]},
			{"billing", sqlbackend.WithIdentity("pod-7"), "billing pod-7"},
			{"billing", sqlbackend.WithIdentity(""), "billing"},
			{"", sqlbackend.WithIdentity(`o'brien \ $$ %d @left; --`), `lockkit o'brien \ $$ %d @left; --`},
			{"", sqlbackend.WithIdentity("é\x00\xff\n."), "lockkit ????."},
			{"billing", sqlbackend.WithIdentity(i), "billing " + i[:55]},
			{a, sqlbackend.WithIdentity("pod-7"), a[:57] + " pod-7"},
			{a, sqlbackend.WithIdentity(i), a[:31] + " " + i[:31]},
		} {
			db := s.open(testenv.WithParam(s.dsn, "application_name", c.application))
			session := s.connect(sqlbackend.New(db, c.opt))
			pid, err := session.PID()
			s.must(err)
			const nameOf = `SELECT application_name FROM pg_stat_activity WHERE pid = $1`
			if got := ask[string](s, nameOf, pid); got != c.want {
				s.Errorf("the pinned connection is named %q, want %q", got, c.want)
			}
			s.must(session.Close())
			if got := ask[string](s, nameOf, pid); got != c.application {
				s.Errorf("the connection went back as %q, want %q", got, c.application)
			}
			s.must(db.Close())
		}
	})
}

func TestPinRestoresWhatTheApplicationSet(t *testing.T) {
	t.Parallel()
	onEachDriver(t, func(s *site) {
		db := s.open(s.dsn)
		s.exec(db, `SET idle_in_transaction_session_timeout = '47s'; SET application_name = 'it''s mine'`)
		before := s.sessionStates(db, 1, ``)
		c := s.connect(sqlbackend.New(db))
		s.must(c.Renew())
		s.must(c.Close())
		if after := s.sessionStates(db, 1, ``); fmt.Sprint(after) != fmt.Sprint(before) {
			s.Errorf("the session was\n%v\nand is\n%v", before, after)
		}
	})
}

func TestSessionDescribesItsServer(t *testing.T) {
	t.Parallel()
	onEachDriver(t, func(s *site) {
		db := s.open(s.dsn)
		b := sqlbackend.New(db)
		c := s.connect(b)
		if got, want := c.Limits(), (backend.Limits{
			LockTable:       ask[int](s, `SELECT current_setting('max_locks_per_transaction')::int * 400`),
			DeadlockTimeout: time.Second, HarmlessWait: time.Second / 2,
		}); got != want {
			s.Errorf("Limits = %+v, want %+v", got, want)
		}
		const clock = `SELECT (extract(epoch FROM clock_timestamp()) * 1e6)::int8`
		before := ask[int64](s, clock)
		if now, err := c.Clock(); err != nil || now <= before || now >= ask[int64](s, clock) {
			s.Errorf("Clock = %d, %v; want just after %d", now, err, before)
		}
		s.must(c.Close())

		s.exec(db, `SET deadlock_timeout = '2min'; SET TimeZone = 'Asia/Kathmandu'`)
		again, elsewhere := s.connect(b), s.connect(sqlbackend.New(s.open(testenv.WithParam(s.dsn, "dbname", "postgres"))))
		if got := again.Limits().HarmlessWait; got != time.Minute {
			s.Errorf("after a change of deadlock_timeout, HarmlessWait = %v", got)
		}
		if server := c.Origin().Server; server == "" || again.Origin().Server != server || elsewhere.Origin().Server == server {
			s.Errorf("the server is %q, then %q, and another database is %q", server, again.Origin().Server, elsewhere.Origin().Server)
		}
	})
}

func TestWaitTellsInspectOfEarlierSlices(t *testing.T) {
	t.Parallel()
	onEachDriver(t, func(s *site) {
		b := sqlbackend.New(s.open(s.dsn))
		holder, c := s.connect(b), s.connect(b)
		s.takeAll(holder, exclusive(contested))
		done := async(func() error { _, err := c.Wait(exclusive(contested)[0], backend.Forever, time.Hour); return err })
		s.awaitWaiter(contested)
		entries, err := b.Inspect(s.Context(), contestedKey)
		if err != nil || !slices.ContainsFunc(entries, func(e backend.Entry) bool {
			return time.Since(e.WaitingSince).Round(10*time.Minute) == time.Hour
		}) {
			s.Errorf("Inspect = %+v, %v; want a wait of an hour", entries, err)
		}
		s.must(holder.Close())
		s.must(receive(s, "the wait", done, 0))
	})
}

func TestOriginTellsOfAFullPooler(t *testing.T) {
	t.Parallel()
	onEachDriver(t, func(s *site) {
		dsn := testenv.StartPgBouncer(s.T, s.dsn, testenv.TransactionMode, "default_pool_size=1")
		first, db := s.connect(sqlbackend.New(s.open(dsn))), s.open(dsn)
		freed := async(func() error {
			s.eventually("the second login", func() bool { return db.Stats().InUse == 1 })
			time.Sleep(time.Second)
			return first.Close()
		})
		if queued := s.connect(sqlbackend.New(db)).Origin().Queued; queued < patience {
			s.Errorf("Queued = %v, want about a second", queued)
		}
		s.must(receive(s, "the first session's end", freed, 0))
	})
}

func TestConnectOnAClosedPoolSaysSo(t *testing.T) {
	t.Parallel()
	onEachDriver(t, func(s *site) {
		db := s.open(s.dsn)
		s.must(db.Close())
		_, err := sqlbackend.New(db).Connect(s.Context(), defaultLease)
		s.wantError("Connect", err, backend.ErrClosed)
	})
}

func TestCallOnPgxEndsWhenItsSessionIsGivenUp(t *testing.T) {
	t.Parallel()
	for name, call := range map[string]func(backend.Conn) error{
		"release": func(c backend.Conn) error { return c.Apply(exclusive(contested), nil, nil) },
		"batch":   func(c backend.Conn) error { return c.Apply(nil, exclusive(5, 6, 7, 8, 9), make([]bool, 5)) },
		"ping":    func(c backend.Conn) error { return c.Apply(nil, nil, nil) },
		"Wait":    func(c backend.Conn) error { _, err := c.Wait(exclusive(spare)[0], time.Second, 0); return err },
		"Clock":   func(c backend.Conn) error { _, err := c.Clock(); return err },
		"Renew":   backend.Conn.Renew,
		"Close":   backend.Conn.Close,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSite(t, "pgx", testenv.BorrowDatabase(t))
			proxy := s.proxy(s.dsn)
			db := s.open(proxy.DSN())
			c, giveUp := s.connectToLose(sqlbackend.New(db))
			s.takeAll(c, exclusive(contested))
			sent := proxy.SilenceAfter(testenv.Containing("lockkit"))
			result := async(func() error { return call(c) })
			receive(s, "the call on the wire", sent, 0)
			giveUp()
			s.wantError(name, receive(s, name, result, 0), backend.ErrLost)
			s.wantError("Close", receive(s, "Close", async(c.Close), 0), backend.ErrLost)
			if inUse := db.Stats().InUse; inUse != 0 {
				s.Errorf("%d connections are still in use", inUse)
			}
		})
	}
}

func TestConnectAfterASilenceTriesNoIdleConnection(t *testing.T) {
	t.Parallel()
	onEachDriver(t, func(s *site) {
		proxy := s.proxy(s.dsn)
		db := s.open(proxy.DSN())
		s.fillIdle(db, 6)
		b := sqlbackend.New(db)
		_, giveUp := s.connectToLose(b)
		time.Sleep(1100 * time.Millisecond) // pgx pings a connection that has been idle for a second
		proxy.SilenceOpen()
		giveUp()
		s.cycle(receive(s, "a new session", async(func() backend.Conn { return s.connect(b) }), 0), exclusive(contested))
		if idle := db.Stats().Idle; idle != 0 {
			s.Errorf("%d silent connections are left in the pool", idle)
		}
	})
}

// carelessPooler has one server session. Like Odyssey with pool_discard off,
// it only rolls back when a client goes, and gives the session to the next.
type carelessPooler struct {
	driver.Conn
	driver.ExecerContext
	driver.ConnPrepareContext
}

func (p *carelessPooler) Connect(context.Context) (driver.Conn, error) { return p, nil }
func (p *carelessPooler) Driver() driver.Driver                        { return nil }
func (p *carelessPooler) Close() error {
	_, err := p.ExecContext(context.Background(), "ROLLBACK", nil)
	return err
}

func TestPinFreesWhatADeadClientLeftOnAPoolersSession(t *testing.T) {
	t.Parallel()
	onEachDriver(t, func(s *site) {
		session, err := s.open(s.dsn).Driver().Open(testenv.WithParam(s.dsn, "application_name", "billing"))
		s.must(err)
		s.Cleanup(func() { session.Close() })
		process := func() *sql.DB {
			db := sql.OpenDB(&carelessPooler{session, session.(driver.ExecerContext), session.(driver.ConnPrepareContext)})
			db.SetMaxOpenConns(1)
			s.Cleanup(func() { db.Close() })
			return db
		}
		survivor := process()
		before := s.sessionStates(survivor, 1, ``)

		killed, kill := s.connectToLose(sqlbackend.New(process()))
		s.takeAll(killed, exclusive(contested))
		kill()
		s.wantError("Close", killed.Close(), backend.ErrLost)
		s.wantHeld(contested)

		next := s.connect(sqlbackend.New(survivor))
		s.wantHeld()
		s.must(next.Close())
		if after := s.sessionStates(survivor, 1, ``); fmt.Sprint(after) != fmt.Sprint(before) {
			s.Errorf("the session was\n%v\nand is\n%v", before, after)
		}
	})
}
