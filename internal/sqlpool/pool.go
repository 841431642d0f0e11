// Package sqlpool is the database/sql plumbing that the SQL backends share: finding
// a pooled connection that works, getting rid of those that do not, and
// following the address from one primary to the next. It knows no server and no driver.
package sqlpool

import (
	"context"
	"database/sql"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lockkit/lockkit/backend"
)

// spareAttempts bounds a search beyond one attempt for each idle connection.
// It allows for a pool behind database/sql, whose idle connections Stats cannot see.
const spareAttempts = 32

// Pool is a backend's view of a *sql.DB. It is safe for concurrent use.
type Pool struct {
	db           *sql.DB
	explainLogin func(error) error
	dedicated    bool
	silence      silence
	askingIdle   atomic.Bool

	mu        sync.Mutex
	primaries succession
	// justDialed has the connections on offer that database/sql opened for the occasion.
	justDialed map[*sql.Conn]time.Time
	stretched  int // connections allowed over the user's limit
}

// New does no I/O. explainLogin rewrites the error of a failed dial or login.
func New(db *sql.DB, explainLogin func(error) error) *Pool {
	return &Pool{db: db, explainLogin: explainLogin, justDialed: make(map[*sql.Conn]time.Time)}
}

// Verdict says what becomes of a connection, and of the search that offered it.
type Verdict int

const (
	// Keep ends the search. The connection is the caller's.
	Keep Verdict = iota
	// Return ends the search, and gives the connection back to the pool.
	Return
	// Discard ends the search, and destroys the connection.
	Discard
	// Retry destroys the connection, which was stale, and offers another.
	Retry
	// SetAside offers another. This one is the caller's, who keeps it until the
	// search has ended so that it is not offered again.
	SetAside
)

// Search offers connections to try until a verdict ends the search or the
// attempts run out, and returns try's last error. It exists because a sql.Conn,
// unlike a sql.DB, does not retry on a stale connection.
//
// Once a connection is set aside, the search waits for others only until
// patience has passed since it began. A closed pool gives [backend.ErrClosed].
func (p *Pool) Search(ctx context.Context, patience time.Duration, try func(*sql.Conn) (Verdict, error)) error {
	p.silence.settle(p.DiscardIdle)
	var (
		began, stats = time.Now(), p.db.Stats()
		borrowCtx    = ctx
		setAside     int
		lastErr      error
	)
	for range stats.Idle + spareAttempts {
		before := p.db.Stats()
		conn, err := p.conn(borrowCtx)
		if err != nil && ctx.Err() == nil && borrowCtx.Err() != nil {
			return lastErr
		}
		if err != nil {
			return err
		}
		var verdict Verdict
		switch verdict, lastErr = p.offer(conn, before, try); verdict {
		case Keep:
			return lastErr
		case Return:
			_ = conn.Close() // fails only if the driver has closed it already
			return lastErr
		case Discard:
			Destroy(conn)
			return lastErr
		case Retry:
			Destroy(conn)
		case SetAside:
			if setAside++; setAside == stats.MaxOpenConnections {
				return lastErr
			}
			if setAside == 1 {
				hurried, cancel := context.WithDeadline(ctx, began.Add(patience))
				defer cancel()
				borrowCtx = hurried
			}
		}
		if ctx.Err() != nil {
			break
		}
	}
	return lastErr
}

// offer calls try. before is the state of the pool just before conn was borrowed.
func (p *Pool) offer(conn *sql.Conn, before sql.DBStats, try func(*sql.Conn) (Verdict, error)) (Verdict, error) {
	// A connection that came back to the pool just now would not have added to its size.
	if after := p.db.Stats(); before.Idle > 0 || after.WaitCount != before.WaitCount || after.OpenConnections <= before.OpenConnections {
		return try(conn)
	}
	p.mu.Lock()
	p.justDialed[conn] = time.Now()
	p.mu.Unlock()
	defer func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(p.justDialed, conn)
	}()
	return try(conn)
}

// Dial implements [backend.Backend.Dial]. It keeps the idle connections
// meanwhile, so that database/sql must open another, and closes one to make room.
func (p *Pool) Dial(ctx context.Context) error {
	idle := p.db.Stats().Idle
	for i := range idle + 1 {
		conn, err := p.conn(ctx)
		if err != nil {
			return err
		}
		if i == 0 && idle > 0 {
			Destroy(conn)
		}
		defer conn.Close()
		defer context.AfterFunc(ctx, func() { _ = conn.Close() })() // a driver's login may ignore ctx
	}
	return nil
}

func (p *Pool) conn(ctx context.Context) (*sql.Conn, error) {
	conn, err := p.db.Conn(ctx)
	switch {
	case err == nil:
		return conn, nil
	case Closed(err):
		return nil, fmt.Errorf("%w: %w", backend.ErrClosed, err)
	}
	return nil, p.explainLogin(err)
}
