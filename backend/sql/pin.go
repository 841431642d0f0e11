package sqlbackend

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"time"

	"github.com/lockkit/lockkit/backend"
)

// spareAttempts bounds a pin's attempts beyond one for each idle connection.
// It allows for a pool behind database/sql, whose idle connections Stats cannot see.
const spareAttempts = 32

var errHoldsLocks = errors.New("every free connection in the pool holds advisory locks that other code left there")

// Connect implements [backend.Backend].
func (b *Backend) Connect(ctx context.Context, lease time.Duration) (backend.Conn, error) {
	// A connection that holds someone else's lock would be granted it again.
	// It stays pinned until the search ends, or the pool would offer it again.
	var setAside []*conn
	defer func() {
		for _, c := range setAside {
			_ = c.unpin(tag + unpinSQL) // destroyed on failure
		}
	}()

	stats := b.db.Stats()
	var (
		lastErr  error
		refusals int // pins that killed a connection which had just answered
	)
	// What is set aside must go back before its own lease ends it.
	hurried, cancel := context.WithTimeout(ctx, lease/2)
	defer cancel()
	for range stats.Idle + spareAttempts {
		borrowCtx := ctx
		if len(setAside) > 0 {
			borrowCtx = hurried
		}
		pooled, err := b.db.Conn(borrowCtx)
		if err != nil && ctx.Err() == nil && borrowCtx.Err() != nil {
			return nil, errHoldsLocks
		}
		if err != nil {
			return nil, explainConnect(err)
		}
		// sql.Conn does not retry on a stale connection, and lib/pq reports
		// every fatal error alike. Asking first tells stale from refused.
		suspect := lastErr != nil
		if suspect && !answers(ctx, pooled) {
			destroy(pooled)
			continue
		}
		c := &conn{ctx: ctx, pooled: pooled}
		lastErr = b.pin(c, lease)
		switch {
		case lastErr == nil:
			return c, nil
		case errors.Is(lastErr, errHoldsLocks):
			if setAside = append(setAside, c); len(setAside) == stats.MaxOpenConnections {
				return nil, lastErr
			}
			continue
		case errors.Is(lastErr, errReplica):
			destroy(pooled) // the next connection may reach the primary
			return nil, lastErr
		}
		if err := notPostgres(ctx, pooled, lastErr); err != nil {
			_ = pooled.Close()
			return nil, err
		}
		destroy(pooled)
		if suspect && errors.Is(lastErr, driver.ErrBadConn) {
			if refusals++; refusals == 3 {
				return nil, fmt.Errorf("%w: %w", errStatementMode, lastErr)
			}
		}
		if lastErr = explain(lastErr); errors.Is(lastErr, backend.ErrUnsupported) || !anotherConnMayWork(lastErr) {
			return nil, lastErr
		}
	}
	return nil, fmt.Errorf("pinning a connection: %w", lastErr)
}

func (b *Backend) pin(c *conn, lease time.Duration) error {
	if known := b.limits.Load(); known != nil {
		c.limits = *known
	}
	fit, err := rowCount(c.pooled.ExecContext(c.ctx, pinSQL(lease, c.limits)))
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
	if c.lost != nil {
		destroy(c.pooled)
		return c.lost
	}
	if len(c.stmts.all()) == 0 {
		return c.unpin(tag + releaseAllSQL + unpinSQL)
	}
	// Locks go first. lib/pq closes a statement in two writes, and the server's
	// lease does not run between them.
	if _, err := c.pooled.ExecContext(context.WithoutCancel(c.ctx), tag+releaseAllSQL); err != nil {
		destroy(c.pooled)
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
		destroy(c.pooled)
		return sessionLost(err)
	}
	return c.pooled.Close()
}

// destroy closes a connection for good, where Close would return it to the pool.
func destroy(pooled *sql.Conn) {
	_ = pooled.Raw(func(any) error { return driver.ErrBadConn })
}
