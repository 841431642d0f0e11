package memory

import (
	"context"
	"database/sql"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/lockkit/lockkit/backend"
)

// LockConn implements [backend.Backend]. As on PostgreSQL, it only tries.
func (b *Backend) LockConn(ctx context.Context, conn *sql.Conn, locks []backend.Lock, opts backend.ConnOptions) (backend.Unlock, bool, error) {
	switch err := ctx.Err(); {
	case err != nil:
		return nil, false, err
	case b.policy == grantAll:
		return func(context.Context) error { return nil }, true, nil
	case b.policy == grantNone:
		return nil, false, nil
	}
	found, err := b.identify(ctx, conn, errUnknownConn)
	if err != nil {
		return nil, false, err
	}
	c := found.conn
	if granted, err := c.lock(locks, opts.Pooled); !granted {
		return nil, false, err
	}
	locks = slices.Clone(locks)
	var called atomic.Bool
	return func(ctx context.Context) error {
		if called.Swap(true) {
			return errUnlockedTwice
		}
		// This fails if the caller has closed conn, or ctx has ended.
		_, err := b.identify(ctx, conn, errUnknownConn)
		return c.unlock(locks, err)
	}, true, nil
}

// lock takes all of locks for the connection, or none.
func (c *sqlConn) lock(locks []backend.Lock, pooled bool) (bool, error) {
	c.b.mu.Lock()
	defer c.b.mu.Unlock()
	if err := c.broken(); err != nil {
		return false, err
	}
	if c.tx != nil {
		return false, errInTransaction
	}
	s := c.openSession()
	defer c.closeIdleSession()
	if slices.ContainsFunc(locks, func(l backend.Lock) bool { return s.table().holds(s, l.Key) }) {
		if pooled {
			return false, nil
		}
		return false, errOwnLock
	}
	for i, l := range locks {
		if granted, err := s.table().try(s, l); !granted {
			s.table().release(s, locks[:i]...)
			return false, err
		}
	}
	c.lockers++
	return true, nil
}

// unlock undoes one lock, or ends the connection for good if it was unreachable.
func (c *sqlConn) unlock(locks []backend.Lock, unreachable error) error {
	c.b.mu.Lock()
	defer c.b.mu.Unlock()
	if unreachable != nil {
		c.b.kill(c.session, unreachable)
	}
	if err := c.broken(); err != nil {
		return fmt.Errorf("%w: %w", backend.ErrLost, err)
	}
	c.session.table().release(c.session, locks...)
	c.lockers--
	c.closeIdleSession()
	return nil
}

// openSession returns the session that the connection's own locks share with
// its transaction, as they do in PostgreSQL. The caller holds b.mu.
func (c *sqlConn) openSession() *session {
	if c.session == nil {
		c.session = c.b.newSession(dbApplication)
	}
	return c.session
}

// closeIdleSession lets a connection that holds nothing follow a failover.
// The caller holds b.mu.
func (c *sqlConn) closeIdleSession() {
	if c.session != nil && c.tx == nil && c.lockers == 0 {
		c.b.endSession(c.session, errSessionClosed)
		c.session = nil
	}
}

// broken returns why the connection lost its own locks, after which it serves
// nothing more. The caller holds b.mu.
func (c *sqlConn) broken() error {
	if c.lockers == 0 {
		return nil
	}
	return c.session.ended
}
