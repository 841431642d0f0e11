package sqlpool

import (
	"context"
	"database/sql"
	"errors"
	"time"

	"github.com/lockkit/lockkit/backend"
)

// newEnough is the age up to which a server session counts as a new one. It
// lets the clients of one pooler share a dial.
const newEnough = 250 * time.Millisecond

// ErrReplaced is for a connection that [Pool.Admit] turned down. Retry on another.
var ErrReplaced = errors.New("the connection leads to a primary that another has replaced")

// Admit takes note of the primary that conn is on, and reports whether that is
// the newest one. Call it while [Pool.Search] is offering conn.
//
// On a move it discards the idle connections, on which the application would
// otherwise go on writing to the old primary.
func (p *Pool) Admit(conn *sql.Conn, s Sighting) bool {
	p.mu.Lock()
	if s.Dialed.IsZero() {
		s.Dialed = p.justDialed[conn]
	}
	before := p.primaries.moved
	admitted := p.primaries.admit(s, time.Now())
	moved := p.primaries.moved != before
	p.mu.Unlock()
	if moved {
		p.DiscardIdle()
	}
	return admitted
}

// JustMoved reports whether the pool may still have connections to a primary that was replaced.
func (p *Pool) JustMoved() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.primaries.justMoved(time.Now())
}

// Current returns the newest primary that was admitted, or "".
func (p *Pool) Current() backend.ServerID {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.primaries.current.Server
}

// Report takes a server's health, as a heartbeat found it. After the loss of a
// standby, or a turn to read-only, a failover is suspected for some minutes.
func (p *Pool) Report(server backend.ServerID, h Health) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.primaries.report(server, h, time.Now())
}

// HealthDue reports whether a new session should [Pool.Report], because none
// has lasted until a heartbeat lately.
func (p *Pool) HealthDue() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.primaries.healthDue(time.Now())
}

// Suspected reports whether a failover may be under way.
func (p *Pool) Suspected() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.primaries.suspected(time.Now())
}

// Connect calls connect. If that finds the first sign of a failover, which may
// be over by now, it asks for the primary and connects again: a short call would
// be done before its Locker next asked.
func (p *Pool) Connect(ctx context.Context, lease time.Duration,
	connect func(context.Context, time.Duration) (backend.Conn, error), primary func(context.Context) (backend.ServerID, error),
) (backend.Conn, error) {
	calm := !p.Suspected()
	c, err := connect(ctx, lease)
	if err != nil || !calm || !p.Suspected() {
		return c, err
	}
	_ = c.Close() // it holds nothing
	lookCtx, cancel := context.WithTimeout(ctx, lease/4)
	defer cancel()
	_, _ = primary(lookCtx) // a failure means nothing
	return connect(ctx, lease)
}

// Look asks conn which primary it is on, and leaves conn as it was. For a
// replica it returns the zero Sighting. If conn is on expected, Server alone will do.
type Look func(ctx context.Context, conn *sql.Conn, expected backend.ServerID) (Sighting, error)

// Primary implements [backend.Backend.Primary]. It asks an idle connection, if
// there is one, or a new connection while a failover is suspected. It returns
// when ctx ends, even if the driver does not, and always with the newest primary known.
func (p *Pool) Primary(ctx context.Context, look Look) (backend.ServerID, error) {
	asked := make(chan error, 1)
	go func() {
		var err error
		if p.JustMoved() {
			p.DiscardIdle()
		}
		if !p.Suspected() {
			err = p.askIdle(ctx, look)
		}
		if p.Suspected() { // perhaps since a moment ago
			err = p.askNew(ctx, look)
		}
		asked <- err
	}()
	select {
	case err := <-asked:
		return p.Current(), err
	case <-ctx.Done():
		return p.Current(), ctx.Err()
	}
}

func (p *Pool) askIdle(ctx context.Context, look Look) error {
	// On a silent network, each call would otherwise tie up one more connection.
	if !p.askingIdle.CompareAndSwap(false, true) {
		return nil
	}
	defer p.askingIdle.Store(false)
	if p.silence.settle(p.DiscardIdle); p.db.Stats().Idle == 0 {
		return nil
	}
	return p.Search(ctx, 0, func(conn *sql.Conn) (Verdict, error) {
		s, err := look(ctx, conn, p.Current())
		switch {
		case err != nil:
			return Discard, err
		case s.Server != "" && !p.Admit(conn, s):
			return Discard, nil
		}
		return Return, nil
	})
}

func (p *Pool) askNew(ctx context.Context, look Look) error {
	began := time.Now()
	p.DiscardIdle()
	defer p.stretch()()
	return p.Search(ctx, 0, func(conn *sql.Conn) (Verdict, error) {
		s, err := look(ctx, conn, "")
		switch {
		case err != nil:
			return Discard, err
		case s.Server == "":
			return Discard, nil
		}
		verdict := Discard
		switch admitted := p.Admit(conn, s); {
		case !s.Dialed.IsZero() && began.Sub(s.Dialed) > newEnough:
			verdict = Retry // it was idle in a pool behind database/sql, or came back from use
		case admitted:
			return Return, nil
		}
		_, err = conn.ExecContext(ctx, "BEGIN") // makes such a pool drop it too
		return verdict, err
	})
}

// Dedicate says that the *sql.DB is the backend's alone, so that [Pool.Primary]
// may go one connection over its limit. Call it before the pool is used.
func (p *Pool) Dedicate() { p.dedicated = true }

// stretch makes room for one more connection in a dedicated pool that is full.
func (p *Pool) stretch() (undo func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	stats := p.db.Stats()
	size := stats.MaxOpenConnections
	if !p.dedicated || p.stretched > 0 || size == 0 || stats.InUse < size {
		return func() {}
	}
	p.stretched = 1
	p.db.SetMaxOpenConns(size + 1)
	return func() {
		p.mu.Lock()
		p.stretched = 0
		p.db.SetMaxOpenConns(size)
		p.mu.Unlock()
		if p.db.Stats().OpenConnections > size {
			p.DiscardIdle()
		}
	}
}

// Size is the pool's limit, for [backend.Traits].
func (p *Pool) Size() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.db.Stats().MaxOpenConnections - p.stretched
}
