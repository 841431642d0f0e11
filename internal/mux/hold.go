package mux

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/lockkit/lockkit/backend"
	"github.com/lockkit/lockkit/internal/acquire"
	"github.com/lockkit/lockkit/internal/keyqueue"
	"github.com/lockkit/lockkit/internal/monitor"
)

// ErrReleased is what a Hold answers for after its release.
var ErrReleased = fmt.Errorf("%w: it has been released", backend.ErrLost)

// Hold is one owner's locks. The zero value is ready to be acquired, once.
type Hold struct {
	owner      acquire.Owner
	claims     []claim
	one        [1]claim // backs claims, in the usual case
	prev, next *Hold
	signal     monitor.Signal
	receipt    receipt // for what it has given back

	from, to  int // the locks that were acquired
	size      int // how many locks its request takes at once, or zero if they are not counted
	queued    int // claims with no answer yet
	lost      error
	keepUntil time.Duration

	active    bool // acquired and not yet released
	callback  bool // counted in Mux.callbacks
	announces bool // wants to be woken when a claim is blocked
}

// Span returns which of the request's locks h acquired: all, or the one that
// AcquireAny won. It is fixed before h's owner is first told anything.
func (h *Hold) Span() (from, to int) { return h.from, h.to }

// Changed implements [keyqueue.Owner].
func (h *Hold) Changed(c *keyqueue.Claim, was keyqueue.State) {
	switch state := c.State(); {
	case state == keyqueue.Lost && h.lost == nil:
		if h.lost = c.Err(); h.active {
			h.owner.End(h.lost)
		}
	case state.Queued() && !was.Queued():
		h.queued++
	case state == keyqueue.Blocked && h.announces:
		h.signal.Notify()
	case !state.Queued() && was.Queued():
		if h.queued--; h.queued == 0 {
			h.signal.Notify()
		}
	}
}

// setClaims replaces h's claims, none of which may be queued or granted.
func (h *Hold) setClaims(locks []backend.Lock) {
	if h.claims = h.one[:]; len(locks) > 1 {
		h.claims = make([]claim, len(locks))
	}
	for i, l := range locks {
		h.claims[i] = claim{Claim: keyqueue.Claim{Owner: h, Mode: l.Mode}, id: l.Key}
	}
}

// enrol readies h to claim locks, as part of a request that takes size at once.
func (m *Mux) enrol(h *Hold, owner acquire.Owner, locks []backend.Lock, size int) {
	h.owner, h.size, h.to, h.receipt.signal = owner, size, len(locks), &h.signal
	h.setClaims(locks)
	if h.next = m.holds; h.next != nil {
		h.next.prev = h
	}
	m.holds = h
	m.setCallback(h, true) // Close lets an acquisition clean up after itself
}

func (m *Mux) unenrol(h *Hold) {
	m.setCallback(h, false)
	if h.prev == nil {
		m.holds = h.next
	} else {
		h.prev.next = h.next
	}
	if h.next != nil {
		h.next.prev = h.prev
	}
	h.prev, h.next = nil, nil
}

func (m *Mux) setCallback(h *Hold, callback bool) {
	switch {
	case callback && !h.callback:
		m.callbacks++
	case !callback && h.callback:
		m.leave()
	}
	h.callback = callback
}

func (m *Mux) activate(h *Hold, r *acquire.Request) {
	h.active = true
	m.setCallback(h, r.Callback)
	if r.AtLeast > 0 {
		h.keepUntil = m.fleet.Now() + min(r.AtLeast, backend.Forever/2)
	}
}

func (m *Mux) dropAll(h *Hold, r *receipt, now time.Duration) {
	for i := range h.claims {
		m.table.drop(&h.claims[i], r, now)
	}
}

// prove keeps r open until each session that holds a lock for h has answered.
func (h *Hold) prove(r *receipt, now time.Duration) {
	for i := range h.claims {
		if c := &h.claims[i]; c.State() == keyqueue.Granted {
			c.key.on.confirm(r, now)
		}
	}
}

