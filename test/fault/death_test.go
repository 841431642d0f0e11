package fault

import (
	"context"
	"database/sql"
	"flag"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/lockkit/lockkit/backend"
	sqlbackend "github.com/lockkit/lockkit/backend/sql"
	"github.com/lockkit/lockkit/keys"
	"github.com/lockkit/lockkit/test/testenv"
)

var deathRounds = flag.Int("deaths", 2, "how often each way of ending a holder is tried")

func exclusive(ids ...int64) (locks []backend.Lock) {
	for _, id := range ids {
		locks = append(locks, backend.Lock{Key: keys.Int64(id)})
	}
	return locks
}

var contestedKey = []keys.Key{keys.Int64(contested)}

// pinOn opens a session below the Locker. It is closed with the test.
func (s *site) pinOn(db *sql.DB, lease time.Duration) backend.Conn {
	s.Helper()
	c, err := sqlbackend.New(db).Connect(context.Background(), lease)
	s.must(err)
	s.Cleanup(func() { _ = c.Close() })
	return c
}

func (s *site) pinHolding(db *sql.DB, lease time.Duration) backend.Conn {
	s.Helper()
	c, granted := s.pinOn(db, lease), []bool{false}
	if s.must(c.Apply(nil, exclusive(contested), granted)); !granted[0] {
		s.Fatal("the key is busy")
	}
	return c
}

func (s *site) seeHolder(c backend.Conn) []backend.Entry {
	s.Helper()
	seen, err := c.Inspect(contestedKey)
	if s.must(err); len(seen) != 1 {
		s.Fatalf("Inspect = %+v, want one holder", seen)
	}
	return seen
}

// takesForDead queues behind the holder as a Locker does, lets end remove it, and asks at once.
func (s *site) takesForDead(successor backend.Conn, end func(pid int)) bool {
	s.Helper()
	seen := s.seeHolder(successor)
	var died []int
	result := async(func() error {
		if _, err := successor.Wait(exclusive(contested)[0], testenv.Timeout, 0); err != nil {
			return err
		}
		var err error
		died, err = successor.Died(seen)
		return err
	})
	s.awaitWaiter(contested)
	end(seen[0].PID)
	s.must(receive(s, "the verdict", result, testenv.Timeout))
	s.must(successor.Apply(exclusive(contested), nil, nil))
	return slices.Equal(died, []int{seen[0].PID})
}

// cleanups collects what a fixture would undo at the end of the test.
type cleanups struct {
	testing.TB
	undo []func()
}

func (c *cleanups) Cleanup(f func()) { c.undo = append(c.undo, f) }

// cable leads to dsn until it is cut, which looks to the server like a killed client.
func (s *site) cable(dsn string) (through string, cut func()) {
	owner := &cleanups{TB: s.T}
	through = testenv.StartProxy(owner, dsn).DSN()
	cut = sync.OnceFunc(func() {
		for _, undo := range slices.Backward(owner.undo) {
			undo()
		}
	})
	s.Cleanup(cut)
	return through, cut
}

// holderKind takes the contested key, and returns how to release it and let the connection go.
type holderKind func(*site, *sql.DB) (release func())

func pinnedHolder(s *site, db *sql.DB) func() {
	c := s.pinHolding(db, defaultLease)
	return func() { _ = c.Close() }
}

func plainHolder(take, release string) holderKind {
	return func(s *site, db *sql.DB) func() {
		conn, err := db.Conn(s.Context())
		s.must(err)
		s.exec(conn, take)
		return func() {
			_, _ = conn.ExecContext(s.Context(), release) // fails after a death
			_ = conn.Close()
		}
	}
}

var holderKinds = map[string]holderKind{
	"pinned": pinnedHolder,
	"pinned, temporary table": func(s *site, db *sql.DB) func() {
		s.exec(db, `CREATE TEMP TABLE IF NOT EXISTS t ()`)
		return pinnedHolder(s, db)
	},
	"idle":        plainHolder(`SELECT pg_advisory_lock(1)`, `SELECT pg_advisory_unlock(1)`),
	"transaction": plainHolder(`BEGIN; SELECT pg_advisory_xact_lock(1)`, `COMMIT`),
	// It starts one more transaction as it dies.
	"temporary table": plainHolder(`CREATE TEMP TABLE IF NOT EXISTS t (); BEGIN; COMMIT; BEGIN; SELECT pg_advisory_xact_lock(1)`, `COMMIT`),
}

