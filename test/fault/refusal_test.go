package fault

import (
	"context"
	"database/sql"
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/lockkit/lockkit/advisory"
	"github.com/lockkit/lockkit/backend"
	sqlbackend "github.com/lockkit/lockkit/backend/sql"
	"github.com/lockkit/lockkit/keys"
	"github.com/lockkit/lockkit/test/testenv"
)

// wantRefused checks that each call fails by itself, with ErrUnsupported and a text that has cause.
func (s *site) wantRefused(calls map[string]call, cause string) {
	s.Helper()
	for name, call := range calls {
		err := call(s.timeout(defaultLease))
		if !errors.Is(err, advisory.ErrUnsupported) || !strings.Contains(err.Error(), cause) {
			s.Errorf("%s = %v, want ErrUnsupported naming %q", name, err, cause)
		}
	}
}

func TestStatementPoolingIsRefused(t *testing.T) {
	t.Parallel()
	onEachDriver(t, func(s *site) {
		c := s.client(testenv.StartPgBouncer(s.T, s.dsn, testenv.StatementMode))
		calls := c.sessionCalls(key(contested))
		calls["Lead"] = c.leadCall(key(contested))
		s.wantRefused(calls, "statement mode")

		// lib/pq drops the pooler's reason, so DoTx can only suggest it.
		if err := c.txCall(key(contested))(s.Context()); err == nil || !strings.Contains(err.Error(), "statement") {
			s.Errorf("DoTx = %v, want an error that names statement pooling", err)
		}
		s.wantHeld()
	})
}

func TestReplicaIsRefused(t *testing.T) {
	t.Parallel()
	replica := testenv.StartServer(t).StartReplica(t)
	inParallel(t, func(t *testing.T, driver string) {
		s := newSite(t, driver, replica.DSN())
		lockTx := func(c client, r advisory.Request) call {
			return func(ctx context.Context) error {
				tx, err := c.db.BeginTx(ctx, &sql.TxOptions{ReadOnly: true})
				s.must(err)
				defer tx.Rollback()
				defer s.wantHeld()
				return c.LockTx(ctx, tx, r)
			}
		}
		c, r := s.client(s.dsn), key(contested)
		calls := c.calls(r)
		calls["Lead"], calls["DoTx"], calls["LockTx"] = c.leadCall(r), c.txCall(r), lockTx(c, r)
		calls["LockTx of two keys"] = lockTx(c, advisory.All(r, key(spare).Shared()))
		calls["LockTx at any isolation"] = lockTx(s.clientOn(c.db, advisory.WithAnyIsolation()), r)
		s.wantRefused(calls, "replica")
		s.wantHeld()
	})
}

func TestPoolOfOneIsRefused(t *testing.T) {
	t.Parallel()
	onEachDriver(t, func(s *site) {
		c := s.client(s.dsn)
		c.db.SetMaxOpenConns(1)
		calls := c.sessionCalls(key(contested))
		calls["Lead"] = c.leadCall(key(contested))
		s.wantRefused(calls, "second *sql.DB")
		s.wantWorking(c, viaDoTx)

		c.db.SetMaxOpenConns(2)
		s.must(c.Do(s.timeout(testenv.Timeout), key(contested), c.db.PingContext))
	})
}

func TestRefusedLoginIsReportedAlikeByBothDrivers(t *testing.T) {
	t.Parallel()
	onEachDriver(t, func(s *site) {
		c := s.client(testenv.WithParam(s.dsn, "dbname", "absent"))
		calls := c.calls(key(contested))
		calls["Lead"] = c.leadCall(key(contested))
		s.wantRefused(calls, `"absent" does not exist`)
	})
}

func TestSessionLocksThatDoNothingAreRefused(t *testing.T) {
	t.Parallel()
	onEachDriver(t, func(s *site) {
		for _, function := range []string{
			"pg_try_advisory_lock(bigint)", "pg_try_advisory_lock(int, int)",
			"pg_try_advisory_lock_shared(bigint)", "pg_try_advisory_lock_shared(int, int)",
		} {
			s.step(function, func(s *site) {
				c := s.client(s.shadow(function+" RETURNS boolean", "RETURN true;"))
				s.wantRefused(c.sessionCalls(key(contested)), "pg_locks does not show")
				s.awaitNothingLeft()
			})
		}
	})
}

