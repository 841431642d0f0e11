package session

import (
	"cmp"
	"context"

	"slices"
	"time"

	"github.com/lockkit/lockkit/backend"
	"github.com/lockkit/lockkit/internal/acquire"
	"github.com/lockkit/lockkit/internal/contest"
	"github.com/lockkit/lockkit/internal/link"
	"github.com/lockkit/lockkit/keys"
)

// call is one call of Lock. Its steps run as errands, so the session's other
// calls and its heartbeats go on between them.
type call struct {
	s   *Session
	ctx context.Context
	acquire.Request
	deadline time.Duration

	got       int  // Locks[:got] are pending for this call
	stepping  bool // it has stopped waiting for a step
	abandoned bool

	// The wait for Locks[got].
	contest    *contest.Contest
	quietUntil time.Duration
}

// Lock adds one hold on each of r's locks, or on none, and then returns the
// index of the lock that failed.
func (s *Session) Lock(ctx context.Context, r acquire.Request) (culprit int, err error) {
	f := s.fleet
	ctx, stop := f.Lifetime.Bind(ctx)
	defer stop()
	f.Lock()
	defer f.Unlock()
	if s.err != nil {
		return 0, s.err
	}
	if err := cmp.Or(f.Lifetime.Admits(ctx), f.Quota.Fits(len(r.Locks))); err != nil {
		return 0, err
	}
	now := f.Now()
	c := &call{s: s, ctx: ctx, Request: r, deadline: now + min(r.Wait, backend.Forever-now)}
	defer c.undo() // also after a panic in the Watcher
	if err := c.sitOut(0, s.link.Embargo(), link.ErrPromoted); err != nil {
		return 0, err
	}
	if culprit, err = acquire.InOrder(c, len(r.Locks), r.Wait > 0); err != nil {
		return culprit, err
	}
	for i, lock := range r.Locks {
		if err := c.sitOut(i, s.held[lock].quietUntil, backend.ErrBusy); err != nil {
			return i, err
		}
	}
	s.held.add(r.Locks, +1, -1)
	c.got = 0
	return 0, nil
}

func (c *call) announce(i int) {
	if c.Watcher != nil {
		c.s.fleet.Unlocked(func() { c.Watcher.Waiting(i) })
	}
}

// sitOut waits for lock i until the given time, or fails with obstacle.
func (c *call) sitOut(i int, until time.Duration, obstacle error) error {
	f := c.s.fleet
	if f.Now() >= until {
		return c.s.err
	}
	if c.Wait > 0 {
		c.announce(i)
		f.Pause(min(until, c.deadline), c.ctx.Done())
	}
	switch {
	case c.s.err != nil:
		return c.s.err
	case f.Now() >= until:
		return nil
	case c.ctx.Err() != nil:
		return acquire.EndOf(c.ctx)
	}
	return obstacle
}

// undo gives back what the call took, including what a step in progress still
// takes. A lock in a dead holder's grace is kept until that is over.
func (c *call) undo() {
	s, f := c.s, c.s.fleet
	if c.abandoned = true; c.got == 0 && !c.stepping {
		return
	}
	e := s.submit(func() error {
		taken := c.Locks[:c.got]
		s.held.add(taken, 0, -1)
		for _, lock := range taken {
			if left := s.held[lock].quietUntil - f.Now(); left > 0 {
				f.After(left, func(time.Duration) { s.submit(func() error { return s.free([]backend.Lock{lock}) }) })
			}
		}
		return s.free(taken)
	})
	_ = e.Await(c.ctx, f.Monitor) // a loss is reported through the owner
	_, _ = e.AwaitUntil(f.Now()+acquire.CleanupTime, f.Monitor)
}

// step returns run as an errand that is skipped once the call has left.
func (c *call) step(run func() error) func() error {
	return func() error {
		if c.abandoned {
			return nil
		}
		return run()
	}
}

func (c *call) await(ctx context.Context, step *link.Errand) error {
	err := step.Await(ctx, c.s.fleet.Monitor)
	c.stepping = !step.Finished()
	return err
}

