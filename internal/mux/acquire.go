package mux

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/lockkit/lockkit/backend"
	"github.com/lockkit/lockkit/internal/acquire"
	"github.com/lockkit/lockkit/internal/keyqueue"
	"github.com/lockkit/lockkit/internal/link"
)

// acquisition is one call's progress through a request. Its methods run with the mutex held.
type acquisition struct {
	m   *Mux
	ctx context.Context
	h   *Hold
	acquire.Request

	timeout <-chan time.Time // for Request.Wait
	timedUp bool
}

// Acquire takes all of r's locks into h, or else none, and then returns the
// index of the lock that failed.
func (m *Mux) Acquire(ctx context.Context, h *Hold, owner acquire.Owner, r acquire.Request) (culprit int, err error) {
	a := acquisition{m: m, ctx: ctx, h: h, Request: r}
	return a.run(owner, false)
}

// AcquireAny takes any one of r's locks into h, and returns its index. Calls
// for the same locks should share r.Locks, which must never change.
func (m *Mux) AcquireAny(ctx context.Context, h *Hold, owner acquire.Owner, r acquire.Request) (int, error) {
	a := acquisition{m: m, ctx: ctx, h: h, Request: r}
	return a.run(owner, true)
}

// admit counts a call that takes size locks at once, unless it must not start.
func (m *Mux) admit(ctx context.Context, size int, now time.Duration) error {
	if err := m.fleet.Lifetime.Admits(ctx); err != nil {
		return err
	}
	m.pool.stream.record(now)
	return m.fleet.Quota.Fits(size)
}

func (a *acquisition) run(owner acquire.Owner, anyOne bool) (index int, err error) {
	m, h, f := a.m, a.h, a.m.fleet
	claimed := a.Locks
	if anyOne {
		claimed = a.Locks[:1]
	}
	f.Lock()
	defer f.Unlock()
	now := f.Now()
	if err := m.admit(a.ctx, len(claimed), now); err != nil {
		return 0, err
	}
	m.enrol(h, owner, claimed, len(claimed))
	if a.Wait > 0 && a.Wait != backend.Forever {
		timer := time.NewTimer(a.Wait)
		defer timer.Stop()
		a.timeout = timer.C
	}
	defer func() { // also after a panic in the Watcher
		if !h.active {
			m.giveUp(a.ctx, err, h)
		}
	}()

	for restarts := 0; ; restarts++ {
		switch {
		case anyOne:
			index, err = a.takeAny()
		case len(claimed) == 1:
			err = a.waitAt(0, now)
		default:
			// A copy, or the one-key path would pay for a's move to the heap.
			several := *a
			index, err = acquire.InOrder(&several, len(claimed), a.Wait > 0)
			*a = several
		}
		switch {
		case err != nil:
			return index, err
		case f.Lifetime.Ended():
			return index, acquire.ErrLockerClosed
		case h.lost == nil:
			if anyOne {
				h.from, h.to = index, index+1
			}
			m.activate(h, &a.Request)
			return index, nil
		case restarts == maxRestarts:
			return index, h.lost
		}
		now = f.Now()
		m.dropAll(h, nil, now)
		h.lost = nil
	}
}

// patience returns how the call's claims wait.
func (a *acquisition) patience() keyqueue.Patience {
	switch {
	case a.Wait == 0 || a.timedUp:
		return keyqueue.Impatient
	case a.Standby:
		return keyqueue.Standby
	}
	return keyqueue.Patient
}

func (a *acquisition) enqueue(i int, patience keyqueue.Patience, now time.Duration) *claim {
	c := &a.h.claims[i]
	c.Patience, c.Joins = patience, a.JoinsAt(i)
	a.m.table.add(c, now)
	return c
}

// WaitFor implements [acquire.Taker].
func (a *acquisition) WaitFor(i int) error { return a.waitAt(i, a.m.fleet.Now()) }

func (a *acquisition) waitAt(i int, now time.Duration) error {
	c := a.enqueue(i, a.patience(), now)
	// Only a claim that could meet a rest pays for a look at the deadline.
	if k := c.key; k.alarm != 0 || c.State() == keyqueue.Blocked {
		if deadline, ok := a.ctx.Deadline(); ok {
			c.HurryAt = max(now, now+min(time.Until(deadline), time.Hour)-hurriedWithin)
		}
		if c.HurryAt == now && c.State() == keyqueue.Undecided && c.Patience > keyqueue.Hurried {
			k.Hurry(&c.Claim, keyqueue.Hurried)
			a.m.table.advance(k, now)
		}
	}
	a.h.announces = a.Watcher != nil
	if err := a.await(i, i+1); err != nil {
		return err
	}
	if c.State() == keyqueue.Refused {
		return c.Err()
	}
	return nil
}