// step runs a subtest on the same database.
func (s *site) step(name string, test func(*site)) {
	s.Run(name, func(t *testing.T) { test(&site{T: t, driver: s.driver, dsn: s.dsn, admin: s.admin}) })
}

// A load balancer may send a lone SELECT to a standby, and all else to the primary.
func TestTryThatReachesAReplicaIsRefused(t *testing.T) {
	t.Parallel()
	onEachDriver(t, func(s *site) {
		s.create(`CREATE TABLE scratch.balanced ()`)
		b := sqlbackend.New(s.open(s.shadow(`pg_is_in_recovery() RETURNS boolean`,
			`RETURN EXISTS (SELECT FROM scratch.balanced) AND current_query() NOT LIKE '%;%';`)))
		c := s.connect(b)
		batches := [][]backend.Lock{exclusive(1), exclusive(1, 2), exclusive(1, 2, 3, 4, 5)}
		for range 20 { // enough for statements to be prepared
			s.cycle(c, batches[0])
			s.cycle(c, batches[1])
		}
		s.exec(s.admin, `INSERT INTO scratch.balanced DEFAULT VALUES`)
		for _, batch := range append(batches, guards(1)) {
			granted := make([]bool, len(batch))
			err := c.Apply(nil, batch, granted)
			if !errors.Is(err, backend.ErrUnsupported) || !strings.Contains(err.Error(), "replica") || slices.Contains(granted, true) {
				s.Errorf("trying %v = %v, %v; want a refusal that names the replica", batch, granted, err)
			}
			s.wantHeld()
		}
		_, err := b.Connect(s.Context(), defaultLease)
		s.wantError("the next Connect", err, backend.ErrUnsupported)
	})
}

// ordinaryRole returns dsn for a role with no privileges of its own.
func ordinaryRole(dsn string) string { return testenv.WithParam(dsn, "role", "pg_signal_backend") }

// revoke denies functions to ordinary roles in this database, until the test ends.
func (s *site) revoke(functions string) {
	s.exec(s.admin, `REVOKE EXECUTE ON FUNCTION `+functions+` FROM PUBLIC`)
	s.Cleanup(func() { s.exec(s.admin, `GRANT EXECUTE ON FUNCTION `+functions+` TO PUBLIC`) })
}

func TestRevokedLockFunctionsAreRefused(t *testing.T) {
	t.Parallel()
	const try, unlock, unlockAll = "pg_try_advisory_lock(bigint)", "pg_advisory_unlock(bigint)", "pg_advisory_unlock_all()"
	const unlockSharedPair = "pg_advisory_unlock_shared(int, int)"
	onEachDriver(t, func(s *site) {
		for _, functions := range []string{try, unlock, unlockAll, unlockSharedPair, try + ", " + unlock + ", " + unlockAll} {
			s.step(functions, func(s *site) {
				earlier := sqlbackend.New(s.open(ordinaryRole(s.dsn)))
				pinned := s.connect(earlier)
				s.revoke(functions)
				s.wantRefused(s.client(ordinaryRole(s.dsn)).sessionCalls(key(contested)), "permission denied")

				// A session from before may be lost, but the next one names the cause.
				batch := exclusive(1, 2, 3, 4, 5)
				if functions == unlockSharedPair { // a batch takes no lock that it could not free
					batch[4] = backend.Lock{Key: keys.Pair(0, 5), Mode: backend.Shared}
				}
				if err := pinned.Apply(nil, batch, make([]bool, 5)); err == nil && functions != unlockAll {
					s.Error("the batch did not fail")
				}
				_ = pinned.Close()
				_, err := earlier.Connect(s.Context(), defaultLease)
				if !errors.Is(err, backend.ErrUnsupported) || errors.Is(err, backend.ErrLost) {
					s.Errorf("Connect = %v, want ErrUnsupported alone", err)
				}
				s.awaitNothingLeft()
			})
		}
	})
}
