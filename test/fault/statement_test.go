package fault

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/lockkit/lockkit/advisory"
	"github.com/lockkit/lockkit/backend"
	sqlbackend "github.com/lockkit/lockkit/backend/sql"
	"github.com/lockkit/lockkit/keys"
	"github.com/lockkit/lockkit/test/testenv"
)

// shadow replaces one of the server's own functions in this database, until the
// test ends. The body may call the original, whose name then begins with real_.
func (s *site) shadow(signature, body string) (dsn string) {
	call, _, _ := strings.Cut(signature, " RETURNS ")
	name, _, _ := strings.Cut(call, "(")
	s.exec(s.admin, `ALTER FUNCTION pg_catalog.`+call+` RENAME TO real_`+name+`;
		CREATE FUNCTION pg_catalog.`+signature+` LANGUAGE plpgsql AS $$BEGIN `+body+` END$$`)
	s.Cleanup(func() {
		s.exec(s.admin, `DROP FUNCTION pg_catalog.`+call+`; ALTER FUNCTION pg_catalog.real_`+call+` RENAME TO `+name)
	})
	return s.dsn
}

const poisoned int64 = 99

// afterPoisonedTry returns a DSN on which a try for the poisoned key takes it and then does action.
func (s *site) afterPoisonedTry(action string) (dsn string) {
	s.create(`CREATE SEQUENCE scratch.calls`)
	return s.shadow(`pg_try_advisory_lock(k bigint) RETURNS boolean`, fmt.Sprintf(`
		IF NOT real_pg_try_advisory_lock(k) THEN RETURN false; END IF;
		IF k = %d THEN %s; END IF;
		RETURN true;`, poisoned, action))
}

// lockBeside takes and releases r on the connection that h is on.
func (s *site) lockBeside(h hold, c client, r advisory.Request) error {
	if h.session == nil {
		return viaLock.once(s.Context(), c, r)
	}
	if err := h.session.Lock(s.Context(), r); err != nil {
		return err
	}
	return h.session.Unlock(r)
}

func TestFailedStatementKeepsNothingAndSparesOtherLocks(t *testing.T) {
	t.Parallel()
	inEachStyle(t, waiters, func(s *site, st style) {
		c := s.client(s.afterPoisonedTry(`RAISE 'out of order'`), advisory.WithMaxConns(1))
		h := s.take(c, st, key(contested))
		for _, r := range []advisory.Request{key(poisoned), advisory.All(key(bystander), key(spare).Shared(), key(poisoned))} {
			err := s.lockBeside(h, c, r)
			var server interface{ SQLState() string }
			if !errors.As(err, &server) || server.SQLState() != "P0001" || errors.Is(err, advisory.ErrLost) {
				s.Fatalf("the failed call returned %v, want the server's error", err)
			}
			s.wantHeld(contested)
		}
		s.must(s.lockBeside(h, c, key(spare)))
		s.wantKept(h)
	})
}

func TestLeaseSurvivesAFailedStatement(t *testing.T) {
	t.Parallel()
	inEachStyle(t, waiters, func(s *site, st style) {
		proxy := s.proxy(s.afterPoisonedTry(`RAISE 'out of order'`))
		c := s.client(proxy.DSN(), withShortLease, advisory.WithMaxConns(1))
		h := s.take(c, st, key(contested))
		if s.lockBeside(h, c, key(poisoned)) == nil {
			s.Fatal("the statement did not fail")
		}
		s.cutOff(proxy, h, shortLease)

		// Again, with the silence between the failure and its repair.
		h = s.take(c, st, key(contested))
		sent := proxy.SilenceAfter(testenv.Containing(fmt.Sprintf("'%d'", poisoned)))
		failed := async(func() error { return s.lockBeside(h, c, key(poisoned)) })
		receive(s, "the failing statement", sent, 0)
		s.cutOff(proxy, h, shortLease)
		if receive(s, "the failing call", failed, shortLease) == nil {
			s.Error("the statement did not fail")
		}
	})
}

