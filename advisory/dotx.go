package advisory

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/lockkit/lockkit/backend"
	"github.com/lockkit/lockkit/internal/acquire"
	"github.com/lockkit/lockkit/internal/detach"
	"github.com/lockkit/lockkit/keys"
)

// Beginner starts transactions, as *sql.DB, *sql.Conn and *sqlx.DB do.
type Beginner interface {
	BeginTx(context.Context, *sql.TxOptions) (*sql.Tx, error)
}

// DoTx runs fn in a transaction that holds r's locks and sees all that their
// last holder wrote. It commits if fn returns nil, and rolls back if fn fails
// or panics. On PostgreSQL the transaction is READ COMMITTED.
//
// Callers that wait do not use up db's connections. The end of ctx stops the
// wait and reaches fn, but never rolls the transaction back under fn. DoTx
// returns fn's error as [Locker.Do] does, unless the rollback failed too.
func (l *Locker) DoTx(ctx context.Context, db Beginner, r Request, fn func(context.Context, *sql.Tx) error) error {
	return l.doTx(ctx, "DoTx", db, &r, fn)
}

// TryDoTx is [Locker.DoTx] that returns [ErrBusy] instead of waiting.
func (l *Locker) TryDoTx(ctx context.Context, db Beginner, r Request, fn func(context.Context, *sql.Tx) error) error {
	r = r.Within(0)
	return l.doTx(ctx, "TryDoTx", db, &r, fn)
}

// txHolder is the transaction of a DoTx, as an owner of locks.
type txHolder struct {
	call
	db    Beginner
	scope scope
	tx    *sql.Tx
	// release ends what the transaction needed, once it is over.
	release func()
	over    atomic.Bool
}

func (h *txHolder) heldMode(k keys.Key) (Mode, bool) {
	mode, held := h.modeOf(k)
	return mode, held && !h.over.Load()
}

func (h *txHolder) heldKeys(limit int) []keys.Key {
	if h.over.Load() {
		return nil
	}
	return h.keysOf(0, min(len(h.locks), limit))
}

// mayBeSameTx reports whether tx could be h's own transaction, or a wrapper of it.
func mayBeSameTx(h holder, tx Tx) bool {
	outer, isTx := h.(*txHolder)
	inner, isBare := tx.(*sql.Tx)
	return isTx && (!isBare || inner == outer.tx)
}

func (l *Locker) doTx(ctx context.Context, op string, db Beginner, r *Request, fn func(context.Context, *sql.Tx) error) error {
	h := &txHolder{db: db}
	switch err := h.start(ctx, l, op, r, 0); {
	case err != nil:
		return err
	case isNil(db):
		return h.errorAt(0, errNilDatabase)
	case fn == nil:
		return h.errorAt(0, errNilCallback)
	}
	var b borrower = h
	if l.noTxLocks {
		b = (*connTxHolder)(h)
	}
	leave, err := h.enter(b, db)
	if err != nil {
		return err
	}
	granted := h.newGrant()
	defer granted.end(nil)
	defer leave()
	defer h.release()
	defer h.tx.Rollback() // for a panic
	granted.announce(0, len(h.locks))

	h.scope.init(ctx, l, h)
	defer h.over.Store(true)
	ctx, stop := l.lifetime.Bind(&h.scope)
	defer stop()
	if err := ran(fn(ctx, h.tx)); err != nil {
		if failure := h.tx.Rollback(); failure != nil && !errors.Is(failure, sql.ErrTxDone) && ctx.Err() == nil {
			return join(err, h.errorAt(0, fmt.Errorf("rolling back: %w", failure)))
		}
		return err
	}
	if err := h.tx.Commit(); err != nil {
		return h.errorAt(0, fmt.Errorf("committing: %w", err))
	}
	return nil
}

