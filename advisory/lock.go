package advisory

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/lockkit/lockkit/internal/mux"
	"github.com/lockkit/lockkit/keys"
)

// Lock is a session-level lock, or all those of one request, with one owner.
// Call Unlock when done, also after a loss.
type Lock struct {
	plan   plan
	hold   mux.Hold
	scope  scope
	ctx    context.Context
	cancel context.CancelCauseFunc
	watch  *watch
	isSlot bool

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
	return l.lock(ctx, "Lock", &r, false)
}

// TryLock is [Locker.Lock] that returns [ErrBusy] instead of waiting.
func (l *Locker) TryLock(ctx context.Context, r Request) (*Lock, error) {
	r = r.Within(0)
	return l.lock(ctx, "TryLock", &r, false)
}

// Do waits for r's locks, runs fn once, and releases them, even if fn panics.
//
// fn's context ends with ctx, and when the lock is lost, with a cause that
// matches [ErrLost]. Otherwise the lock is kept until fn returns. Do opens no
// transaction for fn's database work.
//
// Do returns fn's error as it is, unless the release failed too. Nil proves
// that the lock was held for the whole of fn.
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
	k, err := l.lock(ctx, op, r, true)
	if err != nil {
		return err
	}
	return join(k.run(fn))
}

func (k *Lock) run(fn func(context.Context) error) (result, release error) {
	defer func() { release = k.unlock(k.plan.op) }()
	return fn(k.ctx), nil
}

// lock acquires r. The context of a callback's lock ends with ctx too.
func (l *Locker) lock(ctx context.Context, op string, r *Request, callback bool) (*Lock, error) {
	k := new(Lock)
	p := &k.plan
	if err := l.makePlan(p, op, r, withSlots|withMinimumHold); err != nil {
		return nil, err
	}
	k.prepare(ctx, l, callback)
	defer k.watch.doneWaiting()
	joins, i, err := l.vet(ctx, p, max(1, r.slots), nil)
	request := mux.Request{
		Locks: p.locks, Wait: p.wait, Joins: joins, AtLeast: r.atLeast,
		Callback: callback, OnWait: k.watch.onWait(),
	}
	switch {
	case err != nil:
	case r.slots > 0:
		k.isSlot = true
		i, err = l.mux.AcquireAny(ctx, &k.hold, (*lockOwner)(k), request)
	default:
		i, err = l.mux.Acquire(ctx, &k.hold, (*lockOwner)(k), request)
	}
	if err != nil {
		k.cancel(nil)
		return nil, k.watch.failed(p, i, err)
	}
	if k.watch != nil {
		announce(func() { k.watch.granted(k.hold.Span()) }, k)
	}
	return k, nil
}

// prepare readies k for a loss, which can come as soon as it is granted.
func (k *Lock) prepare(ctx context.Context, l *Locker, callback bool) {
	if !callback && ctx.Done() != nil {
		ctx = context.WithoutCancel(ctx)
	}
	k.scope = scope{Context: ctx, locker: l, holder: k, outer: scopeOf(ctx)}
	k.ctx, k.cancel = context.WithCancelCause(&k.scope)
	k.watch = l.watch(ctx, &k.plan)
	k.unlocked.Add(1)
}

// announce runs an observer's report of a grant, and releases locks if it panics.
func announce(report func(), locks ...*Lock) {
	reported := false
	defer func() {
		if !reported {
			_ = UnlockAll(locks...)
		}
	}()
	report()
	reported = true
}

// lockOwner is a Lock as the mux sees it, which keeps End out of the public API.
type lockOwner Lock

func (o *lockOwner) End(cause error) {
	k := (*Lock)(o)
	from, to := k.hold.Span()
	err := k.plan.errorAt(from, cause)
	k.cancel(err)
	if errors.Is(cause, ErrLost) {
		k.over.Store(true)
		k.watch.lost(from, to, err)
	}
}

func (k *Lock) heldMode(key keys.Key) (Mode, bool) {
	switch from, to := k.hold.Span(); {
	case k.over.Load():
		return 0, false
	case to-from == 1:
		return k.plan.locks[from].Mode, k.plan.locks[from].Key == key
	}
	return k.plan.modeOf(key)
}

// Context returns a context that ends on Unlock, on loss with a cause that
// matches [ErrLost], and on [Locker.Close] with one that matches [ErrClosed].
// It has the values of the context given to Lock, but does not end with it.
func (k *Lock) Context() context.Context { return k.ctx }

// Name returns the lock's name, which is empty if it was given as a key. Of
// several locks it is that of the first in key order.
func (k *Lock) Name() string {
	first, _ := k.hold.Span()
	return k.plan.names[first]
}

// Key returns the lock's key. Of several locks it is the least.
func (k *Lock) Key() keys.Key {
	first, _ := k.hold.Span()
	return k.plan.locks[first].Key
}