func (c *call) keep(to int) {
	c.s.held.add(c.Locks[c.got:to], 0, +1)
	c.got = to
}

// Try implements [acquire.Taker].
func (c *call) Try(from, to int) (next int, err error) {
	s := c.s
	err = c.await(c.ctx, s.submit(c.step(func() error {
		wanted := slices.DeleteFunc(slices.Clone(c.Locks[from:to]), s.held.has)
		if err := s.reserve(len(wanted)); err != nil {
			return err
		}
		kept, err := tryPrefix(s.link, wanted)
		s.unreserve(len(wanted) - kept)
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
func tryPrefix(l *link.Link, locks []backend.Lock) (int, error) {
	granted := make([]bool, len(locks))
	if err := l.Apply(nil, locks, granted); err != nil {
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
		if err := l.Apply(extra, nil, nil); !l.Ready() {
			return 0, err
		}
	}
	return busy, nil
}

// WaitFor implements [acquire.Taker].
func (c *call) WaitFor(i int) error {
	s, f := c.s, c.s.fleet
	c.contest, c.quietUntil = contest.New(f.Now()), 0
	// A slice ends by itself in time, unless it is behind other goroutines' slices.
	ctx := c.ctx
	if c.deadline < backend.Forever-acquire.CleanupTime {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, c.deadline-f.Now()+acquire.CleanupTime)
		defer cancel()
	}
	// A call that is seen to wait has seen its holder.
	err := c.await(ctx, s.submit(c.step(c.look)))
	if err == nil {
		c.announce(i)
	}
	for first := true; err == nil && c.got == i; first = false {
		if f.Now() >= c.deadline {
			return backend.ErrBusy
		}
		err = c.await(ctx, s.queue(&s.waits, c.step(func() error { return c.waitOneSlice(!first) })))
	}
	if c.stepping && c.ctx.Err() == nil {
		return backend.ErrBusy
	}
	return err
}

// look notes who is in the way, and whether any that were have died.
func (c *call) look() error {
	l := c.s.link
	self, err := l.PID()
	if err != nil {
		return err
	}
	entries, err := l.Inspect([]keys.Key{c.Locks[c.got].Key})
	if err != nil {
		return err
	}
	entries = slices.DeleteFunc(entries, func(e backend.Entry) bool { return e.PID == self })
	c.mourn(c.contest.Departed(entries))
	c.contest.Look(entries, c.s.fleet.Now())
	return c.s.err
}

func (c *call) mourn(rivals []backend.Entry) {
	c.quietUntil = max(c.quietUntil, c.s.link.Deaths(rivals).Among(rivals))
}

func (c *call) waitOneSlice(lookFirst bool) error {
	s, lock := c.s, c.Locks[c.got]
	if !s.held.has(lock) { // unless another goroutine took it meanwhile
		if lookFirst {
			if err := c.look(); err != nil {
				return err
			}
		}
		if won, err := c.queueOnServer(lock); !won {
			return err
		}
	}
	c.keep(c.got + 1)
	c.mourn(c.contest.Rivals())
	s.held.mourn(lock, c.quietUntil)
	return s.err
}

func (c *call) queueOnServer(lock backend.Lock) (won bool, err error) {
	s, f := c.s, c.s.fleet
	if s.calls.Len() > 0 {
		return false, nil // the caller queues again, behind them
	}
	if err := s.reserve(1); err != nil {
		return false, err
	}
	now, slice := f.Now(), c.contest.Slice(f.Slice())
	if len(s.held) > 0 {
		// Long enough for the server to find a deadlock, if the lease allows.
		slice = min(max(slice, f.Limits.DeadlockTimeout*3/2), f.Terms.Lease/2)
	}
	won, err = s.link.Wait(lock, max(time.Millisecond, min(slice, c.deadline-now)), c.contest.Waited(now))
	if won = won && err == nil; !won {
		c.contest.Unserved()
		s.unreserve(1)
	}
	return won, err
}
