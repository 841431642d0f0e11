package integration

import (
	"context"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/lockkit/lockkit/advisory"
	sqlbackend "github.com/lockkit/lockkit/backend/sql"
	"github.com/lockkit/lockkit/test/testenv"
)

func (s *scene) openPool() (*pgxpool.Pool, *advisory.Locker) {
	pool := must(pgxpool.New(s.t.Context(), testenv.WithParam(s.dsn, "pool_max_conns", "4")))
	db := stdlib.OpenDBFromPool(pool)
	db.SetMaxOpenConns(int(pool.Config().MaxConns)) // the Locker takes at most half
	locker, err := advisory.New(sqlbackend.New(db))
	check(s.t, err)
	s.t.Cleanup(func() {
		check(s.t, locker.Close())
		check(s.t, db.Close())
		pool.Close() // waits for every connection to come back
	})
	return pool, locker
}

func TestNativePgxTransaction(t *testing.T) {
	s := newScene(t)
	pool, locker := s.openPool()
	s.checkLedger(func(ctx context.Context, r advisory.Request, fn change) error {
		work := func(ctx context.Context, tx pgx.Tx) error {
			var balance int
			err := tx.QueryRow(ctx, selectBalance).Scan(&balance)
			if err == nil {
				balance, err = fn(balance)
			}
			if err == nil {
				_, err = tx.Exec(ctx, `UPDATE accounts SET balance = $1`, balance)
			}
			return err
		}
		return pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
			if err := locker.LockTx(ctx, advisory.NativeTx(tx), r); err != nil {
				return err
			}
			return work(ctx, tx)
		})
	})
}

func TestPoolServesQueriesWhileLocksAreAwaited(t *testing.T) {
	s := newScene(t)
	pool, locker := s.openPool()
	ctx := t.Context()
	names := []string{"a", "b", "c", "d", "e", "f"}
	other := must(s.replica().Lock(ctx, advisory.Name(names...)))
	done := make(chan error, len(names))
	for _, name := range names {
		go func() {
			done <- locker.Do(ctx, advisory.Name(name), func(ctx context.Context) error { return pool.Ping(ctx) })
		}()
	}
	testenv.Eventually(t, "a waiter on the server", func() bool { return len(s.locks()) > len(names) })
	for range 20 {
		check(t, pool.Ping(ctx))
		if taken := pool.Stat().AcquiredConns(); taken > 2 {
			t.Fatalf("the Locker has %d of the pool's 4 connections", taken)
		}
	}
	check(t, other.Unlock())
	for range names {
		check(t, <-done)
	}
}

func TestPoolGetsItsConnectionsBackClean(t *testing.T) {
	s := newScene(t)
	pool, locker := s.openPool()
	ctx := t.Context()
	wantErr(t, locker.Do(ctx, account, func(ctx context.Context) error {
		s.terminateHolder()
		<-ctx.Done()
		return nil
	}), advisory.ErrLost)
	must(locker.Lock(ctx, account))
	check(t, locker.Close())
	testenv.Eventually(t, "the connections to return", func() bool { return pool.Stat().AcquiredConns() == 0 })
	s.awaitLocks(0)

	idle := pool.AcquireAllIdle(ctx)
	if len(idle) == 0 {
		t.Error("no connection was returned")
	}
	for _, conn := range idle {
		var timeout string
		err := conn.QueryRow(ctx, "SHOW idle_in_transaction_session_timeout").Scan(&timeout)
		if status := conn.Conn().PgConn().TxStatus(); err != nil || timeout != "0" || status != 'I' {
			t.Errorf("a connection came back with timeout %q, transaction status %c, error %v", timeout, status, err)
		}
		conn.Release()
	}
}