func TestStatementCancelledByAnOperatorIsRetried(t *testing.T) {
	t.Parallel()
	inEachStyle(t, waiters, func(s *site, st style) {
		dsn := s.afterPoisonedTry(`IF nextval('scratch.calls') = 1 THEN PERFORM pg_sleep(60); END IF`)
		c := s.client(dsn, advisory.WithMaxConns(1))
		h := s.take(c, st, key(contested))
		result := async(func() error { return s.lockBeside(h, c, advisory.All(key(bystander), key(poisoned))) })
		s.eventually("a statement to cancel", func() bool {
			return ask[int](s, `SELECT count(pg_cancel_backend(pid))`+otherSessions+` AND wait_event = 'PgSleep'`) > 0
		})
		s.must(receive(s, "the cancelled call", result, 0))
		s.wantHeld(contested)
		s.wantKept(h)
	})
}

func TestRepeatedCancelsHarmNoHolderAndNoWaiter(t *testing.T) {
	t.Parallel()
	onEachDriver(t, func(s *site) {
		c, rival := s.client(s.dsn), s.client(s.dsn)
		lock, session := s.take(c, viaLock, key(contested)), s.take(c, viaSession, key(bystander))
		behindLock := s.start(s.Context(), rival, viaSession, key(contested))
		behindSession := s.start(s.Context(), rival, viaLock, key(bystander))
		s.awaitWaiter(contested)
		s.awaitWaiter(bystander)

		stop := s.repeat(func() error {
			time.Sleep(5 * time.Millisecond)
			return viaLock.once(context.Background(), c, key(spare))
		}, func() error {
			time.Sleep(20 * time.Millisecond)
			_, err := s.admin.Exec(`SELECT pg_cancel_backend(pid)` + otherSessions + ` AND application_name LIKE 'lockkit %'`)
			return err
		})
		s.stillWaiting(3*heartbeat, behindLock, behindSession)
		stop()
		s.wantKept(lock)
		s.wantKept(session)
		s.wantKept(s.granted(behindLock, 0))
		s.wantKept(s.granted(behindSession, 0))
		s.wantHeld()
	})
}

// useEverySessionStatement makes each kind of call on sessions of b. Keys, times
// and sizes depend on round, which is at least 1. Another holds the contested key.
func (s *site) useEverySessionStatement(b *sqlbackend.Backend, round int) {
	s.Helper()
	c, err := b.Connect(s.Context(), defaultLease+time.Duration(round)*time.Hour)
	s.must(err)
	extremes := []int64{math.MinInt64, math.MaxInt64, -1, 0, math.MinInt32, 1 << 31}
	bits := extremes[round%len(extremes)]
	for _, mode := range []backend.Mode{backend.Exclusive, backend.Shared} {
		for _, k := range []keys.Key{keys.Int64(bits), keys.Pair(int32(bits>>32), int32(bits))} {
			l := backend.Lock{Key: k, Mode: mode}
			s.cycle(c, []backend.Lock{l})
			if won, err := c.Wait(l, []time.Duration{backend.Forever, time.Duration(round)}[round%2], time.Duration(round)*time.Second); !won {
				s.Fatalf("waiting for the free lock %v: %v", l, err)
			}
			s.must(c.Apply([]backend.Lock{l}, nil, nil))
		}
	}
	var mixed []backend.Lock
	for i := range 20 { // enough for statements to be prepared
		s.cycle(c, exclusive(int64(100*round+i)))
		s.cycle(c, exclusive(int64(100*round+i), -int64(100*round+i)))
		mixed = append(mixed, backend.Lock{Key: keys.Pair(int32(round), int32(i)), Mode: backend.Mode((round >> (i % 3)) & 1)})
		s.cycle(c, mixed)
		s.cycle(c, append(exclusive(spare), mixed[:min(i+1, 3)]...))
	}
	if won, err := c.Wait(exclusive(contested)[0], time.Duration(round)*time.Millisecond, 0); won || err != nil {
		s.Fatalf("waiting for a busy lock = %v, %v", won, err)
	}
	pid, err := c.PID()
	s.must(err)
	s.must(c.Interrupt(pid+round, keys.Int64(bits)))
	s.must(c.Apply(nil, nil, nil))
	s.must(c.Renew())
	_, err = c.Clock()
	s.must(err)
	s.must(c.Close())
	if server, err := b.Primary(s.Context()); err != nil || server != c.Origin().Server {
		s.Fatalf("Primary = %q, %v; want %q", server, err, c.Origin().Server)
	}
}

