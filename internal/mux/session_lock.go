package mux

import (
	"context"
	"slices"
	"time"

	"github.com/lockkit/lockkit/backend"
)

// sessionLock is one call of Session.Lock. Its steps run as errands, so the
// session's other calls and its heartbeats go on between them.
type sessionLock struct {
	s   *Session
	ctx context.Context
	Request
	deadline    time.Duration
	waitEnds    time.Duration // for the lock that it is waiting for
	stepPending bool          // the call stopped waiting for a step

	// Written by the steps, with m.mu.
	got       int // locks[:got] are held for this call
	pace      pace
	abandoned bool
}

// Lock adds one hold on each of r's locks, or on none, and then returns the
// index of the lock that failed.
func (s *Session) Lock(ctx context.Context, r Request) (culprit int, err error) {
	m := s.m
	m.mu.Lock()
	defer m.mu.Unlock()
	if s.err != nil {
		return 0, s.err
	}
	if err := m.admissible(ctx, len(r.Locks)); err != nil {
		return 0, err
	}
	now := m.now()
	c := &sessionLock{s: s, ctx: ctx, Request: r, deadline: now + min(r.Wait, backend.Forever-now)}
	succeeded := false
	defer func() { // also after a panic in OnWait
		if !succeeded {
			c.undo()
		}
	}()
	culprit, err = takeInOrder(c, len(r.Locks), r.Wait > 0)
	succeeded = err == nil
	return culprit, err
}

// undo gives back what the call took, including what a step in progress still takes.
func (c *sessionLock) undo() {
	s := c.s
	if c.abandoned = true; c.got == 0 && !c.stepPending {
		return
	}
	e := s.submitNow(func(*link) error {
		if c.got == 0 {
			return nil
		}
		return s.release(c.Locks[:c.got], false)
	})
	_ = s.m.awaitErrand(c.ctx, e) // a loss is reported through the owner
	s.m.sleepUntil(&e.signal, cleanupGrace, func() bool { return e.finished })
}

// step wraps run, which is called with m.mu held, as an errand.
func (c *sessionLock) step(run func() error) func(*link) error {
	return func(*link) error {
		c.s.m.mu.Lock()
		defer c.s.m.mu.Unlock()
		if c.abandoned {
			return nil
		}
		return run()
	}
}

func (c *sessionLock) await(ctx context.Context, step *errand) error {
	err := c.s.m.awaitErrand(ctx, step)
	c.stepPending = !step.finished
	return err
}

func (c *sessionLock) keep(to int) {
	for ; c.got < to; c.got++ {
		c.s.held[c.Locks[c.got]]++
	}
}

func (c *sessionLock) try(from, to int) (next int, err error) {
	s := c.s
	err = c.await(c.ctx, s.submitNow(c.step(func() error {
		wanted := slices.DeleteFunc(slices.Clone(c.Locks[from:to]), func(l backend.Lock) bool { return s.held[l] > 0 })
		if err := s.reserve(len(wanted)); err != nil {
			return err
		}
		var (
			kept int
			err  error
		)
		s.m.unlocked(func() { kept, err = s.link.tryPrefix(wanted) })
		_ = s.reserve(kept - len(wanted)) // fails only after a loss, which frees the quota
		switch {
		case err != nil:
		case kept == len(wanted):
			c.keep(to)
		default:
			c.keep(from + slices.Index(c.Locks[from:to], wanted[kept]))
		}
		return err
	})))
	if err != nil {
		return from, err
	}
	return c.got, nil
}

// tryPrefix takes locks up to the first that is busy, and returns how many.
func (l *link) tryPrefix(locks []backend.Lock) (int, error) {
	granted := make([]bool, len(locks))
	if err := l.apply(nil, locks, granted); err != nil {
		return 0, err
	}
	busy := slices.Index(granted, false)
	if busy < 0 {
		return len(locks), nil
	}
	var extra []backend.Lock
	for i := busy + 1; i < len(locks); i++ {
		if granted[i] {
			extra = append(extra, locks[i])
		}
	}
	if len(extra) > 0 {
		if err := l.apply(extra, nil, nil); lost(err) {
			return 0, err
		}
	}
	return busy, nil
}

func (c *sessionLock) wait(i int) error {
	m := c.s.m
	if onWait := c.OnWait; onWait != nil {
		c.OnWait = nil
		m.unlocked(func() { onWait(i) })
	}
	c.pace, c.waitEnds = pace{}, c.deadline
	timedOut := backend.ErrBusy
	if limit := m.now() + JoinPatience; c.joins(i) && limit < c.deadline {
		c.waitEnds, timedOut = limit, ErrBehindWriter
	}
	// A slice ends by itself in time, unless it is behind other goroutines' slices.
	ctx := c.ctx
	if c.waitEnds < backend.Forever-cleanupGrace {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, c.waitEnds-m.now()+cleanupGrace)
		defer cancel()
	}
	for c.got == i {
		if m.now() >= c.waitEnds {
			return timedOut
		}
		err := c.await(ctx, c.s.submit(c.step(c.waitOneSlice)))
		if c.stepPending && c.ctx.Err() == nil && !m.closed {
			return timedOut
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (c *sessionLock) waitOneSlice() error {
	s, m, l := c.s, c.s.m, c.s.link
	lock := c.Locks[c.got]
	if s.held[lock] > 0 { // another goroutine took it meanwhile
		c.keep(c.got + 1)
		return nil
	}
	if slices.ContainsFunc(l.errands, func(e *errand) bool { return e.urgent }) {
		return nil // the caller queues again, behind it
	}
	if err := s.reserve(1); err != nil {
		return err
	}
	now, deadlockTimeout := m.now(), l.conn.Limits().DeadlockTimeout
	w := &serverWait{lock: lock, began: now, holding: len(s.held) > 0}
	m.setSlice(w, c.pace.slice(m.terms.slice(deadlockTimeout)))
	if w.holding {
		// Long enough for the server to find a deadlock, if the lease allows.
		w.slice = min(max(w.slice, deadlockTimeout*3/2), m.terms.lease/2)
	}
	w.survey = w.slice < c.waitEnds-now
	w.slice = max(time.Millisecond, min(w.slice, c.waitEnds-now))

	var err error
	l.wait = w
	m.unlocked(func() { err = l.waitOnServer(w) })
	l.wait = nil
	w.end()
	// A heartbeat now also gives the next slice the whole lease to run in.
	l.renewSoon()
	if w.won && err == nil {
		c.keep(c.got + 1)
		return nil
	}
	if w.seen {
		c.pace.observe(w.entries, int(w.pid.Load()), true)
	}
	_ = s.reserve(-1) // fails only after a loss, which frees the quota
	return err
}
