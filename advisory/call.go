package advisory

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/lockkit/lockkit/internal/acquire"
	"github.com/lockkit/lockkit/internal/cycle"
	"github.com/lockkit/lockkit/keys"
)

// call is one request on its way to a grant. It tells the observer, the fake
// and the deadlock detector how that goes. Only the caller's goroutine changes it.
type call struct {
	plan
	locker *Locker
	ctx    context.Context // the caller's
	began  time.Time       // zero unless it is observed

	joins []bool // see acquire.Request
	// nested is nil unless the call holds locks while it waits.
	nested *nestedCall

	announced bool
	counted   *keys.Key // the key that the fake has been told of
}

// nestedCall is the part of a call that could be in a deadlock.
type nestedCall struct {
	ctx   context.Context // ends also if it is the victim
	abort context.CancelCauseFunc
	self  holder // or nil
	wait  *cycle.Wait
}

// start plans r. Unless it fails, vet is next.
func (c *call) start(ctx context.Context, l *Locker, op string, r *Request, accepts features) error {
	c.locker, c.ctx = l, ctx
	if l.config.observe != nil {
		c.began = time.Now()
	}
	return l.makePlan(&c.plan, op, r, accepts)
}

// vet finds what rules the call out before it is asked for, and returns the
// lock to blame. isCaller, unless nil, picks out a holder that is the caller
// itself. doneWaiting must follow.
func (c *call) vet(isCaller func(holder) bool) (culprit int, err error) {
	l := c.locker
	if l.hooks.OnAcquire != nil {
		if err := l.hooks.OnAcquire(c.locks); err != nil {
			return 0, err
		}
	}
	family := l.ancestry(scopeOf(c.ctx), &c.plan, isCaller)
	if c.wait > 0 && family.conflicts >= max(1, c.slots) {
		return family.culprit, errSelfDeadlock
	}
	if c.joins = family.joins; family.any && c.slots <= 1 {
		c.nest()
	}
	return 0, nil
}

// nest has the deadlock detector watch the call's waits.
func (c *call) nest() {
	if c.nested == nil && c.wait > 0 {
		c.nested = new(nestedCall)
		c.nested.ctx, c.nested.abort = context.WithCancelCause(c.ctx)
	}
}

// waitCtx returns the context that bounds the call's wait.
func (c *call) waitCtx() context.Context {
	if c.nested != nil {
		return c.nested.ctx
	}
	return c.ctx
}

// request returns the call as the engine takes it.
func (c *call) request() acquire.Request {
	r := acquire.Request{Locks: c.locks, Wait: c.wait, Joins: c.joins}
	if c.nested != nil || !c.began.IsZero() || c.locker.hooks.OnWait != nil {
		r.Watcher = (*callWatcher)(c)
	}
	return r
}

// callWatcher is a call as the engine sees it, which holds every lock before the one that it waits for.
type callWatcher call

func (w *callWatcher) Waiting(i int) {
	c := (*call)(w)
	c.waiting(i, i+1)
	c.count(i)
}

// waiting records that the call has locks [0, from), and has to wait for one of [from, to).
func (c *call) waiting(from, to int) {
	if c.nested != nil {
		c.watchForCycles(from, to)
	}
	if !c.announced {
		c.announced = true
		c.emit(Waiting, from, from+1, c.waited(), 0, nil)
	}
}

func (c *call) watchForCycles(from, to int) {
	n, l := c.nested, c.locker
	if n.wait != nil {
		l.cycles.End(n.wait)
	}
	prefix := c.keysOf(max(0, from-cycle.MaxKeys), from)
	n.wait = &cycle.Wait{
		Wanted: c.locks[from:min(to, from+cycle.MaxKeys)], Joins: c.joins != nil && slices.Contains(c.joins[from:to], true), Abort: n.abort,
		Held: func() []keys.Key { return append(l.keysAround(scopeOf(c.ctx), n.self), prefix...) },
	}
	l.cycles.Begin(n.wait)
}

// count tells the fake that the call waits for lock i where the fake cannot see it.
func (c *call) count(i int) {
	if onWait := c.locker.hooks.OnWait; onWait != nil {
		c.uncount()
		c.counted = &c.locks[i].Key
		onWait(*c.counted, +1)
	}
}

func (c *call) uncount() {
	if c.counted != nil {
		c.locker.hooks.OnWait(*c.counted, -1)
		c.counted = nil
	}
}

// doneWaiting may be called more than once.
func (c *call) doneWaiting() {
	c.uncount()
	if n := c.nested; n != nil {
		if n.abort(nil); n.wait != nil {
			c.locker.cycles.End(n.wait)
		}
		c.nested = nil
	}
}

// failed returns the error of a call that lock i failed for cause.
func (c *call) failed(i int, cause error) error {
	c.doneWaiting()
	err, kind := c.errorAt(i, cause), Failed
	if errors.Is(cause, ErrBusy) {
		kind = Busy
	}
	c.emit(kind, i, i+1, c.waited(), 0, err)
	return err
}

func (c *call) waited() time.Duration {
	if c.began.IsZero() {
		return 0
	}
	return time.Since(c.began)
}

func (c *call) emit(kind EventKind, from, to int, waited, held time.Duration, err error) {
	for i := from; i < to && !c.began.IsZero(); i++ {
		lock := c.locks[i]
		c.locker.config.observe(c.ctx, Event{
			Kind: kind, Op: c.op, Name: c.names[i], Key: lock.Key, Mode: lock.Mode,
			Waited: waited, Held: held, Err: err,
		})
	}
}