func TestDiedTellsDeathsFromReleases(t *testing.T) {
	const strangers = `CREATE ROLE holder LOGIN PASSWORD 'pw'; CREATE ROLE successor LOGIN PASSWORD 'pw'`
	as := func(dsn, role string) string {
		return testenv.WithParam(testenv.WithParam(dsn, "user", role), "password", "pw")
	}
	onOwnServer(t, func(s *site, _ *testenv.Server) {
		s.exec(s.admin, strangers)
		countsInTime := ask[int](s, `SELECT current_setting('server_version_num')::int`) >= 150000
		uncounted := testenv.WithParam(s.dsn, "track_counts", "off")
		for _, route := range []struct {
			name, holder, successor string
			knowsAClose             bool
		}{
			{"one role", s.dsn, s.dsn, countsInTime},
			{"session pooling", testenv.StartPgBouncer(s.T, s.dsn, testenv.SessionMode), s.dsn, false},
			{"track_counts off", uncounted, uncounted, false},
			{"track_counts off for the holder", uncounted, s.dsn, false},
			{"two roles", as(s.dsn, "holder"), as(s.dsn, "successor"), false},
		} {
			successor := s.pinOn(s.open(route.successor), time.Hour)
			for name, hold := range holderKinds {
				var missed, needless, needlessAfterClose int
				for range *deathRounds {
					dsn, cut := s.cable(route.holder)
					db := s.open(dsn)
					release := hold(s, db)
					if s.takesForDead(successor, func(int) { release() }) {
						needless++
					}
					for _, kill := range []func(int){s.terminate, func(int) { cut() }} {
						release := hold(s, db)
						if !s.takesForDead(successor, kill) {
							missed++
						}
						release()
					}
					db.Close()
					db = s.open(route.holder)
					db.SetMaxIdleConns(0)
					release = hold(s, db)
					if s.takesForDead(successor, func(int) { release() }) {
						needlessAfterClose++
					}
				}
				report := s.Logf
				if missed+needless > 0 || (route.knowsAClose && name == "pinned" && needlessAfterClose > *deathRounds/2) {
					report = s.Errorf
				}
				report("%s, %s holder: missed %d of %d deaths; of %d releases took %d for deaths, and %d if the connection closed too",
					route.name, name, missed, 2**deathRounds, *deathRounds, needless, needlessAfterClose)
			}
		}
	}, "autovacuum=off")
}

func TestDiedSeesAnExpiredLeaseAndAPoolersRestart(t *testing.T) {
	t.Parallel()
	onEachDriver(t, func(s *site) {
		successor := s.pinOn(s.open(s.dsn), time.Hour)
		s.pinHolding(s.open(s.dsn), 2*time.Second)
		if !s.takesForDead(successor, func(int) {}) {
			s.Error("an expired lease passed for a release")
		}
		pooler := testenv.NewPgBouncer(s.T, s.dsn, testenv.TransactionMode)
		s.pinHolding(s.open(pooler.DSN), defaultLease)
		if !s.takesForDead(successor, func(int) { pooler.Restart() }) {
			s.Error("a pooler's restart passed for a release")
		}
	})
}

func TestDiedSeesAHolderThatLeftItsTransactionFirst(t *testing.T) {
	t.Parallel()
	onEachDriver(t, func(s *site) {
		plain := s.plainConn()
		s.exec(plain, `BEGIN; SELECT pg_advisory_lock(1)`)
		if !s.takesForDead(s.pinOn(s.open(s.dsn), time.Hour), func(pid int) {
			s.exec(plain, `COMMIT`)
			s.terminate(pid)
		}) {
			s.Error("a death with no rollback passed for a release")
		}
	})
}

func TestDiedOutlastsTheServer(t *testing.T) {
	t.Parallel()
	onOwnServer(t, func(s *site, server *testenv.Server) {
		for name, end := range map[string]func() string{
			"a restart":      func() string { server.Restart(); return s.dsn },
			"a crash":        func() string { server.Crash(); server.Start(); return s.dsn },
			"another server": func() string { return testenv.BorrowDatabase(s.T) },
		} {
			holder := s.pinHolding(s.open(s.dsn), defaultLease)
			seen := s.seeHolder(holder)
			died, err := s.pinOn(s.open(end()), defaultLease).Died(seen)
			if s.must(err); len(died) != 1 {
				s.Errorf("%s passed for a release", name)
			}
			_ = holder.Close()
		}
	})
}

func TestSessionInspectsAndJudgesInOneRoundTripEach(t *testing.T) {
	t.Parallel()
	onEachRoute(t, func(s *site, dsn string) {
		holder := s.pinHolding(s.open(testenv.WithParam(s.dsn, "application_name", "billing")), defaultLease)
		many := slices.Clone(contestedKey)
		for i := range int32(2000) {
			many = append(many, keys.Pair(0, i), keys.Int64(-int64(i)))
		}
		proxy := s.proxy(dsn)
		c := s.pinOn(s.open(proxy.DSN()), defaultLease)
		inOneTrip := func(what string, call func() error) {
			before := proxy.RoundTrips()
			if s.must(call()); proxy.RoundTrips()-before != 1 {
				s.Errorf("%s took %d round trips, want 1", what, proxy.RoundTrips()-before)
			}
		}
		var seen []backend.Entry
		for _, ks := range [][]keys.Key{nil, contestedKey, many} {
			inOneTrip("Inspect", func() (err error) { seen, err = c.Inspect(ks); return err })
			if len(seen) != 1 || seen[0].PID != s.holderOf(contested) || seen[0].Address != "127.0.0.1" ||
				!strings.Contains(seen[0].Application, "billing") || !seen[0].Granted || seen[0].Key != contestedKey[0] {
				s.Fatalf("Inspect of %d keys = %+v", len(ks), seen)
			}
		}
		s.must(holder.Apply(exclusive(contested), nil, nil))
		inOneTrip("Died", func() error { _, err := c.Died(seen); return err })
	})
}
