package sqlbackend

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"time"

	"github.com/lockkit/lockkit/backend"
	"github.com/lockkit/lockkit/internal/sqlpool"
)

// maxRefusals is how many pins may kill a connection that had just answered,
// before the pooler is taken to forbid transactions.
const maxRefusals = 3

var errHoldsLocks = errors.New("every free connection in the pool holds advisory locks that other code left there")

// Connect implements [backend.Backend].
func (b *Backend) Connect(ctx context.Context, lease time.Duration) (backend.Conn, error) {
	var (
		c        *conn
		setAside []*conn
		failure  error
		refusals int
	)
	unwatch := b.pool.WatchForSilence(ctx)
	// What is set aside must go back before its own lease ends it.
	err := b.pool.Search(ctx, lease/2, func(pooled *sql.Conn) (sqlpool.Verdict, error) {
		// lib/pq reports every fatal error alike. Asking first tells stale from refused.
		answered := failure != nil
		if answered && !answers(ctx, pooled) {
			return sqlpool.Retry, failure
		}
		c = &conn{ctx: ctx, pooled: pooled, unwatch: unwatch}
		switch failure = b.pin(c, lease); {
		case failure == nil:
			return sqlpool.Keep, nil
		case errors.Is(failure, errHoldsLocks): // it would be granted them again
			setAside = append(setAside, c)
			return sqlpool.SetAside, failure
		case errors.Is(failure, errReplica):
			return sqlpool.Discard, failure // the next connection may reach the primary
		case answered && errors.Is(failure, driver.ErrBadConn):
			if refusals++; refusals == maxRefusals {
				return sqlpool.Discard, fmt.Errorf("%w: %w", errStatementMode, failure)
			}
		}
		return judge(ctx, pooled, failure)
	})
	for _, c := range setAside {
		_ = c.unpin(tag + unpinSQL) // destroyed on failure
	}
	if err != nil {
		unwatch()
		return nil, err
	}
	return c, nil
}

func (b *Backend) pin(c *conn, lease time.Duration) error {
	if known := b.limits.Load(); known != nil {
		c.limits = *known
	}
	fit, err := sqlpool.RowCount(c.pooled.ExecContext(c.ctx, pinSQL(lease, c.limits)))
	if err != nil || (fit == 1 && c.limits.LockTable > 0) {
		return err
	}
	facts, err := c.readFacts()
	switch {
	case err != nil:
		return err
	case facts.replica:
		return errReplica
	case facts.holdsLocks:
		return errHoldsLocks
	}
	c.limits = facts.limits
	b.limits.Store(&facts.limits)
	return nil
}

type facts struct {
	replica, holdsLocks bool
	limits              backend.Limits
}

// readFacts also learns the session's pid.
func (c *conn) readFacts() (facts, error) {
	stmt, err := c.prepared(&c.stmts.facts, factsSQL)
	if err != nil {
		return facts{}, err
	}
	var (
		f              facts
		deadlockMillis int64
	)
	err = stmt.QueryRowContext(c.ctx).Scan(&c.pid, &f.replica, &f.holdsLocks, &f.limits.LockTable, &deadlockMillis)
	f.limits.DeadlockTimeout = time.Duration(deadlockMillis) * time.Millisecond
	return f, err
}

// Close implements [backend.Conn].
func (c *conn) Close() error {
	defer c.unwatch()
	if c.lost != nil {
		sqlpool.Destroy(c.pooled)
		return c.lost
	}
	if len(c.stmts.all()) == 0 {
		return c.unpin(tag + releaseAllSQL + unpinSQL)
	}
	// Locks go first. lib/pq closes a statement in two writes, and the server's
	// lease does not run between them.
	if _, err := c.pooled.ExecContext(context.WithoutCancel(c.ctx), tag+releaseAllSQL); err != nil {
		sqlpool.Destroy(c.pooled)
		return sessionLost(err)
	}
	return c.unpin(tag + unpinSQL)
}

// unpin ends the transaction with sql and returns the connection to the pool.
// A failure leaves the transaction open, which makes pools and poolers behind
// database/sql drop the connection too.
func (c *conn) unpin(sql string) error {
	err := c.stmts.close()
	if err == nil {
		_, err = c.pooled.ExecContext(context.WithoutCancel(c.ctx), sql)
	}
	if err != nil {
		sqlpool.Destroy(c.pooled)
		return sessionLost(err)
	}
	return c.pooled.Close()
}
