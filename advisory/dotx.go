package advisory

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"

	"github.com/lockkit/lockkit/keys"
)

// Beginner starts transactions, as *sql.DB, *sql.Conn and *sqlx.DB do.
type Beginner interface {
	BeginTx(context.Context, *sql.TxOptions) (*sql.Tx, error)
}

// DoTx begins a READ COMMITTED transaction, waits for r's locks in it, and
// runs fn. It commits if fn returns nil, and rolls back if fn fails or panics.
//
// The end of ctx stops the wait and reaches fn, but never rolls the
// transaction back under fn. DoTx returns fn's error as it is, unless the
// rollback failed too.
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
	plan  plan
	scope scope
	tx    *sql.Tx
	over  atomic.Bool
}

func (h *txHolder) heldMode(k keys.Key) (Mode, bool) {
	mode, held := h.plan.modeOf(k)
	return mode, held && !h.over.Load()
}

// mayBeSameTx reports whether tx could be h's own transaction, or a wrapper of it.
func mayBeSameTx(h holder, tx Tx) bool {
	outer, isTx := h.(*txHolder)
	inner, isBare := tx.(*sql.Tx)
	return isTx && (!isBare || inner == outer.tx)
}

func (l *Locker) doTx(ctx context.Context, op string, db Beginner, r *Request, fn func(context.Context, *sql.Tx) error) error {
	h := new(txHolder)
	p := &h.plan
	switch err := l.makePlan(p, op, r, 0); {
	case err != nil:
		return err
	case isNil(db):
		return p.errorAt(0, invalid("the database is nil"))
	case fn == nil:
		return p.errorAt(0, errNilCallback)
	}
	w := l.watch(ctx, p)
	joins, i, err := l.checkTx(ctx, p, nil)
	if err != nil {
		return w.failed(p, i, err)
	}
	if err := l.mux.Enter(); err != nil {
		return w.failed(p, 0, err)
	}
	defer l.mux.Leave()

	tx, release, err := begin(ctx, db)
	defer release()
	if err != nil {
		return w.failed(p, 0, err)
	}
	defer w.ended(0, len(p.locks), nil)
	defer tx.Rollback() // for a failed lock and for a panic
	if err := l.lockTx(ctx, tx, p, joins, w); err != nil {
		return w.failed(p, 0, err)
	}
	w.granted(0, len(p.locks))

	h.tx, h.scope = tx, scope{Context: ctx, locker: l, holder: h, outer: scopeOf(ctx)}
	defer h.over.Store(true)
	ctx, stop := l.untilClose(&h.scope)
	defer stop()
	if err := fn(ctx, tx); err != nil {
		if failure := tx.Rollback(); failure != nil && !errors.Is(failure, sql.ErrTxDone) && ctx.Err() == nil {
			return join(err, p.errorAt(0, fmt.Errorf("rolling back: %w", failure)))
		}
		return err
	}
	if err := tx.Commit(); err != nil {
		return p.errorAt(0, fmt.Errorf("committing: %w", err))
	}
	return nil
}

// begin starts a transaction that ctx can stop from starting, but not end:
// database/sql would roll it back, and free its locks, under the callback.
// Call release when the transaction is over.
func begin(ctx context.Context, db Beginner) (tx *sql.Tx, release func(), err error) {
	txCtx, release := ctx, func() {}
	stop := func() bool { return true }
	if ctx.Done() != nil {
		txCtx, release = context.WithCancel(context.WithoutCancel(ctx))
		stop = context.AfterFunc(ctx, release)
	}
	tx, err = db.BeginTx(txCtx, &sql.TxOptions{Isolation: sql.LevelReadCommitted})
	if inTime := stop(); err == nil && !inTime {
		_ = tx.Rollback()
		err = ctx.Err()
	}
	if err != nil {
		return nil, release, withCause(ctx, explainBegin(err))
	}
	return tx, release, nil
}

// explainBegin names the deployments that refuse a transaction before any lock
// statement could.
func explainBegin(err error) error {
	var server interface{ SQLState() string }
	switch {
	case errors.As(err, &server) && server.SQLState() == "0A000":
		return fmt.Errorf("%w: the server seems to be a read replica (a hot standby): %w", ErrUnsupported, err)
	case errors.As(err, &server) && strings.Contains(err.Error(), "statement pooling"):
		return fmt.Errorf("%w: the pooler is in statement mode: %w", ErrUnsupported, err)
	case errors.Is(err, driver.ErrBadConn):
		return fmt.Errorf("beginning a transaction closed the connection, as a pooler in statement mode does: %w", err)
	}
	return fmt.Errorf("beginning a transaction: %w", err)
}
