package advisory

import (
	"context"
	"errors"
	"sync"
	"time"
)

// reportPatience is how long an Unlock waits for the report of a loss that is
// under way. It cannot wait for ever, since the observer may be its caller.
const reportPatience = 100 * time.Millisecond

// watch reports one call's events to the observer, and its wait to a backend
// that counts waiters. It is nil when neither exists, and its methods then do nothing.
type watch struct {
	locker *Locker
	ctx    context.Context
	plan   *plan
	began  time.Time
	// waitingFor is the lock that the backend has been told of, or -1.
	waitingFor int

	// mu keeps a loss, which comes from another goroutine, in order with the rest.
	mu        sync.Mutex
	grantedAt time.Time
	earlyLoss error         // came before the grant was announced
	reported  chan struct{} // made when the end is first reported, and closed when that is done
}

func (l *Locker) watch(ctx context.Context, p *plan) *watch {
	if l.config.observe == nil && l.hooks.OnWait == nil {
		return nil
	}
	return &watch{locker: l, ctx: ctx, plan: p, began: time.Now(), waitingFor: -1}
}

func (w *watch) emit(kind EventKind, from, to int, waited, held time.Duration, err error) {
	observe := w.locker.config.observe
	for i := from; i < to && observe != nil; i++ {
		lock := w.plan.locks[i]
		observe(w.ctx, Event{
			Kind: kind, Op: w.plan.op, Name: w.plan.names[i], Key: lock.Key, Mode: lock.Mode,
			Waited: waited, Held: held, Err: err,
		})
	}
}

// onWait returns the hook for a session-level wait. doneWaiting must follow.
func (w *watch) onWait() func(int) {
	if w == nil {
		return nil
	}
	return func(i int) {
		w.waiting(i)
		if count := w.locker.hooks.OnWait; count != nil {
			w.waitingFor = i
			count(w.plan.locks[i].Key, +1)
		}
	}
}

func (w *watch) waiting(i int) {
	if w != nil {
		w.emit(Waiting, i, i+1, time.Since(w.began), 0, nil)
	}
}

func (w *watch) doneWaiting() {
	if w != nil && w.waitingFor >= 0 {
		w.locker.hooks.OnWait(w.plan.locks[w.waitingFor].Key, -1)
	}
}

// failed returns the error of a call that lock i of p failed for cause.
func (w *watch) failed(p *plan, i int, cause error) error {
	err := p.errorAt(i, cause)
	if w != nil {
		kind := Failed
		if errors.Is(cause, ErrBusy) {
			kind = Busy
		}
		w.emit(kind, i, i+1, time.Since(w.began), 0, err)
	}
	return err
}

func (w *watch) granted(from, to int) {
	if w == nil {
		return
	}
	now := time.Now()
	w.emit(Granted, from, to, now.Sub(w.began), 0, nil)
	w.mu.Lock()
	w.grantedAt = now
	loss := w.earlyLoss
	w.mu.Unlock()
	if loss != nil {
		w.ended(from, to, loss)
	}
}

// lost is ended for a caller that must not block.
func (w *watch) lost(from, to int, loss error) {
	if w != nil && w.locker.config.observe != nil {
		go w.ended(from, to, loss)
	}
}

// ended reports the end of a hold, once: as a loss, unless loss is nil.
func (w *watch) ended(from, to int, loss error) {
	if w == nil {
		return
	}
	w.mu.Lock()
	grantedAt, underWay := w.grantedAt, w.reported
	if grantedAt.IsZero() {
		w.earlyLoss = loss
	} else if underWay == nil {
		w.reported = make(chan struct{})
		defer close(w.reported)
	}
	w.mu.Unlock()
	switch {
	case underWay != nil:
		select {
		case <-underWay:
		case <-time.After(reportPatience):
		}
	case !grantedAt.IsZero():
		w.emitEnd(from, to, grantedAt, loss)
	}
}

func (w *watch) emitEnd(from, to int, grantedAt time.Time, loss error) {
	kind := Released
	if loss != nil {
		kind = Lost
	}
	w.emit(kind, from, to, grantedAt.Sub(w.began), time.Since(grantedAt), loss)
}
