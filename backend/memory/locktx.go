package memory

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/lockkit/lockkit/backend"
)

// identifyQuery asks a connection from OpenDB for its transaction, which it
// stores in the **transaction that the context has under identifyKey. On any
// other database the query is harmless.
const identifyQuery = "SELECT 1 AS lockkit_memory_transaction"

// identifies allows for wrappers that add comments to a query.
func identifies(query string) bool { return strings.Contains(query, identifyQuery) }

type identifyKey struct{}

// LockTx implements [backend.Backend].
func (b *Backend) LockTx(ctx context.Context, tx backend.Tx, locks []backend.Lock, opts backend.TxOptions) (bool, error) {
	if err := ctx.Err(); err != nil {
		return false, err
	}
	if b.table.policy != followRules {
		return b.lockStubTx(ctx, locks, opts)
	}
	t, err := b.identify(ctx, tx)
	if err != nil {
		return false, err
	}
	// The wait is outside the driver call, where it would keep a Rollback on one
	// of database/sql's mutexes, and that stops a synctest bubble's clock.
	select {
	case t.turn <- struct{}{}:
		defer func() { <-t.turn }()
	case <-ctx.Done():
		return false, ctx.Err()
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	return t.lock(ctx, locks, opts)
}

// lockStubTx stands a transaction of its own in for the caller's, which a stub never touches.
func (b *Backend) lockStubTx(ctx context.Context, locks []backend.Lock, opts backend.TxOptions) (bool, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	t := b.newTransaction(false)
	defer b.endSession(t.session, sql.ErrTxDone)
	opts.MaxLocks = math.MaxInt
	return t.lock(ctx, locks, opts)
}

func (b *Backend) identify(ctx context.Context, tx backend.Tx) (*transaction, error) {
	var t *transaction
	_, err := tx.ExecContext(context.WithValue(ctx, identifyKey{}, &t), identifyQuery)
	switch {
	case t != nil && t.b == b:
		return t, err
	case err == nil:
		return nil, errUnknownTx
	case errors.Is(err, sql.ErrTxDone), errors.Is(err, context.Canceled), errors.Is(err, context.DeadlineExceeded):
		return nil, err
	}
	return nil, fmt.Errorf("%w (its driver said: %w)", errUnknownTx, err)
}

// lock takes all of locks or none. The caller holds b.mu.
func (t *transaction) lock(ctx context.Context, locks []backend.Lock, opts backend.TxOptions) (bool, error) {
	switch err := t.usable(); {
	case err != nil:
		return false, err
	case t.snapshot && !opts.AnyIsolation:
		return false, backend.ErrIsolation
	case len(locks) > tableSize/2 && opts.MaxLocks == 0:
		return false, fmt.Errorf("%w: %d are more than half of the server's lock table of %d",
			backend.ErrLimit, len(locks), tableSize)
	}
	start, before := time.Now(), len(t.locks)
	for _, l := range locks {
		granted, err := t.b.table.try(t.session, l)
		if !granted && err == nil && opts.Wait > 0 {
			granted, err = t.wait(ctx, l, opts.Wait-time.Since(start))
		}
		if !granted {
			t.undo(before)
			return false, err
		}
		t.locks = append(t.locks, l)
	}
	return true, nil
}

func (t *transaction) wait(ctx context.Context, l backend.Lock, d time.Duration) (bool, error) {
	rollbacks := t.rollbacks
	t.b.countCaller(l.Key, +1)
	granted, err := t.b.wait(ctx, t.session, l, d)
	t.b.countCaller(l.Key, -1)
	switch {
	case err != nil:
		t.abort()
		return false, err
	case t.session.ended != nil:
		return false, t.session.ended
	case t.rollbacks != rollbacks:
		// Another goroutine's statement undid part of the request.
		if granted {
			t.b.table.release(t.session, l)
		}
		t.abort()
		return false, errAborted
	case !granted && ctx.Err() != nil:
		// lib/pq and pgx both give up the connection.
		t.b.endSession(t.session, errCancelled)
		return false, ctx.Err()
	}
	return granted, nil
}
