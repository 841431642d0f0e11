package mysql_test

import (
	"context"
	"database/sql"
	"errors"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/lockkit/lockkit/advisory"
	"github.com/lockkit/lockkit/backend"
)

func (c *client) locker(opts ...advisory.Option) *advisory.Locker {
	locker, err := advisory.New(c.Backend, opts...)
	check(c.t, err)
	c.t.Cleanup(func() { check(c.t, locker.Close()) })
	return locker
}

// Under REPEATABLE READ, a snapshot from before the lock would lose updates.
func TestDoTxReadsFreshRowsAtTheServersIsolation(t *testing.T) {
	const processes, rounds = 3, 15
	c := newClient(t)
	c.exec("CREATE TABLE counter (n INT)")
	c.exec("INSERT INTO counter VALUES (0)")
	var running errgroup.Group
	for range processes {
		process := c.another()
		locker := process.locker()
		running.Go(func() (err error) {
			for i := 0; i < rounds && err == nil; i++ {
				err = locker.DoTx(t.Context(), process.db, advisory.Key(k), func(ctx context.Context, tx *sql.Tx) error {
					var n int
					if err := tx.QueryRowContext(ctx, "SELECT n FROM counter").Scan(&n); err != nil {
						return err
					}
					_, err := tx.ExecContext(ctx, "UPDATE counter SET n = ?", n+1)
					return err
				})
			}
			return err
		})
	}
	check(t, running.Wait())
	equal(t, "the counter", scalar[int](t, c.db, "SELECT n FROM counter"), processes*rounds)

	check(t, c.locker().DoTx(t.Context(), c.db, advisory.Key(k), func(_ context.Context, tx *sql.Tx) error {
		before := scalar[int](t, tx, "SELECT n FROM counter")
		c.exec("UPDATE counter SET n = 0")
		equal(t, "a repeated read", scalar[int](t, tx, "SELECT n FROM counter"), before)
		return nil
	}))
}

// The server does not see this cycle, so the manual advises a bound.
func TestWithinEndsACycleThroughARowLock(t *testing.T) {
	c := newClient(t)
	c.exec("CREATE TABLE t (n INT)")
	c.exec("INSERT INTO t VALUES (0)")
	locker, other := c.locker(), c.another().locker()
	rowHolder := c.conn()
	for _, statement := range []string{"BEGIN", "UPDATE t SET n = 1"} {
		_, err := rowHolder.ExecContext(t.Context(), statement)
		check(t, err)
	}
	updating := background(func() error {
		return other.DoTx(t.Context(), c.db, advisory.Key(k), func(ctx context.Context, tx *sql.Tx) error {
			_, err := tx.ExecContext(ctx, "UPDATE t SET n = 2")
			return err
		})
	})
	c.awaits(k, "exclusive")
	_, err := locker.LockConn(t.Context(), c.db, rowHolder, advisory.Key(k).Within(300*time.Millisecond))
	wantErr(t, err, backend.ErrBusy)
	_, err = rowHolder.ExecContext(t.Context(), "ROLLBACK")
	check(t, errors.Join(err, result(t, updating)))
}

func TestAPausingCallbackKeepsItsLock(t *testing.T) {
	c := newClient(t)
	locker := c.locker(advisory.WithLease(time.Second))
	check(t, locker.DoTx(t.Context(), c.db, advisory.Key(k), func(context.Context, *sql.Tx) error {
		time.Sleep(1500 * time.Millisecond)
		c.sees(k, "exclusive")
		return nil
	}))
}
