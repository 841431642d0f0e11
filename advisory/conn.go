package advisory

import (
	"context"
	"database/sql"
	"errors"
	"fmt"

	"github.com/lockkit/lockkit/backend"
	"github.com/lockkit/lockkit/internal/acquire"
	"github.com/lockkit/lockkit/internal/detach"
)

var errNilDatabase = invalid("the database is nil")

// DoConn takes r's locks on one of db's connections, outside any transaction,
// and runs fn with that connection. Use it for migrations: the locks last as
// long as the connection does, so a statement that is still running when its
// process is killed never overlaps the next holder. Within(0) only tries.
//
// fn must do its work on conn, and close any rows before it returns. There are
// no heartbeats, so a loss shows as a failed statement. Results are as for
// [Locker.Do]. Transaction pooling and a pool of one get [ErrUnsupported].
func (l *Locker) DoConn(ctx context.Context, db *sql.DB, r Request, fn func(context.Context, *sql.Conn) error) error {
	k := new(Lock)
	switch err := k.start(ctx, l, "DoConn", &r, 0); {
	case err != nil:
		return err
	case db == nil:
		return k.errorAt(0, errNilDatabase)
	case fn == nil:
		return k.errorAt(0, errNilCallback)
	}
	on := &connHolder{call: &k.call, db: db, source: db}
	leave, err := k.enter(on, db)
	if err != nil {
		return err
	}
	defer leave()
	k.holdOn(on, forCallback)
	return join(k.run(func(ctx context.Context) error { return fn(ctx, on.conn) }))
}

// LockConn is [Locker.DoConn] for a tool that brings its own connection, which
// must be one of db's and outside a transaction. Unlock before closing conn, and
// not while it has rows open. If Unlock fails, conn has been closed.
func (l *Locker) LockConn(ctx context.Context, db *sql.DB, conn *sql.Conn, r Request) (*Lock, error) {
	k := new(Lock)
	switch err := k.start(ctx, l, "LockConn", &r, 0); {
	case err != nil:
		return nil, err
	case db == nil:
		return nil, k.errorAt(0, errNilDatabase)
	case conn == nil:
		return nil, k.errorAt(0, invalid("the connection is nil"))
	}
	on := &connHolder{call: &k.call, db: db, conn: conn}
	leave, err := k.enter(on, nil)
	if err != nil {
		return nil, err
	}
	leave()
	k.holdOn(on, forCaller)
	return k, nil
}

// holdOn makes k the owner of the locks that on was granted.
func (k *Lock) holdOn(on *connHolder, use purpose) {
	k.prepare(use.parent(k.ctx))
	stop := k.locker.lifetime.AtEnd(func() { k.cancel(k.errorAt(0, acquire.ErrLockerClosed)) })
	k.unlockConn = func() error {
		stop()
		return on.unlock()
	}
	k.announce()
}

// connSource lends connections, as *sql.DB does.
type connSource interface {
	Conn(context.Context) (*sql.Conn, error)
	Stats() sql.DBStats
}

// connHolder is one connection as an owner of locks.
type connHolder struct {
	*call
	db *sql.DB // see backend.ConnOptions
	// conn is borrowed from source for each attempt, unless that is nil.
	source connSource
	conn   *sql.Conn
	free   backend.Unlock
}

// attempt implements [borrower].
func (h *connHolder) attempt(ctx context.Context, a ask) (granted bool, err error) {
	l := h.locker
	if h.source != nil {
		if h.conn, err = l.conn(ctx, h.source); err != nil {
			return false, err
		}
	}
	opts := backend.ConnOptions{DB: h.db, Wait: a.wait, Lease: l.terms.Lease, Pooled: h.source != nil}
	h.free, granted, err = l.backend.LockConn(ctx, h.conn, h.locks, opts)
	switch {
	case granted && ctx.Err() == nil:
		return true, nil
	case granted: // the driver may be closing the connection for the cancel
		_ = h.unlock()
	default:
		h.giveBack()
	}
	if err != nil {
		return false, acquire.WithEndOf(ctx, err)
	}
	return false, acquire.EndOf(ctx)
}

func (l *Locker) conn(ctx context.Context, source connSource) (*sql.Conn, error) {
	bounded, cancel := context.WithTimeout(ctx, l.terms.Connect)
	defer cancel()
	conn, err := source.Conn(bounded)
	switch {
	case err == nil:
		return conn, nil
	case ctx.Err() != nil:
		return nil, acquire.EndOf(ctx)
	case bounded.Err() != nil:
		return nil, detach.ErrNoAnswer
	}
	return nil, l.explainBorrow(err)
}

func (h *connHolder) giveBack() {
	if h.source != nil {
		_ = h.conn.Close() // fails only if the backend has closed it for good
	}
}

// unlock returns within the lease, whatever the driver does.
func (h *connHolder) unlock() error {
	_, err := detach.Call(context.WithoutCancel(h.ctx), h.locker.terms.Trust, func(ctx context.Context) (struct{}, error) {
		defer h.giveBack()
		return struct{}{}, h.free(ctx)
	})
	if err != nil && !errors.Is(err, ErrLost) {
		return fmt.Errorf("%w: %w", ErrLost, err)
	}
	return err
}