// Release frees every one of holds in one round trip for each session, and
// sets errs[i] to nil if holds[i] was held throughout. It returns within the lease.
func (m *Mux) Release(holds []*Hold, errs []error) {
	f := m.fleet
	f.Lock()
	defer f.Unlock()
	now := f.Now()
	for _, h := range holds {
		if h.active = false; h.lost == nil && h.keepUntil > now {
			h.prove(&h.receipt, now)
		} else {
			h.keepUntil = 0
			m.dropAll(h, &h.receipt, now)
		}
	}
	for i, h := range holds {
		for !h.receipt.settled() {
			f.Sleep(&h.signal, nil, nil)
		}
		if errs[i] = h.lost; h.lost == nil {
			errs[i] = h.receipt.err
		}
		if h.keepUntil == 0 {
			m.unenrol(h)
			continue
		}
		m.setCallback(h, false)
		f.After(h.keepUntil-f.Now(), func(now time.Duration) {
			m.dropAll(h, nil, now)
			m.unenrol(h)
		})
	}
	m.pool.awaitUnpinning()
}

// giveUp undoes a failed acquisition of holds.
func (m *Mux) giveUp(ctx context.Context, cause error, holds ...*Hold) {
	f, heldSome := m.fleet, false
	for _, h := range holds {
		for i := range h.claims {
			heldSome = heldSome || h.claims[i].State() == keyqueue.Granted
		}
		m.dropAll(h, &h.receipt, f.Now())
	}
	// After ErrBusy or ErrLimit the caller may look at once, and has time.
	patient := heldSome && (errors.Is(cause, backend.ErrBusy) || errors.Is(cause, backend.ErrLimit))
	var deadline time.Duration
	for _, h := range holds {
		for patient && !h.receipt.settled() && ctx.Err() == nil {
			f.Sleep(&h.signal, ctx.Done(), nil)
		}
		if !h.receipt.settled() {
			deadline = cmp.Or(deadline, f.Now()+acquire.CleanupTime)
			f.SleepUntil(&h.signal, deadline, h.receipt.settled)
		}
		m.unenrol(h)
	}
	if deadline != 0 || errors.Is(cause, backend.ErrBusy) {
		deadline = cmp.Or(deadline, f.Now()+acquire.CleanupTime)
		m.awaitRest(deadline)
	}
	if deadline == 0 || f.Now() < deadline {
		m.pool.awaitUnpinning()
	}
}

// awaitRest waits for the links that nobody has a use for any more. Ending a
// wait takes a second link, which may still be at work when the first is done.
func (m *Mux) awaitRest(deadline time.Duration) {
	f, p := m.fleet, &m.pool
	for m.holds == nil && len(p.carriers) > 0 && !p.stream.flows(f.Now()) && f.Now() < deadline {
		f.Pause(deadline, p.carriers[0].gone)
	}
}

// Server returns the server on which h is held, or why it is not held.
func (m *Mux) Server(h *Hold) (backend.ServerID, error) {
	m.fleet.Lock()
	defer m.fleet.Unlock()
	if err := h.ended(); err != nil {
		return "", err
	}
	return h.claims[0].key.on.Origin().Server, nil
}

func (h *Hold) ended() error {
	if h.lost == nil && !h.active {
		return ErrReleased
	}
	return h.lost
}

// Confirm makes a round trip on h's own sessions. Nil proves that h was still
// held at some moment after the call began. With readClock it also returns
// the server's clock at such a moment.
func (m *Mux) Confirm(ctx context.Context, h *Hold, readClock bool) (clock int64, err error) {
	f := m.fleet
	f.Lock()
	defer f.Unlock()
	r := &receipt{signal: new(monitor.Signal), wantsClock: readClock}
	if h.ended() == nil {
		h.prove(r, f.Now())
	}
	for !r.settled() && ctx.Err() == nil {
		f.Sleep(r.signal, ctx.Done(), nil)
	}
	// The session may have gone on to hold the key for a successor.
	if err := h.ended(); err != nil {
		return 0, err
	}
	if !r.settled() {
		return 0, acquire.EndOf(ctx)
	}
	return r.clock, r.err
}
