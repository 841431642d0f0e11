package fault

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/lockkit/lockkit/advisory"
	"github.com/lockkit/lockkit/test/testenv"
)

func (s *site) begin(c client, isolation sql.IsolationLevel) *sql.Tx {
	s.Helper()
	tx, err := c.db.BeginTx(context.Background(), &sql.TxOptions{Isolation: isolation})
	s.must(err)
	s.Cleanup(func() { _ = tx.Rollback() })
	return tx
}

func TestTransactionWithAnOldSnapshotIsRefused(t *testing.T) {
	t.Parallel()
	onEachDriver(t, func(s *site) {
		c := s.client(testenv.WithParam(s.dsn, "default_transaction_isolation", "serializable"))
		for _, isolation := range []sql.IsolationLevel{sql.LevelDefault, sql.LevelRepeatableRead, sql.LevelSerializable} {
			tx := s.begin(c, isolation)
			for _, r := range []advisory.Request{key(contested), advisory.All(key(contested), key(spare))} {
				s.wantError("LockTx under "+isolation.String(), c.LockTx(s.Context(), tx, r), advisory.ErrIsolation)
			}
			s.wantHeld()
			s.must(tx.Commit())
		}
	})
}

func TestDoTxSeesThePreviousHoldersWrites(t *testing.T) {
	t.Parallel()
	onEachDriver(t, func(s *site) {
		s.create(`CREATE TABLE scratch.account AS SELECT 0 AS balance`)
		c := s.client(testenv.WithParam(s.dsn, "default_transaction_isolation", "repeatable read"))
		h := s.take(c, viaLock, key(contested))
		var balance int
		result := async(func() error {
			return c.DoTx(s.Context(), c.db, key(contested), func(_ context.Context, tx *sql.Tx) error {
				return tx.QueryRow(`SELECT balance FROM scratch.account`).Scan(&balance)
			})
		})
		s.awaitWaiter(contested)
		s.exec(s.admin, `UPDATE scratch.account SET balance = 7`)
		s.wantKept(h)
		if s.must(receive(s, "DoTx", result, 0)); balance != 7 {
			s.Errorf("the callback read a balance of %d, want 7", balance)
		}
	})
}

func TestWaitLeavesTheTransactionsSettingsAlone(t *testing.T) {
	t.Parallel()
	onEachRoute(t, func(s *site, dsn string) {
		c := s.client(dsn)
		h := s.take(c, viaLock, key(contested))
		tx := s.begin(c, sql.LevelDefault)
		s.exec(tx, `SET LOCAL lock_timeout = '41s'; SET LOCAL statement_timeout = '43s'`)
		wantSettings := func(after string) {
			rows, err := tx.Exec(`SELECT WHERE current_setting('lock_timeout') = '41s' AND current_setting('statement_timeout') = '43s'`)
			s.must(err)
			if n, _ := rows.RowsAffected(); n != 1 {
				s.Errorf("the transaction's timeouts changed after %s", after)
			}
		}
		s.wantError("LockTx", c.LockTx(s.Context(), tx, key(contested).Within(50*time.Millisecond)), advisory.ErrBusy)
		wantSettings("a wait in vain")

		result := async(func() error { return c.LockTx(s.Context(), tx, key(contested).Within(time.Minute)) })
		s.awaitWaiter(contested)
		s.wantKept(h)
		s.must(receive(s, "LockTx", result, 0))
		wantSettings("a grant")
		s.wantHeld(contested)
		s.must(tx.Commit())
		s.wantHeld()
	})
}

// Callers that pass a key on quickly use a cheaper wait, which a long hold must not break.
func TestDoTxCallersOutlastALongHoldOfABusyKey(t *testing.T) {
	t.Parallel()
	onEachDriver(t, func(s *site) {
		for _, statementTimeout := range []string{"0", "300ms"} {
			c := s.client(testenv.WithParam(testenv.WithParam(s.dsn, "lock_timeout", "41s"), "statement_timeout", statementTimeout))
			var inside, served atomic.Int32
			s.together(4, func(ctx context.Context, _ int) (err error) {
				for i := 0; i < 50 && err == nil; i++ {
					err = c.DoTx(ctx, c.db, key(contested), func(ctx context.Context, tx *sql.Tx) error {
						defer inside.Add(-1)
						alone := inside.Add(1) == 1
						if served.Add(1) == 100 {
							time.Sleep(700 * time.Millisecond)
						}
						var timeout string
						err := tx.QueryRowContext(ctx, `SHOW lock_timeout`).Scan(&timeout)
						if err == nil && (!alone || timeout != "41s") {
							err = fmt.Errorf("alone is %t, and lock_timeout %s", alone, timeout)
						}
						return err
					})
				}
				return err
			})
		}
	})
}