func TestSessionsUseAFixedSetOfStatements(t *testing.T) {
	t.Parallel()
	onOwnServer(t, func(s *site, _ *testenv.Server) {
		s.exec(s.admin, `CREATE EXTENSION pg_stat_statements`)
		s.exec(s.plainConn(), `SELECT pg_advisory_lock($1)`, contested)
		db := s.open(s.dsn)
		statements := func(round int) []string {
			b := sqlbackend.New(db, sqlbackend.WithIdentity(strings.Repeat("x", 9*round)))
			s.useEverySessionStatement(b, round)
			s.must(s.connect(b).Close()) // a later pin differs from the first
			// Left out is the one form of a pin that only a slow run would reach.
			return strings.Split(ask[string](s, `SELECT string_agg(queryid || query, '~') FROM pg_stat_statements
				WHERE query NOT LIKE '%pg_stat_statements%' AND query NOT LIKE '%generate_series%NOT EXISTS%'`), "~")
		}
		known := statements(1)
		s.Logf("%d statements", len(known))
		for round := 2; round <= 7; round++ {
			for _, statement := range statements(round) {
				if !slices.Contains(known, statement) {
					s.Fatalf("round %d added the statement %s", round, statement)
				}
			}
		}
	}, "shared_preload_libraries=pg_stat_statements", "pg_stat_statements.track=all")
}

func TestUsersObjectsChangeNoStatementOfASession(t *testing.T) {
	t.Parallel()
	onEachDriver(t, func(s *site) {
		s.create(shadowTheCatalog)
		db := s.open(testenv.WithParam(s.dsn, "search_path", "scratch,pg_catalog"))
		s.exec(db, `CREATE TEMPORARY TABLE pg_locks (); CREATE TEMPORARY TABLE text (); CREATE TEMPORARY TABLE int8 ()`)
		plain, b := s.plainConn(), sqlbackend.New(db)
		s.exec(plain, `SELECT pg_advisory_lock($1)`, contested)
		s.useEverySessionStatement(b, 1)

		// An interrupt, and the repair after a failure.
		c, other := s.connect(b), s.connect(b)
		waited := async(func() error { _, err := c.Wait(exclusive(contested)[0], backend.Forever, 0); return err })
		pid := s.awaitWaiter(contested)
		s.must(other.Interrupt(pid, keys.Int64(contested)))
		s.must(receive(s, "the interrupted wait", waited, 0))
		s.shadow(`pg_try_advisory_lock(int, int) RETURNS boolean`, `RAISE 'out of order';`)
		err := c.Apply(nil, append(exclusive(spare), backend.Lock{Key: keys.Pair(1, 1)}), make([]bool, 2))
		if err == nil || errors.Is(err, backend.ErrLost) || !strings.Contains(err.Error(), "out of order") {
			s.Errorf("the failed batch = %v, want the server's error", err)
		}
		s.wantHeld(contested)
	})
}

// An overload needs no search_path to win, where a literal has no type.
func TestApplicationsOverloadTakesNoLockInTheLibrarysPlace(t *testing.T) {
	t.Parallel()
	onEachDriver(t, func(s *site) {
		s.create(`CREATE FUNCTION scratch.pg_try_advisory_lock(text) RETURNS boolean
			LANGUAGE sql AS 'SELECT pg_try_advisory_lock(hashtext($1))'`)
		s.take(s.client(s.dsn), viaDoTx, key(contested))
		c := s.client(testenv.WithParam(s.dsn, "search_path", "scratch"))
		s.wantError("the try", viaLock.once(s.Context(), c, key(contested).Within(0)), advisory.ErrBusy)
	})
}
