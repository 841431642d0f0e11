package fault

import (
	"context"
	"database/sql"
	"errors"
	"strings"
	"testing"

	"github.com/lockkit/lockkit/advisory"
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
