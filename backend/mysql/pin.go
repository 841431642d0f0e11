package mysqlbackend

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"time"

	"github.com/lockkit/lockkit/backend"
	"github.com/lockkit/lockkit/internal/sqlpool"
)

const (
	// longestLease is within the greatest wait_timeout of every platform.
	longestLease = 24 * 24 * time.Hour
	// abortTimeout bounds the attempt to tell the server of a lost session.
	abortTimeout = 100 * time.Millisecond
)

// Connect implements [backend.Backend].
func (b *Backend) Connect(ctx context.Context, lease time.Duration) (backend.Conn, error) {
	if lease <= 0 || lease > longestLease {
		return nil, fmt.Errorf("%w: the lease must be positive and at most %v, not %v", backend.ErrInvalid, longestLease, lease)
	}
	if err := b.findHome(ctx); err != nil {
		return nil, err
	}
	return b.pool.Connect(ctx, lease, b.connect, b.Primary)
}

func (b *Backend) connect(ctx context.Context, lease time.Duration) (backend.Conn, error) {
	var c *conn
	err := b.search(ctx, lease/2, sqlpool.Keep, func(pooled *sql.Conn) (err error) {
		c, err = b.pin(ctx, pooled, lease)
		return err
	})
	if err != nil {
		return nil, err
	}
	c.stopWatching = b.pool.WatchForSilence(ctx)
	return c, nil
}

// pin takes one round trip if pooled leads where the last connection did.
func (b *Backend) pin(ctx context.Context, pooled *sql.Conn, lease time.Duration) (*conn, error) {
	c := &conn{
		ctx:          ctx,
		backend:      b,
		marker:       "'" + uniqueName("session") + "'",
		leaseSeconds: unitsIn(lease, time.Second),
	}
	if known := b.own.Load(); known.fresh() {
		switch err := c.start(pooled, known); {
		case err == nil:
			return c, b.admit(pooled, known)
		case !errors.Is(err, errInUse):
			return nil, err
		}
	}
	s, err := b.surveyOwn(ctx, pooled)
	if err != nil {
		return nil, err
	}
	return c, c.start(pooled, s)
}

// start gives errInUse, and changes nothing, if pooled is not clean or does not lead to s.
func (c *conn) start(pooled *sql.Conn, s *site) error {
	c.holder, c.batcher = newHolder(pooled, s), batcher{conn: pooled, names: s.names}
	began := time.Now()
	_, err := pooled.ExecContext(c.ctx, pinSQL(s, c.marker, c.leaseSeconds))
	c.queued, c.surveyed = max(c.queued, time.Since(began)), began
	if code(err) == codeOutOfRange {
		return errInUse
	}
	if err != nil || s.keepsLease.Load() {
		return err
	}
	switch err = c.heartbeat(); {
	case errors.Is(err, errMoved):
		return errNoLease
	case errors.Is(err, errDemoted):
		return errReadOnly
	}
	s.keepsLease.Store(err == nil)
	return err
}

// Close implements [backend.Conn].
func (c *conn) Close() error {
	defer c.stopWatching()
	if cause := context.Cause(c.ctx); lost(cause) {
		_ = c.note(cause)
	}
	if c.lost == nil {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(c.ctx), c.lease())
		defer cancel()
		_, err := c.conn.ExecContext(ctx, unpinSQL(c.marker, c.releaseAllSQL()))
		if err == nil {
			err = c.batcher.close()
		}
		if err == nil {
			return c.conn.Close()
		}
		c.lost = sessionLost(err)
	}
	abort(c.conn)
	return c.lost
}

// abort closes a connection for good, as a death. A driver alone would take
// its leave politely, and waiters would then skip their pause.
func abort(conn *sql.Conn) {
	ctx, cancel := context.WithTimeout(context.Background(), abortTimeout)
	defer cancel()
	_, _ = conn.ExecContext(ctx, abortSQL) // success is an error too
	sqlpool.Destroy(conn)
}
