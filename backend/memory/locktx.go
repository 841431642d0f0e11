package memory

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"time"

	"github.com/lockkit/lockkit/backend"
)

// LockTx implements [backend.Backend].
func (b *Backend) LockTx(ctx context.Context, tx backend.Tx, locks []backend.Lock, opts backend.TxOptions) (granted bool, err error) {
	if b.policy != followRules {
		opts.MaxLocks = math.MaxInt
	}
	err = b.serveTx(ctx, tx, func(t *transaction) (err error) {
		granted, err = t.lock(ctx, locks, opts)
		return err
	})
	return granted, err
}

// GuardTx implements [backend.Backend].
func (b *Backend) GuardTx(ctx context.Context, tx backend.Tx, guards []backend.Lock, server backend.ServerID, lease time.Duration) error {
	if err := checkLease(lease); err != nil {
		return err
	}
	return b.serveTx(ctx, tx, func(t *transaction) error {
		switch on := t.session.server; {
		case on.id != server && b.hasHad(server):
			return errReplaced
		case on.id != server:
			return errOtherServer
		}
		opts := backend.TxOptions{Wait: backend.Forever, AnyIsolation: true, MaxLocks: math.MaxInt}
		if _, err := t.lock(ctx, guards, opts); err != nil {
			return err
		}
		t.lease.stop()
		t.lease = b.newLease(t.session, lease)
		return nil
	})
}

// serveTx runs call under b.mu, on the fake's side of tx. A stub never touches
// tx, and stands a transaction of its own in for it.
func (b *Backend) serveTx(ctx context.Context, tx backend.Tx, call func(*transaction) error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if b.policy != followRules {
		b.mu.Lock()
		defer b.mu.Unlock()
		t := b.newTransaction(b.newSession(dbApplication), false)
		defer b.endSession(t.session, errSessionClosed)
		defer t.finish()
		return call(t)
	}
	found, err := b.identify(ctx, tx, errUnknownTx)
	if err != nil {
		return err
	}
	t := found.tx
	if t == nil {
		return errUnknownTx
	}
	// The wait is outside the driver call, where it would keep a Rollback on one
	// of database/sql's mutexes, and that stops a synctest bubble's clock.
	select {
	case t.turn <- struct{}{}:
		defer func() { <-t.turn }()
	case <-ctx.Done():
		return ctx.Err()
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	t.lease.beginCall()
	defer t.lease.endCall()
	return call(t)
}

// lock takes all of locks or none. The caller holds b.mu.
func (t *transaction) lock(ctx context.Context, locks []backend.Lock, opts backend.TxOptions) (bool, error) {
	switch err := t.usable(); {
	case err != nil:
		return false, err
	case t.snapshot && !opts.AnyIsolation:
		return false, backend.ErrIsolation
	}
	if n, limit := t.sizeWith(locks), cmp.Or(opts.MaxLocks, tableSize/2); n > limit {
		return false, fmt.Errorf("%w: the transaction would hold %d, and may hold %d of the server's lock table of %d",
			backend.ErrLimit, n, limit, tableSize)
	}
	start, before := time.Now(), len(t.locks)
	for _, l := range locks {
		granted, err := t.session.table().try(t.session, l)
		if !granted && err == nil && opts.Wait > 0 {
			granted, err = t.wait(ctx, l, opts.Wait-time.Since(start), start.Add(-opts.Waited))
		}
		if !granted {
			t.undo(before)
			return false, err
		}
		t.locks = append(t.locks, l)
		t.times[l]++
	}
	return true, nil
}

func (t *transaction) wait(ctx context.Context, l backend.Lock, d time.Duration, since time.Time) (bool, error) {
	rollbacks := t.rollbacks
	t.b.countCaller(l.Key, +1)
	granted, err := t.b.wait(ctx, t.session, l, d, since)
	t.b.countCaller(l.Key, -1)
	switch {
	case err != nil:
		t.abort()
		return false, err
	case t.rollbacks != rollbacks || t.ended() != nil:
		// Another goroutine undid part of the request.
		if granted {
			t.session.table().release(t.session, l)
		}
		t.abort()
		return false, t.usable()
	case !granted && ctx.Err() != nil:
		// lib/pq and pgx both give up the connection. That is a rollback, unless
		// the connection has locks of its own.
		t.undo(0)
		if len(t.session.locks) > 0 {
			t.b.kill(t.session, errCancelled)
		}
		t.b.endSession(t.session, errCancelled)
		return false, ctx.Err()
	}
	return granted, nil
}
