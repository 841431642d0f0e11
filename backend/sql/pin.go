package sqlbackend

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"math/rand/v2"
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
	return b.pool.Connect(ctx, lease, b.connect, b.Primary)
}

func (b *Backend) connect(ctx context.Context, lease time.Duration) (backend.Conn, error) {
	unwatch := b.pool.WatchForSilence(ctx)
	s := pinSearch{Backend: b, ctx: ctx, lease: lease, began: time.Now()}
	// What is set aside must go back before its own lease ends it.
	err := b.pool.Search(ctx, lease/2, s.try)
	for _, c := range s.setAside {
		_ = c.unpin(ctx, tag+unpinSQL) // destroyed on failure
	}
	if err != nil {
		unwatch()
		return nil, err
	}
	s.pinned.unwatch = unwatch
	return s.pinned, nil
}

// pinSearch is one Connect's way through the pool.
type pinSearch struct {
	*Backend
	ctx   context.Context
	lease time.Duration
	began time.Time

	pinned   *conn
	setAside []*conn
	failure  error // of the last pin
	refusals int
}

func (s *pinSearch) try(pooled *sql.Conn) (sqlpool.Verdict, error) {
	c, offered := s.newConn(s.ctx, pooled, s.lease), time.Now()
	// lib/pq reports every fatal error alike. Asking first tells stale from refused.
	answered := s.failure != nil
	if answered && !answers(s.ctx, pooled) {
		return sqlpool.Retry, s.failure
	}

	known := s.usableFacts()
	fit, err := c.pin(known)
	c.queued = time.Since(offered)
	switch s.failure = err; {
	case fit:
		s.pinned = c
		return sqlpool.Keep, nil
	case err == nil:
		return s.examine(c)
	case answered && errors.Is(err, driver.ErrBadConn):
		if s.refusals++; s.refusals == maxRefusals {
			return sqlpool.Discard, fmt.Errorf("%w: %w", errStatementMode, err)
		}
	case known != nil && sqlState(err) == stateNoPrivilege: // perhaps for something optional
		known.doubted.Store(true)
		return sqlpool.Retry, explain(err)
	}
	return judge(s.ctx, pooled, err)
}

func (b *Backend) usableFacts() *facts {
	if known := b.known.Load(); known != nil && !known.doubted.Load() && known.server == b.pool.Current() {
		return known
	}
	return nil
}

// pin is the one round trip of the usual Connect. It reports whether known,
// which may be nil, describes the session, and the session holds nothing.
func (c *conn) pin(known *facts) (fit bool, err error) {
	check, withHealth := `SELECT WHERE false`, c.backend.pool.HealthDue()
	if known != nil {
		if check = `SELECT`; withHealth {
			check = known.healthSQL
		}
		check += ` WHERE ` + known.matchSQL + ` AND NOT ` + holdsLocksSQL
	}
	rows, err := sqlpool.RowCount(c.pooled.ExecContext(c.ctx, pinSQL(c.lease, c.backend.nameSQL, check)))
	if err != nil || known == nil || rows == 0 {
		return false, err
	}
	if c.facts = known; withHealth {
		c.backend.pool.Report(known.server, decodeHealth(rows))
	}
	return true, nil
}

// examine decides on a pinned connection that the known facts do not vouch for.
func (s *pinSearch) examine(c *conn) (sqlpool.Verdict, error) {
	found, err := c.survey()
	switch {
	case err != nil:
	case found.replica:
		return sqlpool.Discard, errReplica // the next connection may reach the primary
	case !s.pool.Admit(c.pooled, found.sighting()):
		if s.failure = sqlpool.ErrReplaced; found.sighting().Dialed.After(s.began) {
			return sqlpool.Discard, s.failure // so would the next new one
		}
		return sqlpool.Retry, s.failure
	case found.holdsLocks: // it would be granted them again
		s.setAside, s.failure = append(s.setAside, c), errHoldsLocks
		return sqlpool.SetAside, s.failure
	default:
		c.facts = found.facts(s.known.Load())
		err = c.prove()
	}
	if err != nil {
		if s.failure = err; !isStale(err) {
			return sqlpool.Discard, err
		}
		return sqlpool.Retry, err
	}
	s.known.Store(c.facts)
	s.pinned = c
	return sqlpool.Keep, nil
}

// prove checks that the role may lock, and that the server's locks are real.
// After an error the session may hold locks.
func (c *conn) prove() error {
	switch rows, err := sqlpool.RowCount(c.pooled.ExecContext(c.ctx, proofSQL(rand.Int64()))); {
	case err != nil:
		return explain(err)
	case rows != 1:
		return errLocksDoNothing
	}
	return c.Renew() // for the first report of health
}

// Close implements [backend.Conn].
func (c *conn) Close() error {
	defer c.unwatch()
	ctx := c.quickCtx
	if cause := context.Cause(c.ctx); errors.Is(cause, backend.ErrLost) && c.lost == nil {
		c.lost = cause
	} else if cause != nil { // the caller has left, but the connection is probably sound
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(context.WithoutCancel(c.ctx), c.lease)
		defer cancel()
	}
	if c.lost != nil {
		sqlpool.Destroy(c.pooled)
		return c.lost
	}
	if len(c.stmts.all()) == 0 {
		return c.unpin(ctx, tag+releaseAllSQL+unpinSQL)
	}
	// Locks go first. lib/pq closes a statement in two writes, and the server's
	// lease does not run between them.
	if _, err := c.pooled.ExecContext(ctx, tag+releaseAllSQL); err != nil {
		sqlpool.Destroy(c.pooled)
		return sessionLost(err)
	}
	return c.unpin(ctx, tag+unpinSQL)
}

// unpin ends the transaction with sql and returns the connection to the pool.
// A failure leaves the transaction open, which makes pools and poolers behind
// database/sql drop the connection too.
func (c *conn) unpin(ctx context.Context, sql string) error {
	err := c.stmts.close()
	if err == nil {
		_, err = c.pooled.ExecContext(ctx, sql)
	}
	if err != nil {
		sqlpool.Destroy(c.pooled)
		return sessionLost(err)
	}
	return c.pooled.Close()
}
