package sqlbackend

import (
	"context"
	"database/sql"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/lockkit/lockkit/backend"
)

const (
	maxAttempts = 5
	// maxRepairs is generous: giving up costs every owner on the session its locks.
	maxRepairs = 50
)

// conn is a pinned connection.
type conn struct {
	// ctx ends when the session is given up, and lets pgx leave a dead socket.
	ctx     context.Context
	pooled  *sql.Conn
	unwatch func() // ends the pool's watch on ctx
	limits  backend.Limits
	pid     int   // zero until it is read
	lost    error // set once the session is in doubt

	stmts     statements
	shapeUses map[shape]int // until it has a statement
	// Buffers for the batch on the wire.
	batch   opList
	results []bool

	// afterWait is true while the open transaction is one that waited. It may
	// hold the transaction-level twin of a lock, which a release would not free.
	afterWait bool
	lastWait  struct {
		lock         backend.Lock
		began, ended time.Time
	}
}

// statements are prepared on first use and closed before the pin ends.
type statements struct {
	batch, queue, facts *sql.Stmt
	shaped              map[shape]*sql.Stmt
}

func (s *statements) all() []*sql.Stmt {
	all := slices.AppendSeq([]*sql.Stmt{s.batch, s.queue, s.facts}, maps.Values(s.shaped))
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

func (c *conn) prepared(slot **sql.Stmt, query string) (*sql.Stmt, error) {
	var err error
	if *slot == nil {
		*slot, err = c.pooled.PrepareContext(c.ctx, query)
	}
	return *slot, err
}

// Limits implements [backend.Conn].
func (c *conn) Limits() backend.Limits { return c.limits }

// PID implements [backend.Conn].
func (c *conn) PID() (int, error) {
	if c.pid != 0 {
		return c.pid, nil
	}
	err := c.attempt(func() error {
		_, err := c.readFacts()
		return err
	})
	return c.pid, err
}

// Renew implements [backend.Conn].
func (c *conn) Renew() error {
	c.afterWait = false
	if _, err := c.pooled.ExecContext(c.ctx, heartbeatSQL); err != nil {
		return c.repair(err) // a rollback renews as well as a commit
	}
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
	if c.lost == nil && !errors.Is(failure, errNotHeldOnServer) {
		sql := repairSQL(new(opList).add(opRelease, touched...))
		for range maxRepairs {
			_, err := c.pooled.ExecContext(c.ctx, sql)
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