func TestDoTxKeepsItsLockAfterItsContextEnds(t *testing.T) {
	t.Parallel()
	onEachDriver(t, func(s *site) {
		ctx, cancel := context.WithCancel(s.Context())
		h := s.granted(s.start(ctx, s.client(s.dsn), viaDoTx, key(contested)), testenv.Timeout)
		rival := s.start(s.Context(), s.client(s.dsn), viaLock, key(contested))
		s.awaitWaiter(contested)
		cancel()
		receive(s, "the end of the callback's context", h.ctx.Done(), 0)
		s.stillWaiting(heartbeat, rival)
		s.must(h.end())
		s.wantKept(s.granted(rival, 0))
	})
}

func TestTransactionsWaitEndsWithItsContext(t *testing.T) {
	t.Parallel()
	onEachRoute(t, func(s *site, dsn string) {
		h := s.take(s.client(s.dsn), viaLock, key(contested))
		c := s.client(dsn)
		s.wantError("DoTx", s.refused(s.start(s.timeout(time.Second), c, viaDoTx, key(contested)), time.Second), context.DeadlineExceeded)
		s.awaitEmptyQueue(contested, 2*time.Second)

		ctx, cancel := context.WithCancel(s.Context())
		w := s.start(ctx, c, viaDoTx, key(contested))
		s.awaitWaiter(contested)
		cancel()
		s.wantError("DoTx", s.refused(w, 0), context.Canceled)
		s.awaitEmptyQueue(contested, 2*time.Second)
		s.wantKept(h)
		s.wantHeld()
	})
}

func TestTransactionsDeadlineNeedsNoCancelRequest(t *testing.T) {
	t.Parallel()
	onEachDriver(t, func(s *site) {
		h := s.take(s.client(s.dsn), viaLock, key(contested))
		proxy := s.proxy(s.dsn)
		c := s.client(proxy.DSN())
		tx := s.begin(c, sql.LevelDefault)
		ctx := s.timeout(slack)
		result := async(func() error { return c.LockTx(ctx, tx, key(contested)) })
		s.awaitWaiter(contested)
		proxy.Silence()
		s.awaitEmptyQueue(contested, slack)
		s.wantKept(h)
		s.wantHeld()
		proxy.Restore()
		s.wantError("LockTx", receive(s, "LockTx", result, slack), context.DeadlineExceeded)
	})
}

func TestFreeKeyCostsATransactionOneRoundTrip(t *testing.T) {
	t.Parallel()
	onEachDriver(t, func(s *site) {
		proxy := s.proxy(s.dsn)
		c := s.client(proxy.DSN())
		tx := s.begin(c, sql.LevelDefault)
		for _, r := range []advisory.Request{key(contested), advisory.Name("a").Shared(), advisory.Name("b", "c")} {
			before := proxy.RoundTrips()
			s.must(c.LockTx(s.Context(), tx, r))
			if trips := proxy.RoundTrips() - before; trips != 1 {
				s.Errorf("LockTx took %d round trips, want 1", trips)
			}
		}
		prepared, err := tx.Exec(`SELECT FROM pg_prepared_statements`)
		s.must(err)
		if n, _ := prepared.RowsAffected(); n != 0 {
			s.Errorf("it left %d prepared statements", n)
		}
	})
}

func TestDeadlockIsReportedAlikeByBothDrivers(t *testing.T) {
	t.Parallel()
	onEachDriver(t, func(s *site) {
		c := s.client(s.dsn)
		ids := []int64{contested, bystander}
		txs := []*sql.Tx{s.begin(c, sql.LevelDefault), s.begin(c, sql.LevelDefault)}
		for i, tx := range txs {
			s.must(c.LockTx(s.Context(), tx, key(ids[i])))
		}
		results := make(chan error, len(txs))
		for i, tx := range txs {
			go func() { results <- c.LockTx(s.Context(), tx, key(ids[1-i])) }()
		}
		err := errors.Join(receive(s, "a victim", results, time.Second), receive(s, "a survivor", results, 0))
		var server interface{ SQLState() string }
		if !errors.Is(err, advisory.ErrDeadlock) || !errors.As(err, &server) || server.SQLState() != "40P01" {
			s.Errorf("the two returned %v, want ErrDeadlock around the driver's error", err)
		}
	})
}
