package sqlbackend

import (
	"cmp"
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/lockkit/lockkit/backend"
	"github.com/lockkit/lockkit/internal/sqlpool"
)

const (
	stateInFailedTransaction = "25P02"
	// cleanUpTimeout bounds the statements that follow a failure, when the caller's context may have ended.
	cleanUpTimeout = time.Second
	// closeTimeout is far longer than closing a connection takes, unless the caller still uses it.
	closeTimeout = 100 * time.Millisecond
)

var (
	errConnHoldsKey = fmt.Errorf("%w: the connection holds one of these keys already", backend.ErrDeadlock)
	errFreedEarly   = errors.New("the connection no longer held it: something on it ran pg_advisory_unlock or DISCARD ALL")
	errLeftOpen     = errors.New("a transaction was left open on the connection, and has been rolled back")
)

// LockConn implements [backend.Backend]. It only tries: a statement that waited
// would hold a snapshot, which stalls the holder's CREATE INDEX CONCURRENTLY.
//
// If the pool's connection was stale, the error matches driver.ErrBadConn.
func (b *Backend) LockConn(ctx context.Context, conn *sql.Conn, locks []backend.Lock, opts backend.ConnOptions) (backend.Unlock, bool, error) {
	switch {
	case conn == nil || opts.DB == nil || len(locks) == 0:
		return nil, false, fmt.Errorf("%w: a connection, its pool and a lock are needed", backend.ErrInvalid)
	case opts.DB.Stats().MaxOpenConnections == 1:
		return nil, false, errPoolOfOne
	}
	if admitted, err := admit(ctx, conn, locks, opts.Pooled); !admitted {
		return nil, false, err
	}
	if err := poolingOf(opts.DB).check(ctx, opts.DB, conn, opts.Lease); err != nil {
		return nil, false, err
	}
	if err := ctx.Err(); err != nil {
		return nil, false, err
	}
	// A driver can report success while it closes the connection for a cancel. This statement never waits.
	result, err := ask(context.WithoutCancel(ctx), conn, lockConnSQL(locks, opts.Lease, !b.connLocksShown.Load()))
	switch {
	case err != nil:
		_ = giveBack(ctx, conn, locks)
		return nil, false, err
	case result == outDone:
		b.connLocksShown.Store(true)
		locks := slices.Clone(locks)
		return func(ctx context.Context) error { return unlockConn(ctx, conn, locks) }, true, nil
	case result == outNoEffect:
		closeForGood(ctx, conn) // it may hold what the lock table does not show
	case len(locks) > 1:
		if err := giveBack(ctx, conn, locks); err != nil {
			return nil, false, err
		}
	}
	_, err = result.granted()
	return nil, false, err
}

// admit reports whether conn may try locks. It then holds none of their keys.
func admit(ctx context.Context, conn *sql.Conn, locks []backend.Lock, pooled bool) (bool, error) {
	result, err := ask(ctx, conn, admitConnSQL(locks))
	switch {
	case pooled && ctx.Err() == nil && (result == outInTransaction || err != nil && isStale(err)):
		closeForGood(ctx, conn)
		return false, fmt.Errorf("%w: %w", driver.ErrBadConn, cmp.Or(err, errLeftOpen))
	case sqlState(err) == stateInFailedTransaction:
		return false, fmt.Errorf("%w: %w", errConnInTransaction, err)
	case err != nil:
		return false, err
	case result == outHeldAlready && pooled:
		return false, nil
	case result == outHeldAlready:
		return false, errConnHoldsKey
	}
	return result.granted()
}

// giveBack frees the part of locks that a statement took, or else closes the connection.
func giveBack(ctx context.Context, conn *sql.Conn, locks []backend.Lock) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanUpTimeout)
	defer cancel()
	_, err := ask(ctx, conn, giveBackSQL(locks))
	if err != nil {
		closeForGood(ctx, conn)
	}
	return err
}

func unlockConn(ctx context.Context, conn *sql.Conn, locks []backend.Lock) error {
	unlock := unlockConnSQL(locks)
	result, err := ask(ctx, conn, unlock)
	// Each of these failures comes before a lock is freed.
	if sqlState(err) == stateInFailedTransaction { // the caller has seen that error, and nothing can commit
		if _, err = ask(ctx, conn, "ROLLBACK"); err == nil {
			result, err = ask(ctx, conn, unlock)
		}
	}
	if sqlState(err) == stateNoPrivilege {
		result, err = ask(ctx, conn, ownRoleSQL+unlock)
	}
	switch {
	case err != nil:
	case result == outDone:
		return nil
	case result == outInTransaction:
		err = errLeftOpen
	default:
		err = errFreedEarly
	}
	closeForGood(ctx, conn)
	// The cause is given as text: it must not also match another of the library's errors.
	return fmt.Errorf("%w: %v", backend.ErrLost, err) //nolint:errorlint // as above
}

// closeForGood ends the session, whatever state it is in.
//
// It frees the locks first, so that they are gone when it returns. It leaves a
// failed transaction, so that a pool behind database/sql drops the connection,
// and a *sql.Tx that is still open on it can do no more.
func closeForGood(ctx context.Context, conn *sql.Conn) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanUpTimeout)
	defer cancel()
	_, _ = conn.ExecContext(ctx, abandonSQL) // closing frees them too

	// database/sql marks the connection as closed at once, but then waits for a
	// *sql.Tx that was left open on it.
	closed := make(chan struct{})
	go func() {
		defer close(closed)
		sqlpool.Destroy(conn)
	}()
	select {
	case <-closed:
	case <-time.After(closeTimeout):
	}
}
