package advisory

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lockkit/lockkit/backend"
	"github.com/lockkit/lockkit/internal/acquire"
	"github.com/lockkit/lockkit/internal/mux"
	"github.com/lockkit/lockkit/keys"
)

// Lock is a lock, or all those of one request, with one owner. Call Unlock
// when done, also after a loss.
type Lock struct {
	call
	// The locks are in hold, unless they are on a connection of the caller's.
	hold       mux.Hold
	unlockConn func() error

	scope  scope
	held   context.Context
	cancel context.CancelCauseFunc
	grant  *grant
	fence  atomic.Pointer[fence]

	over      atomic.Bool // released or lost
	unlocking atomic.Bool
	// unlocked is done when result is set. It is counted up from the start.
	unlocked sync.WaitGroup
	result   error
}

// Lock waits for r's locks and returns their owner. Each call is its own
// owner, as with a mutex, so goroutines exclude each other too. ctx bounds the
// wait only. After an error nothing is held.
func (l *Locker) Lock(ctx context.Context, r Request) (*Lock, error) {
	return l.lock(ctx, "Lock", &r, forCaller)
}

// TryLock is [Locker.Lock] that returns [ErrBusy] instead of waiting.
func (l *Locker) TryLock(ctx context.Context, r Request) (*Lock, error) {
	r = r.Within(0)
	return l.lock(ctx, "TryLock", &r, forCaller)
}

// Do waits for r's locks, runs fn once, and releases them, even if fn panics.
//
// fn's context ends with ctx, and when the lock is lost, with a cause that
// matches [ErrLost]. Otherwise the lock is kept until fn returns. Do opens no
// transaction for fn's database work; see [Guard].
//
// Do returns fn's error as it is, unless the release failed too. The exception
// is [ErrBusy], which always means that fn did not run: an error of fn's that
// matches it is wrapped so that only the rest of it does. Nil proves that the
// lock was held for the whole of fn.
func (l *Locker) Do(ctx context.Context, r Request, fn func(context.Context) error) error {
	return l.do(ctx, "Do", &r, fn)
}

// TryDo is [Locker.Do] that returns [ErrBusy] instead of waiting.
func (l *Locker) TryDo(ctx context.Context, r Request, fn func(context.Context) error) error {
	r = r.Within(0)
	return l.do(ctx, "TryDo", &r, fn)
}

var errNilCallback = invalid("the callback is nil")

func (l *Locker) do(ctx context.Context, op string, r *Request, fn func(context.Context) error) error {
	if fn == nil {
		return &Error{Op: op, Err: errNilCallback}
	}
	k, err := l.lock(ctx, op, r, forCallback)
	if err != nil {
		return err
	}
	return join(k.run(fn))
}

func (k *Lock) run(fn func(context.Context) error) (result, release error) {
	defer func() { release = k.unlock(k.op) }()
	return ran(fn(k.held)), nil
}

// purpose is what a Lock is taken for.
type purpose uint8

const (
	// forCaller: it is handed out, and outlives the context that it was taken with.
	forCaller purpose = iota
	// forCallback: its context ends with the caller's, and Close waits for it.
	forCallback
	// forLeader is forCallback, for a caller that expects to wait long.
	forLeader
)

func (l *Locker) lock(ctx context.Context, op string, r *Request, use purpose) (*Lock, error) {
	k := new(Lock)
	if err := k.start(ctx, l, op, r, withSlots|withMinimumHold); err != nil {
		return nil, err
	}
	defer k.doneWaiting()
	i, err := k.vet(nil)
	if err != nil {
		return nil, k.failed(i, err)
	}
	if k.slots == 0 && len(k.locks) > 1 {
		k.nest() // it holds the first keys while it waits for the rest
	}
	k.prepare(use.parent(ctx))
	request := k.request()
	request.AtLeast, request.Callback, request.Standby = r.atLeast, use != forCaller, use == forLeader
	if k.slots > 0 {
		i, err = l.mux.AcquireAny(k.waitCtx(), &k.hold, (*lockOwner)(k), request)
	} else {
		i, err = l.mux.Acquire(k.waitCtx(), &k.hold, (*lockOwner)(k), request)
	}
	if err != nil {
		k.cancel(nil)
		return nil, k.failed(i, err)
	}
	k.announce()
	return k, nil
}

// takeUnobserved takes sorted locks for the library's own use.
func (l *Locker) takeUnobserved(ctx context.Context, op string, wait time.Duration, locks ...backend.Lock) (*Lock, error) {
	k := &Lock{call: call{locker: l, plan: plan{op: op, locks: locks, names: make([]string, len(locks))}}}
	k.prepare(context.Background())
	if _, err := l.mux.Acquire(ctx, &k.hold, (*lockOwner)(k), acquire.Request{Locks: locks, Wait: wait}); err != nil {
		return nil, err
	}
	return k, nil
}

// parent returns what the context of a lock that was taken with ctx descends from.
func (use purpose) parent(ctx context.Context) context.Context {
	if use == forCaller && ctx.Done() != nil {
		return context.WithoutCancel(ctx)
	}
	return ctx
}

// prepare readies k for a loss, which can come as soon as it is granted.
func (k *Lock) prepare(parent context.Context) {
	k.scope.init(parent, k.locker, k)
	k.held, k.cancel = context.WithCancelCause(&k.scope)
	k.grant = k.newGrant()
	k.unlocked.Add(1)
}

func (k *Lock) announce() {
	if k.doneWaiting(); k.grant != nil {
		orUndo(func() { k.grant.announce(k.span()) }, func() { _ = k.Unlock() })
	}
}

// span returns which of its request's locks k holds.
func (k *Lock) span() (from, to int) {
	if k.unlockConn != nil {
		return 0, len(k.locks)
	}
	return k.hold.Span()
}

// lockOwner is a Lock as the mux sees it, which keeps End out of the public API.
type lockOwner Lock

func (o *lockOwner) End(cause error) {
	k := (*Lock)(o)
	first, _ := k.span()
	err := k.errorAt(first, cause)
	k.cancel(err)
	if errors.Is(cause, ErrLost) {
		if k.over.Store(true); k.grant != nil {
			go k.grant.end(err)
		}
	}
}

func (k *Lock) heldMode(key keys.Key) (Mode, bool) {
	switch from, to := k.span(); {
	case k.over.Load():
		return 0, false
	case to-from == 1:
		return k.locks[from].Mode, k.locks[from].Key == key
	}
	return k.modeOf(key)
}

func (k *Lock) heldKeys(limit int) []keys.Key {
	if k.over.Load() {
		return nil
	}
	from, to := k.span()
	return k.keysOf(from, min(to, from+limit))
}

// Context returns a context that ends on Unlock, on loss with a cause that
// matches [ErrLost], and on [Locker.Close] with one that matches [ErrClosed].
// It has the values of the context given to Lock, but does not end with it.
func (k *Lock) Context() context.Context { return k.held }

// Name returns the lock's name, which is empty if it was given as a key. Of
// several locks it is that of the first in key order.
func (k *Lock) Name() string {
	first, _ := k.span()
	return k.names[first]
}

// Key returns the lock's key. Of several locks it is the least.
func (k *Lock) Key() keys.Key {
	first, _ := k.span()
	return k.locks[first].Key
}
