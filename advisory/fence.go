package advisory

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/lockkit/lockkit/backend"
	"github.com/lockkit/lockkit/internal/acquire"
	"github.com/lockkit/lockkit/internal/sidekey"
	"github.com/lockkit/lockkit/keys"
)

var (
	errNoLockInContext = invalid("the context does not descend from an exclusive lock of Do, Lead or Lock: " +
		"pass the callback's context, or Lock.Context")
	errNoGuard = fmt.Errorf("%w: this server's locks cannot end with a transaction: "+
		"write under DoTx, or store Token with the rows and refuse a lower one", ErrUnsupported)
)

// Guard ties tx to the innermost exclusive lock of Do, Lead or Lock that ctx
// descends from. Call it first in tx. A guarded transaction commits before any
// later holder's Guard returns, or never, even if its process freezes or
// ignores ctx. So holders that guard their writes never write stale data.
//
// After a loss it returns [ErrLost]. After that or any other failure on the
// server, tx has been rolled back. The server ends a guarded transaction that is
// idle for a lease, and rolling back to an earlier savepoint drops the guard.
func Guard(ctx context.Context, tx Tx) error {
	const op = "Guard"
	k := exclusiveLockOf(ctx)
	if k == nil {
		return &Error{Op: op, Err: errNoLockInContext}
	}
	var err error
	switch {
	case isNil(tx):
		err = invalid("the transaction is nil")
	case k.locker.noTxLocks:
		err = errNoGuard
	default:
		if err = k.guard(ctx, tx); err != nil {
			_ = tx.Rollback()
			k.fenceOf().refused.Store(errors.Is(err, ErrLost))
		}
	}
	return k.fenceError(op, err)
}

// guard makes tx a reader of the guard keys, which each later holder waits
// out, and only then checks that the lock is still held. Had it passed on
// before that, the check would fail. If it passes on after, the successor finds tx.
func (k *Lock) guard(ctx context.Context, tx Tx) error {
	l := k.locker
	server, err := l.mux.Server(&k.hold)
	if err != nil {
		return err
	}
	f := k.fenceOf()
	if err := f.drained.once(ctx, func() error { return k.drain(ctx) }); err != nil {
		return err
	}
	if err := l.backend.GuardTx(ctx, tx, k.guardLocks(Shared), server, l.terms.Lease); err != nil {
		return acquire.WithEndOf(ctx, err)
	}
	if _, err = l.mux.Confirm(ctx, &k.hold, false); err != nil {
		return err
	}
	return acquire.EndOf(ctx) // a driver can report success as it closes the connection for a cancel
}

// drain waits for the guarded transactions of earlier holders.
func (k *Lock) drain(ctx context.Context) error {
	for retries := 2; ; retries-- {
		guards, err := k.locker.takeUnobserved(ctx, "Guard", backend.Forever, k.guardLocks(Exclusive)...)
		if err == nil {
			err = guards.Unlock() // which proves that they were granted by a session that lived
		}
		if !errors.Is(err, ErrLost) || retries == 0 {
			return err
		}
	}
}

func (k *Lock) guardLocks(mode Mode) (guards []backend.Lock) {
	from, to := k.span()
	for _, lock := range k.locks[from:to] {
		if lock.Mode == Exclusive {
			guards = append(guards, backend.Lock{Key: sidekey.Guard(lock.Key), Mode: mode})
		}
	}
	slices.SortFunc(guards, func(a, b backend.Lock) int { return keys.Compare(a.Key, b.Key) })
	return slices.Compact(guards)
}

// Token returns a fencing token for the innermost exclusive lock of Do, Lead or
// Lock that ctx descends from. It is the same throughout the hold, and greater
// than that of any earlier holder. Send it with each write to another system,
// and have that system refuse a token lower than one it has seen.
//
// It is the server's clock in microseconds, read on first use. Once the lock is
// known to be lost or released, Token returns [ErrLost].
func Token(ctx context.Context) (int64, error) {
	const op = "Token"
	k := exclusiveLockOf(ctx)
	if k == nil {
		return 0, &Error{Op: op, Err: errNoLockInContext}
	}
	f := k.fenceOf()
	_, err := k.locker.mux.Server(&k.hold)
	if err == nil {
		err = f.hasToken.once(ctx, func() (err error) {
			f.token, err = k.locker.mux.Confirm(ctx, &k.hold, true)
			return err
		})
	}
	if err != nil {
		return 0, k.fenceError(op, err)
	}
	return f.token, nil
}

// fenceError reports a loss as such, though it may first show as the end of a context.
func (k *Lock) fenceError(op string, err error) error {
	if err == nil {
		return nil
	}
	if _, lost := k.locker.mux.Server(&k.hold); lost != nil && !errors.Is(err, ErrLost) && !errors.Is(err, errNoGuard) {
		err = lost
	}
	first, _ := k.span()
	return k.errorIn(op, first, err)
}

func exclusiveLockOf(ctx context.Context) *Lock {
	for s := scopeOf(ctx); s != nil; s = s.outer {
		if k, isLock := s.holder.(*Lock); isLock && k.unlockConn == nil {
			from, to := k.span()
			if slices.ContainsFunc(k.locks[from:to], func(l backend.Lock) bool { return l.Mode == Exclusive }) {
				return k
			}
		}
	}
	return nil
}

// fence is what Guard and Token do once for each hold.
type fence struct {
	drained, hasToken step
	token             int64
	// refused says that the last Guard to fail reported a loss. Just after a
	// failover that may be the transaction's server, and not the lock.
	refused atomic.Bool
}

// step is a semaphore whose holder knows whether the work has been done.
type step chan bool

func (k *Lock) fenceOf() *fence {
	if k.fence.Load() == nil {
		f := &fence{drained: make(step, 1), hasToken: make(step, 1)}
		f.drained <- false
		f.hasToken <- false
		k.fence.CompareAndSwap(nil, f)
	}
	return k.fence.Load()
}

// once runs do, unless it has succeeded before.
func (s step) once(ctx context.Context, do func() error) (err error) {
	var done bool
	select {
	case done = <-s:
	case <-ctx.Done():
		return ctx.Err()
	}
	defer func() { s <- done }()
	if !done {
		err = do()
		done = err == nil
	}
	return err
}
