package mysqlbackend

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"slices"
	"time"

	"github.com/lockkit/lockkit/backend"
	"github.com/lockkit/lockkit/keys"
)

const (
	// maxAttempts bounds the runs of a statement that is cut short.
	maxAttempts = 5
	// maxLocks is about where a session's locks get slow. MariaDB takes 20 ms
	// for these, and a second for five times as many.
	maxLocks = 2000
)

// conn is a pinned connection.
type conn struct {
	holder
	batcher batcher
	// ctx ends when the session is given up, and lets the driver leave a dead socket.
	ctx          context.Context
	stopWatching func()
	backend      *Backend

	marker       string // as SQL
	leaseSeconds int64
	queued       time.Duration
	surveyed     time.Time // when the server's role was last checked
	pid          int       // zero until it is read
	lost         error     // set once the session is in doubt

	// Buffers for the batch on the wire.
	steps   []step
	results []sql.NullInt64
}

// Limits implements [backend.Conn]. The server has no lock table, but callers
// keep to half of one. It looks for a deadlock as each wait begins.
func (c *conn) Limits() backend.Limits { return backend.Limits{LockTable: 2 * maxLocks} }

// Origin implements [backend.Conn].
func (c *conn) Origin() backend.Origin {
	return backend.Origin{Server: c.site.id, Promoted: c.site.promoted, Queued: c.queued}
}

// note remembers a loss.
func (c *conn) note(err error) error {
	if err != nil && c.lost == nil && lost(err) {
		c.lost = err
	}
	return err
}

// attempt runs a statement. If it fails, it frees what steps touched, which
// also proves that the session lives, and runs it again where that may help.
func (c *conn) attempt(steps []step, run func() error) error {
	for attempt := 1; c.lost == nil; attempt++ {
		failure := run()
		if failure == nil || lost(failure) {
			return c.note(failure)
		}
		if err := c.undo(c.ctx, failure, steps); err != nil {
			return c.note(err)
		}
		if !cutShort(failure) || attempt == maxAttempts {
			return explain(failure)
		}
	}
	return c.lost
}

// Apply implements [backend.Conn].
func (c *conn) Apply(free, try []backend.Lock, granted []bool) error {
	if len(free)+len(try) == 0 {
		return c.attempt(nil, c.heartbeat)
	}
	c.steps = c.plan(c.steps[:0], free, try)
	steps := c.steps
	err := c.attempt(c.steps, func() error {
		c.results = slices.Grow(c.results[:0], len(steps))[:len(steps)]
		if len(steps) == 0 {
			return nil
		}
		if err := c.batcher.run(c.ctx, steps, c.results); err != nil {
			steps = c.steps[len(free):] // attempt frees the others
			return err
		}
		return c.record(c.ctx, steps, c.results)
	})
	for i, l := range try {
		granted[i] = err == nil && c.holds(l)
	}
	return err
}

// Wait implements [backend.Conn].
func (c *conn) Wait(l backend.Lock, d, waited time.Duration) (bool, error) {
	if c.lost != nil {
		return false, c.lost
	}
	if p, ok := c.held[otherMode(l)]; ok && p == gate {
		// Nobody can be in the way, and a wait that failed would give up the gate.
		var granted [1]bool
		err := c.Apply(nil, []backend.Lock{l}, granted[:])
		return granted[0], err
	}
	granted, err := c.wait(c.ctx, l, d, waited)
	return granted, c.note(err)
}

// Interrupt implements [backend.Conn].
func (c *conn) Interrupt(pid int, k keys.Key) error {
	return c.attempt(nil, func() error { return interrupt(c.ctx, c.conn, pid, c.site.names.stem(k)) })
}

// PID implements [backend.Conn].
func (c *conn) PID() (int, error) {
	if c.pid != 0 {
		return c.pid, nil
	}
	err := c.attempt(nil, c.heartbeat)
	return c.pid, err
}

// Renew implements [backend.Conn].
func (c *conn) Renew() error {
	return c.attempt(nil, func() error {
		err := c.heartbeat()
		// Only a survey notices a server that has become a replica but stayed writable.
		if errors.Is(err, errDemoted) || err == nil && time.Since(c.surveyed) > min(surveyLife, c.lease()/2) {
			c.surveyed = time.Now()
			_, unfit := c.backend.surveyAndNote(c.ctx, c.conn)
			if errors.Is(unfit, backend.ErrUnsupported) {
				unfit = sessionLost(errDemoted)
			}
			err = cmp.Or(err, unfit)
		}
		if err != nil {
			return err
		}
		return c.backend.checkHealth(c.ctx, c.conn, c.site)
	})
}

// heartbeat also learns the session's pid.
func (c *conn) heartbeat() error {
	var (
		same, writable bool
		leaseSeconds   int64
	)
	err := c.conn.QueryRowContext(c.ctx, heartbeatSQL(c.marker)).Scan(&same, &writable, &leaseSeconds, &c.pid)
	switch {
	case err != nil:
		return err
	case !same || leaseSeconds != c.leaseSeconds:
		return sessionLost(errMoved)
	case !writable:
		return sessionLost(errDemoted)
	}
	return nil
}

func (c *conn) lease() time.Duration { return time.Duration(c.leaseSeconds) * time.Second }

// Clock implements [backend.Conn].
func (c *conn) Clock() (int64, error) {
	var micros int64
	err := c.attempt(nil, func() error {
		return c.conn.QueryRowContext(c.ctx, c.site.dialect.selectInUTC+clockSQL+" LIMIT 1").Scan(&micros)
	})
	return micros, err
}
