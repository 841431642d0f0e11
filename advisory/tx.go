package advisory

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/lockkit/lockkit/backend"
	"github.com/lockkit/lockkit/internal/mux"
	"github.com/lockkit/lockkit/keys"
)

// Tx is a transaction that can hold locks, such as *sql.Tx or *sqlx.Tx.
// *sql.DB and *sql.Conn do not compile here: their lock would end with its own
// statement. See [NativeTx] for pgx.Tx.
type Tx = backend.Tx

// deadlineMargin is how much sooner than a context's deadline the server ends a wait.
const deadlineMargin = 25 * time.Millisecond

// LockTx waits for r's locks in tx. They last until tx ends, or is rolled back
// to an earlier savepoint, and cannot be released sooner. A transaction also
// ends when one of its statements fails, or the context given to BeginTx ends.
//
// After [ErrBusy], [ErrIsolation] or [ErrLimit], tx is as it was. After any
// other error, roll it back.
func (l *Locker) LockTx(ctx context.Context, tx Tx, r Request) error {
	return l.lockInTx(ctx, "LockTx", tx, &r)
}

// TryLockTx is [Locker.LockTx] that returns [ErrBusy] instead of waiting.
func (l *Locker) TryLockTx(ctx context.Context, tx Tx, r Request) error {
	r = r.Within(0)
	return l.lockInTx(ctx, "TryLockTx", tx, &r)
}

func (l *Locker) lockInTx(ctx context.Context, op string, tx Tx, r *Request) error {
	p := new(plan)
	if err := l.makePlan(p, op, r, 0); err != nil {
		return err
	}
	if isNil(tx) {
		return p.errorAt(0, invalid("the transaction is nil"))
	}
	w := l.watch(ctx, p)
	joins, i, err := l.checkTx(ctx, p, func(h holder) bool { return mayBeSameTx(h, tx) })
	if err != nil {
		return w.failed(p, i, err)
	}
	if err := l.lockTx(ctx, tx, p, joins, w); err != nil {
		return w.failed(p, 0, err)
	}
	w.granted(0, len(p.locks))
	return nil
}

// checkTx is vet for a transaction's request, which the mux never sees.
func (l *Locker) checkTx(ctx context.Context, p *plan, isCaller func(holder) bool) (joins []bool, culprit int, err error) {
	if err := l.usable(ctx); err != nil {
		return nil, 0, err
	}
	if len(p.locks) > 1 {
		if err := l.mux.Fits(len(p.locks)); err != nil {
			return nil, 0, err
		}
	}
	return l.vet(ctx, p, 1, isCaller)
}

// lockTx tries first, so that only a call that has to wait pays for what a wait needs.
func (l *Locker) lockTx(ctx context.Context, tx Tx, p *plan, joins []bool, w *watch) error {
	if granted, err := l.askTx(ctx, tx, p, 0); granted || err != nil {
		return err
	}
	if p.wait == 0 {
		return p.busyInTx()
	}
	w.waiting(0)

	ctx, stop := l.untilClose(ctx)
	defer stop()
	// The driver's way to honour a deadline ruins the transaction, and leaves
	// a ghost in the queue if its cancel request is lost. So the server goes first.
	wait := p.wait
	deadline, hasDeadline := ctx.Deadline()
	deadlineFirst := hasDeadline && time.Until(deadline) <= wait
	if deadlineFirst {
		left := time.Until(deadline)
		wait = max(0, left-min(left/4, deadlineMargin))
	}
	for ; joins != nil && wait > mux.JoinPatience; wait -= mux.JoinPatience {
		if granted, err := l.askTx(ctx, tx, p, mux.JoinPatience); granted || err != nil {
			return err
		}
		if l.behindWriter(ctx, p, joins) {
			return mux.ErrBehindWriter
		}
	}
	if granted, err := l.askTx(ctx, tx, p, wait); granted || err != nil {
		return err
	}
	if !deadlineFirst {
		return p.busyInTx()
	}
	<-ctx.Done()
	return endOf(ctx)
}

// busyInTx does not pin the blame on the lock that the error names, since the
// server does not say which of several was busy.
func (p *plan) busyInTx() error {
	if len(p.locks) == 1 {
		return ErrBusy
	}
	return fmt.Errorf("this or another of the request's %d locks is %w", len(p.locks), ErrBusy)
}

// behindWriter reports whether a writer is what keeps p from a lock in joins.
func (l *Locker) behindWriter(ctx context.Context, p *plan, joins []bool) bool {
	if !slices.Contains(joins, false) {
		return true
	}
	var ks []keys.Key
	for i, lock := range p.locks {
		if joins[i] {
			ks = append(ks, lock.Key)
		}
	}
	entries, _ := l.Inspect(ctx, Key(ks...)) // without an answer the wait goes on
	return slices.ContainsFunc(entries, func(e Entry) bool { return !e.Granted && e.Mode == Exclusive })
}

// askTx trusts no answer that came as ctx ended. A driver can report success
// while it closes the connection for the cancel, which frees the lock again.
func (l *Locker) askTx(ctx context.Context, tx Tx, p *plan, wait time.Duration) (bool, error) {
	opts := backend.TxOptions{
		Wait: wait, AnyIsolation: l.config.anyIsolation, MaxLocks: l.config.MaxLocks,
		Tentative: wait == 0 && p.wait > 0,
	}
	granted, err := l.backend.LockTx(ctx, tx, p.locks, opts)
	switch {
	case err != nil:
		return false, withCause(ctx, err)
	case ctx.Err() != nil:
		return false, endOf(ctx)
	}
	return granted, nil
}

// endOf returns why ctx ended: the Locker's close, or else its own error.
func endOf(ctx context.Context) error {
	if cause := context.Cause(ctx); cause == errLockerClosed { //nolint:errorlint // a caller's cause may wrap it too
		return cause
	}
	return ctx.Err()
}

// withCause makes a driver's error match the end of ctx, as not all do by themselves.
func withCause(ctx context.Context, err error) error {
	if cause := endOf(ctx); cause != nil && !errors.Is(err, cause) {
		return fmt.Errorf("%w: %w", cause, err)
	}
	return err
}