// Try implements [acquire.Taker].
func (a *acquisition) Try(from, to int) (next int, err error) {
	now := a.m.fleet.Now()
	a.h.announces = false
	for i := from; i < to; i++ {
		if a.enqueue(i, keyqueue.Impatient, now).State() == keyqueue.Refused {
			to = i + 1 // the rest would only be given back
		}
	}
	if err := a.await(from, to); err != nil {
		return from, err
	}
	claims := a.h.claims
	for next = from; next < to && claims[next].State() != keyqueue.Refused; {
		next++
	}
	for i := next; i < to; i++ {
		if err := a.failure(&claims[i]); err != nil {
			return i, err
		}
	}
	if a.Wait > 0 { // a try gives back everything, with confirmation, as it fails
		for now, i := a.m.fleet.Now(), next; i < to; i++ {
			a.m.table.drop(&claims[i], nil, now)
		}
	}
	return next, nil
}

// failure returns why c was refused, unless that is something to wait out.
func (a *acquisition) failure(c *claim) error {
	err := c.Err()
	if c.State() != keyqueue.Refused || errors.Is(err, backend.ErrBusy) || a.Wait > 0 && waitable(err) {
		return nil
	}
	return err
}

func waitable(err error) bool {
	return errors.Is(err, backend.ErrBusy) || errors.Is(err, link.ErrPromoted)
}

// await sleeps until claims [from, to) have their answers.
func (a *acquisition) await(from, to int) error {
	f, h := a.m.fleet, a.h
	for h.queued > 0 {
		if err := f.Lifetime.Admits(a.ctx); err != nil {
			return err
		}
		if h.announces && h.claims[from].State() == keyqueue.Blocked {
			h.announces = false
			f.Unlocked(func() { a.Watcher.Waiting(from) })
			continue
		}
		if f.Sleep(&h.signal, a.ctx.Done(), a.timeout) {
			a.timedUp = true
			a.losePatience(h.claims[from:to])
		}
	}
	return nil
}

// losePatience refuses the claims that are known to be behind something. The
// others become tries: time spent reaching the server, or failing to, is not
// a reason to say that a lock is busy.
func (a *acquisition) losePatience(claims []claim) {
	now := a.m.fleet.Now()
	for i := range claims {
		switch c := &claims[i]; c.State() {
		case keyqueue.Blocked:
			a.m.table.refuse(c, &a.h.receipt, now)
		case keyqueue.Undecided:
			c.key.Hurry(&c.Claim, keyqueue.Impatient)
			a.m.table.advance(c.key, now)
		default:
		}
	}
}

// AcquireEach tries each of r's locks for an owner of its own, all in one
// round trip, and sets won[i] if holds[i] got its lock. After an error nothing is held.
func (m *Mux) AcquireEach(ctx context.Context, holds []*Hold, owners []acquire.Owner, r acquire.Request, won []bool) (culprit int, err error) {
	f := m.fleet
	f.Lock()
	defer f.Unlock()
	now := f.Now()
	size := len(holds)
	if r.Uncounted {
		size = 0
	}
	if err := m.admit(ctx, size, now); err != nil {
		return 0, err
	}
	for i, h := range holds {
		m.enrol(h, owners[i], r.Locks[i:i+1], size)
		h.claims[0].Joins = r.JoinsAt(i)
		m.table.add(&h.claims[0], now)
	}
	for i, h := range holds {
		a := acquisition{m: m, ctx: ctx, h: h}
		if err = a.await(0, 1); err == nil {
			err = a.failure(&h.claims[0])
		}
		if err == nil && f.Lifetime.Ended() {
			err = acquire.ErrLockerClosed
		}
		if err != nil {
			m.giveUp(ctx, err, holds...)
			return i, err
		}
	}
	for i, h := range holds {
		if won[i] = h.claims[0].State() == keyqueue.Granted; won[i] {
			m.activate(h, &r)
		} else {
			m.unenrol(h)
		}
	}
	if !slices.Contains(won, true) {
		m.pool.awaitUnpinning()
	}
	return 0, nil
}
