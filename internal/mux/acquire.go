package mux

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/lockkit/lockkit/backend"
)

// maxRestarts bounds how often a request starts again because a session ended
// under the part that it already had.
const maxRestarts = 3

// JoinPatience is how long a reader waits for a lock that its ancestor shares
// on another session. Only a writer can be in its way, and that writer waits
// for the ancestor; but one that waits in slices soon steps aside.
const JoinPatience = 2 * time.Second

// ErrBehindWriter ends such a wait.
var ErrBehindWriter = fmt.Errorf("%w: a writer is queued between this reader and the holder that its context descends from",
	backend.ErrDeadlock)

// Request is what an owner asks for.
type Request struct {
	// Locks is sorted by key, with no key repeated, and is not empty.
	Locks []backend.Lock
	// Wait bounds the wait for other owners. Zero only tries.
	Wait time.Duration
	// Joins, unless nil, marks the shared locks that an ancestor of the owner holds.
	Joins []bool
	// AtLeast keeps the locks for that long after the grant, even if released.
	AtLeast time.Duration
	// Callback says that the locks guard a callback, which Close waits for.
	Callback bool
	// OnWait, unless nil, is called on the caller's goroutine, with nothing
	// locked, when it first has to wait. It gets the index of the lock.
	OnWait func(i int)
}

func (r *Request) joins(i int) bool { return r.Joins != nil && r.Joins[i] }

// acquisition is one call's progress through a Request. Its methods run with m.mu held.
type acquisition struct {
	m   *Mux
	ctx context.Context
	h   *Hold
	Request

	timer   *time.Timer // for Wait
	timedUp bool
}

// Acquire takes all of r's locks into h, or else none, and then returns the
// index of the lock that failed.
func (m *Mux) Acquire(ctx context.Context, h *Hold, owner Owner, r Request) (culprit int, err error) {
	a := acquisition{m: m, ctx: ctx, h: h, Request: r}
	return a.run(owner, len(r.Locks), false)
}

// AcquireAny takes any one of r's locks into h, and returns its index.
func (m *Mux) AcquireAny(ctx context.Context, h *Hold, owner Owner, r Request) (int, error) {
	a := acquisition{m: m, ctx: ctx, h: h, Request: r}
	return a.run(owner, 1, true)
}