// enter takes the call's locks through b, for a callback that Close waits for.
// db is the pool that b borrows from. Unless it fails, leave must follow.
func (c *call) enter(b borrower, db Beginner) (leave func(), err error) {
	l := c.locker
	defer c.doneWaiting()
	if i, err := c.vetOutsideMux(nil); err != nil {
		return nil, c.failed(i, err)
	}
	if err := l.mux.Enter(); err != nil {
		return nil, c.failed(0, err)
	}
	defer func() { // also after a panic in the observer
		if leave == nil {
			l.mux.Leave()
		}
	}()
	ctx, stop := l.lifetime.Bind(c.waitCtx())
	defer stop()
	leaveLine, err := c.borrow(ctx, b, db)
	if err != nil {
		return nil, c.failed(0, err)
	}
	return func() {
		leaveLine()
		l.mux.Leave()
	}, nil
}

// attempt implements [borrower].
func (h *txHolder) attempt(ctx context.Context, a ask) (granted bool, err error) {
	l := h.locker
	if h.tx, h.release, err = l.begin(ctx, h.db, &sql.TxOptions{Isolation: sql.LevelReadCommitted}); err != nil {
		return false, err
	}
	defer func() {
		if !granted {
			_ = h.tx.Rollback()
			h.release()
		}
	}()
	if a.mustTry != nil && a.mustTry() {
		a.wait = 0
	}
	if a.wait == 0 && h.ctx.Done() == nil {
		ctx = h.ctx // a try ends by itself, and lib/pq pays for a context that can end
	}
	return h.askTx(ctx, h.tx, backend.TxOptions{
		Wait: a.wait, Waited: a.waited, Brief: a.brief, Tentative: a.wait == 0 && h.wait > 0 && !h.announced,
		Disposable: true, Lease: l.terms.Lease,
	})
}

// connTxHolder is a txHolder on a server whose locks cannot end with a
// transaction. It locks a connection, and then begins on it. The server's
// isolation level can stay, since the snapshot comes after the lock.
type connTxHolder txHolder

// attempt implements [borrower].
func (h *connTxHolder) attempt(ctx context.Context, a ask) (granted bool, err error) {
	on := connHolder{call: &h.call}
	switch db := h.db.(type) {
	case *sql.Conn:
		on.conn = db
	case connSource:
		on.source = db
	default:
		return false, invalid("on this server DoTx needs a *sql.DB or a *sql.Conn, or a type that embeds a *sql.DB, not a %T", db)
	}
	if granted, err = on.attempt(ctx, a); !granted {
		return false, err
	}
	tx, release, err := h.locker.begin(ctx, on.conn, nil)
	if err != nil {
		_ = on.unlock()
		return false, err
	}
	h.tx, h.release = tx, func() {
		release()
		_ = on.unlock() // the commit has told whether the lock lasted, and a failure closes the connection
	}
	return true, nil
}

// begin starts a transaction that ctx can stop from starting, but not end:
// database/sql would roll it back, and free its locks, under the callback.
// Unless it fails, call release when the transaction is over.
func (l *Locker) begin(ctx context.Context, db Beginner, opts *sql.TxOptions) (tx *sql.Tx, release func(), err error) {
	txCtx, release := context.WithCancel(context.WithoutCancel(ctx))
	stop, timeout := context.AfterFunc(ctx, release), time.AfterFunc(l.terms.Connect, release)
	tx, err = db.BeginTx(txCtx, opts)
	inTime, wanted := timeout.Stop(), stop()
	if err == nil && inTime && wanted {
		return tx, release, nil
	}
	if release(); err == nil {
		_ = tx.Rollback()
	}
	switch {
	case !wanted:
		return nil, nil, acquire.EndOf(ctx)
	case !inTime:
		return nil, nil, detach.ErrNoAnswer
	}
	return nil, nil, l.explainBorrow(err)
}

// explainBorrow names the cause of a failure to get a connection or a transaction.
func (l *Locker) explainBorrow(err error) error {
	if explainer, ok := l.backend.(backend.BeginExplainer); ok {
		return explainer.ExplainBegin(err)
	}
	return fmt.Errorf("getting a connection: %w", err)
}
