package sqlbackend

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/lockkit/lockkit/backend"
	"github.com/lockkit/lockkit/internal/sqlpool"
)

const (
	maxAttempts = 5
	// maxRepairs is generous: giving up costs every owner on the session its locks.
	maxRepairs = 50
)

// conn is a pinned connection.
type conn struct {
	backend *Backend
	// ctx ends when the session is given up, and lets pgx leave a dead socket.
	// quickCtx is for calls that do not wait on the server.
	ctx, quickCtx context.Context
	unwatch       func() // ends the pool's watch on ctx
	pooled        *sql.Conn
	lease         time.Duration

	facts     *facts
	healthSQL string // replaces that of facts, once that has been denied
	queued    time.Duration
	pid       int   // zero until it is read
	lost      error // set once the session is in doubt

	stmts     statements
	shapeUses map[shape]int // until it has a statement
	// Buffers for the batch on the wire.
	batch   opList
	results []bool

	// afterWait is true while the open transaction is one that waited. It may
	// hold the transaction-level twin of a lock, which a release would not free.
	afterWait bool
}

func (b *Backend) newConn(ctx context.Context, pooled *sql.Conn, lease time.Duration) *conn {
	c := &conn{backend: b, ctx: ctx, quickCtx: ctx, pooled: pooled, lease: lease}
	if b.onLibPQ() {
		// It would start a goroutine for each call, and still not leave a dead socket.
		c.quickCtx = context.Background()
	}
	return c
}

// statements are prepared on first use and closed before the pin ends.
type statements struct {
	batch  [batchForms]*sql.Stmt
	shaped map[shape]*sql.Stmt
}

func (s *statements) all() []*sql.Stmt {
	all := slices.AppendSeq(slices.Clone(s.batch[:]), maps.Values(s.shaped))
	return slices.DeleteFunc(all, func(stmt *sql.Stmt) bool { return stmt == nil })
}

func (s *statements) close() error {
	for _, stmt := range s.all() {
		if err := stmt.Close(); err != nil {
			return err
		}
	}
	return nil
}

// Limits implements [backend.Conn].
func (c *conn) Limits() backend.Limits { return c.facts.limits }

// Origin implements [backend.Conn].
func (c *conn) Origin() backend.Origin {
	return backend.Origin{Server: c.facts.server, Promoted: c.facts.promoted, Queued: c.queued}
}

// PID implements [backend.Conn].
func (c *conn) PID() (int, error) {
	if c.pid != 0 {
		return c.pid, nil
	}
	err := c.readRow(tag+pidSQL, &c.pid)
	return c.pid, err
}

// Clock implements [backend.Conn]. Two readings that do not overlap are a round
// trip apart, which is more than the clock's tick.
func (c *conn) Clock() (micros int64, err error) {
	err = c.readRow(clockSQL, &micros)
	return micros, err
}

// readRow runs a query that yields one row.
func (c *conn) readRow(query string, into ...any) error {
	return c.attempt(func() error {
		return readInTx(c.quickCtx, c.pooled, query, func(rows *sql.Rows) error { return rows.Scan(into...) })
	})
}

// Renew implements [backend.Conn]. It also watches for signs of a failover.
func (c *conn) Renew() error {
	c.afterWait = false
	rows, err := sqlpool.RowCount(c.pooled.ExecContext(c.quickCtx, tag+chainSQL+"; "+cmp.Or(c.healthSQL, c.facts.healthSQL)))
	if err != nil {
		if sqlState(err) == stateNoPrivilege {
			c.healthSQL = blindHealthSQL
		}
		return c.repair(err) // a rollback renews as well as a commit
	}
	c.backend.pool.Report(c.facts.server, decodeHealth(rows))
	return nil
}

// attempt runs a statement that may take or free the locks in touched. If it
// fails, the session is repaired, and it is run again where that may help.
func (c *conn) attempt(run func() error, touched ...[]backend.Lock) error {
	for attempt := 1; ; attempt++ {
		failure := run()
		if failure == nil {
			return nil
		}
		if err := c.repair(failure, slices.Concat(touched...)...); err != nil {
			return err
		}
		if !retryable(failure) || attempt == maxAttempts {
			return explain(failure)
		}
	}
}

// repair starts a new transaction after failure aborted the last, and frees
// touched. If it cannot, the session is lost.
func (c *conn) repair(failure error, touched ...backend.Lock) error {
	if c.facts != nil && errors.Is(explain(failure), backend.ErrUnsupported) {
		c.facts.doubted.Store(true) // the next Connect proves the server anew, and can say what is wrong
	}
	if c.lost == nil && !errors.Is(failure, errNotHeldOnServer) {
		sql := repairSQL(touched)
		for range maxRepairs {
			_, err := c.pooled.ExecContext(c.quickCtx, sql)
			if err == nil {
				c.afterWait = false
				return nil
			}
			if !retryable(err) {
				break
			}
		}
	}
	c.lost = sessionLost(failure)
	return c.lost
}