func (m *Mux) admissible(ctx context.Context, size int) error {
	if m.closed {
		return ErrLockerClosed
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	return m.quota.fits(size)
}

func (a *acquisition) run(owner Owner, size int, anyOne bool) (index int, err error) {
	m, h := a.m, a.h
	m.mu.Lock()
	defer m.mu.Unlock()
	if err := m.admissible(a.ctx, size); err != nil {
		return 0, err
	}
	m.enrol(h, owner, a.Locks, size)
	h.announces = a.OnWait != nil
	if a.Wait > 0 && a.Wait != backend.Forever {
		a.timer = time.NewTimer(a.Wait)
		defer a.timer.Stop()
	}
	defer func() { // also after a panic in OnWait
		if !h.active {
			m.giveUp(a.ctx, err, h)
		}
	}()

	for restarts := 0; ; restarts++ {
		switch {
		case anyOne:
			if index, err = a.takeAny(); errors.Is(err, backend.ErrBusy) {
				err = fmt.Errorf("each of the %d slots is %w", len(a.Locks), err)
			}
		case size == 1:
			err = a.wait(0)
		default:
			// A copy, or the one-key path would pay for a's move to the heap.
			several := *a
			index, err = takeInOrder(&several, size, a.Wait > 0)
			*a = several
		}
		switch {
		case err != nil:
			return index, err
		case m.closed:
			return index, ErrLockerClosed
		case h.lost == nil:
			if anyOne {
				h.from, h.to = index, index+1
			}
			m.activate(h, &a.Request)
			return index, nil
		case restarts == maxRestarts:
			return index, h.lost
		}
		m.dropAll(h, false)
		h.lost = nil
	}
}

func (m *Mux) activate(h *Hold, r *Request) {
	h.active = true
	m.setCallback(h, r.Callback)
	if r.AtLeast > 0 {
		h.keepUntil = m.now() + min(r.AtLeast, backend.Forever/2)
	}
}

func (a *acquisition) enqueue(i int, patient bool) *claim {
	c := &a.h.claims[i]
	a.m.enqueue(c, patient && a.Wait > 0 && !a.timedUp, a.joins(i))
	return c
}

func (a *acquisition) wait(i int) error {
	c := a.enqueue(i, true)
	if a.joins(i) && c.queued() {
		defer a.m.refuseAfter(JoinPatience, c, ErrBehindWriter).Stop()
	}
	if err := a.await(i, i+1); err != nil {
		return err
	}
	return c.err
}

func (a *acquisition) try(from, to int) (next int, err error) {
	for i := from; i < to; i++ {
		if a.enqueue(i, false).state == refused {
			to = i + 1 // the rest would only be given back
		}
	}
	if err := a.await(from, to); err != nil {
		return from, err
	}
	claims := a.h.claims
	for next = from; next < to && claims[next].state != refused; {
		next++
	}
	for i := next; i < to; i++ {
		if c := &claims[i]; c.state == refused && !errors.Is(c.err, backend.ErrBusy) {
			return i, c.err
		}
	}
	if a.Wait > 0 { // a try gives back everything, with confirmation, as it fails
		for i := next; i < to; i++ {
			a.m.drop(&claims[i], false)
		}
	}
	return next, nil
}

// await sleeps until claims [from, to) have their answers, or one has where
// one will do.
func (a *acquisition) await(from, to int) error {
	m, h := a.m, a.h
	for asked := h.queued; h.queued > 0 && (!h.needsOne || h.queued == asked); {
		if m.closed {
			return ErrLockerClosed
		}
		if err := a.ctx.Err(); err != nil {
			return err
		}
		if h.announces && h.claims[from].state == blocked {
			h.announces = false
			m.unlocked(func() { a.OnWait(from) })
			continue
		}
		var timeout <-chan time.Time
		if a.timer != nil {
			timeout = a.timer.C
		}
		if m.sleep(&h.signal, a.ctx.Done(), timeout) {
			a.timedUp = true
			if losePatience(h.claims[from:to]) {
				return backend.ErrBusy
			}
		}
	}
	return nil
}

// losePatience reports whether claims are known to be behind another owner.
// Those that are not become tries: time spent reaching the server, or failing
// to, is not a reason to say that a lock is busy.
func losePatience(claims []claim) (busy bool) {
	for i := range claims {
		switch c := &claims[i]; c.state {
		case blocked:
			busy = true
		case undecided:
			c.patient = false
		case granted:
			return false
		}
	}
	return busy
}

// AcquireEach tries each of r's locks for an owner of its own, all in one
// round trip, and sets won[i] if holds[i] got its lock. After an error nothing is held.
func (m *Mux) AcquireEach(ctx context.Context, holds []*Hold, owners []Owner, r Request, won []bool) (culprit int, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if err := m.admissible(ctx, len(holds)); err != nil {
		return 0, err
	}
	for i, h := range holds {
		m.enrol(h, owners[i], r.Locks[i:i+1], len(holds))
		m.enqueue(&h.claims[0], false, r.joins(i))
	}
	for i, h := range holds {
		a := acquisition{m: m, ctx: ctx, h: h}
		if err = a.await(0, 1); err == nil && !errors.Is(h.claims[0].err, backend.ErrBusy) {
			err = h.claims[0].err
		}
		if err == nil && m.closed {
			err = ErrLockerClosed
		}
		if err != nil {
			m.giveUp(ctx, err, holds...)
			return i, err
		}
	}
	for i, h := range holds {
		if won[i] = h.claims[0].state == granted; won[i] {
			m.activate(h, &r)
		} else {
			m.unenrol(h)
		}
	}
	return 0, nil
}
