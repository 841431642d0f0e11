package sqlbackend

import (
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"io"
	"math"
	"strings"
	"syscall"

	"github.com/lockkit/lockkit/backend"
	"github.com/lockkit/lockkit/internal/sqlpool"
)

// LockTx implements [backend.Backend].
func (b *Backend) LockTx(ctx context.Context, tx backend.Tx, locks []backend.Lock, opts backend.TxOptions) (bool, error) {
	if len(locks) == 0 {
		return true, nil
	}
	call := txCall{locks: locks, TxOptions: opts, unproven: !b.txLocksShown.Load(), surelyFits: opts.MaxLocks}
	if opts.MaxLocks == 0 {
		call.surelyFits = max(locksPerRow, int(b.defaultTxLimit.Load()))
	}
	result, err := call.run(ctx, tx)
	if result == outLimit {
		result, err = b.recountAndRun(ctx, tx, call)
	}
	if err != nil {
		return false, err
	}
	if result == outDone && call.unproven {
		b.txLocksShown.Store(true)
	}
	return result.granted()
}

// run picks the cheapest statement that can serve the call.
func (c txCall) run(ctx context.Context, tx backend.Tx) (outcome, error) {
	switch one := len(c.locks) == 1; {
	case c.unproven:
	case c.isNewAndSmall() && c.Wait == 0:
		return c.runNew(ctx, tx, c.tryNewSQL())
	case c.isNewAndSmall() && one && c.Brief:
		return c.runNew(ctx, tx, c.briefWaitSQL())
	case c.isNewAndSmall() && one:
		return c.runNew(ctx, tx, c.waitNewSQL())
	case one && c.Wait == 0 && c.Tentative:
		return ask(ctx, tx, c.tryOneSQL())
	case one && c.Wait == backend.Forever:
		if result, err := ask(ctx, tx, c.blockSQL()); result != outBusy || err != nil {
			return result, err
		}
	}
	return ask(ctx, tx, c.fullSQL())
}

func (c txCall) runNew(ctx context.Context, tx backend.Tx, sql string) (outcome, error) {
	result, err := ask(ctx, tx, sql)
	switch {
	case sqlState(err) == stateLockTimeout: // it can land just outside the block's handler
		return outBusy, nil
	case sqlState(err) == stateCanceled && c.Brief && ctx.Err() == nil: // by the transaction's statement_timeout
		return outBusy, nil
	case result != outBusy || err != nil || c.Tentative:
		return result, err
	}
	return ask(ctx, tx, outcomeSQL(when(onReplicaSQL, outReplica)))
}

// recountAndRun serves a call that the tally could not vouch for.
func (b *Backend) recountAndRun(ctx context.Context, tx backend.Tx, c txCall) (outcome, error) {
	rows, err := ask(ctx, tx, c.recountSQL())
	if rows == 0 {
		return outLimit, err
	}
	if c.MaxLocks == 0 {
		b.defaultTxLimit.Store(int64(rows-1) * locksPerRow)
	}
	c.surelyFits = math.MaxInt32 // the tally may still pass the limit, by the locks that are held already
	return ask(ctx, tx, c.fullSQL())
}

// ExplainBegin adds the library's own error to that of a BeginTx on this
// backend's database. Some deployments refuse a transaction before any lock
// statement could tell why.
func (b *Backend) ExplainBegin(err error) error {
	switch state := sqlState(err); {
	case sqlpool.Closed(err):
		return fmt.Errorf("%w: %w", backend.ErrClosed, err)
	case state == stateNotSupported:
		return fmt.Errorf("%w: the server seems to be a read replica (a hot standby): %w", backend.ErrUnsupported, err)
	case state != "" && strings.Contains(err.Error(), "statement pooling"):
		return fmt.Errorf("%w: the pooler is in statement mode: %w", backend.ErrUnsupported, err)
	case errors.Is(err, driver.ErrBadConn):
		return fmt.Errorf("beginning a transaction closed the connection, as a pooler in statement mode does: %w", err)
	case strings.HasPrefix(state, "57P"), errors.Is(err, io.ErrUnexpectedEOF), errors.Is(err, syscall.ECONNRESET):
		return fmt.Errorf("beginning a transaction: %w: %w", driver.ErrBadConn, err)
	}
	return fmt.Errorf("beginning a transaction: %w", err)
}

const stateNotSupported = "0A000"
