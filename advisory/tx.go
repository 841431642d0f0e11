package advisory

import (
	"context"
	"fmt"
	"time"

	"github.com/lockkit/lockkit/backend"
	"github.com/lockkit/lockkit/internal/acquire"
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
// other error, roll it back. MySQL refuses it; use [Locker.DoTx].
func (l *Locker) LockTx(ctx context.Context, tx Tx, r Request) error {
	return l.lockTx(ctx, "LockTx", tx, &r)
}

// TryLockTx is [Locker.LockTx] that returns [ErrBusy] instead of waiting.
func (l *Locker) TryLockTx(ctx context.Context, tx Tx, r Request) error {
	r = r.Within(0)
	return l.lockTx(ctx, "TryLockTx", tx, &r)
}

func (l *Locker) lockTx(ctx context.Context, op string, tx Tx, r *Request) error {
	c := new(call)
	if err := c.start(ctx, l, op, r, 0); err != nil {
		return err
	}
	if isNil(tx) {
		return c.errorAt(0, invalid("the transaction is nil"))
	}
	defer c.doneWaiting()
	if i, err := c.vetOutsideMux(func(h holder) bool { return mayBeSameTx(h, tx) }); err != nil {
		return c.failed(i, err)
	}
	if err := c.lockIn(tx); err != nil {
		return c.failed(0, err)
	}
	c.doneWaiting()
	c.newGrant().announce(0, len(c.locks))
	return nil
}

// vetOutsideMux is vet with the checks that the mux would make.
func (c *call) vetOutsideMux(isCaller func(holder) bool) (culprit int, err error) {
	if err := c.locker.lifetime.Admits(c.ctx); err != nil {
		return 0, err
	}
	if len(c.locks) > 1 {
		if err := c.locker.mux.Fits(len(c.locks)); err != nil {
			return 0, err
		}
	}
	return c.vet(isCaller)
}

// lockIn tries first, so that only a call that has to wait pays for what a wait needs.
func (c *call) lockIn(tx Tx) error {
	if granted, err := c.askTx(c.ctx, tx, backend.TxOptions{Tentative: c.wait > 0}); granted || err != nil {
		return err
	}
	if c.wait == 0 {
		return c.busy()
	}
	c.waiting(0, len(c.locks))
	ctx, stop := c.locker.lifetime.Bind(c.waitCtx())
	defer stop()
	wait, deadlineFirst := beforeDeadline(ctx, c.wait)
	if granted, err := c.askTx(ctx, tx, backend.TxOptions{Wait: wait}); granted || err != nil {
		return err
	}
	if !deadlineFirst {
		return c.busy()
	}
	<-ctx.Done()
	return acquire.EndOf(ctx)
}

// beforeDeadline shortens wait to end just before ctx does, if that is sooner.
// The driver's way to honour a deadline ruins the connection, and leaves a ghost
// in the queue if its cancel request is lost. So the server goes first.
func beforeDeadline(ctx context.Context, wait time.Duration) (_ time.Duration, shortened bool) {
	deadline, ok := ctx.Deadline()
	if left := time.Until(deadline); ok && left-deadlineMargin <= wait {
		return min(wait, max(0, left-min(left/4, deadlineMargin))), left <= wait
	}
	return wait, false
}

// busy does not pin the blame on the lock that the error names, since the
// server does not say which of several was busy.
func (p *plan) busy() error {
	if len(p.locks) == 1 {
		return ErrBusy
	}
	return fmt.Errorf("this or another of the request's %d locks is %w", len(p.locks), ErrBusy)
}

// askTx trusts no answer that came as ctx ended. A driver can report success
// while it closes the connection for the cancel, which frees the lock again.
func (c *call) askTx(ctx context.Context, tx Tx, opts backend.TxOptions) (bool, error) {
	l := c.locker
	opts.AnyIsolation, opts.MaxLocks = l.config.anyIsolation, l.config.MaxLocks
	granted, err := l.backend.LockTx(ctx, tx, c.locks, opts)
	if err != nil {
		return false, acquire.WithEndOf(ctx, err)
	}
	err = acquire.EndOf(ctx)
	return granted && err == nil, err
}
