package mux

import (
	"context"
	"errors"
	"time"

	"github.com/lockkit/lockkit/backend"
)

// Owner is told when its locks can no longer be relied on.
type Owner interface {
	// End is called with the Mux locked, before any successor is granted the
	// locks, so it must not block or call the Mux. cause matches ErrLost, or
	// is ErrClosed while the locks are still held.
	End(cause error)
}

// Hold is one owner's locks. The zero value is ready to be acquired, once.
type Hold struct {
	owner      Owner
	claims     []claim
	one        [1]claim // backs claims, in the usual case
	prev, next *Hold
	signal     signal

	from, to  int // the locks that were acquired
	size      int // how many locks its request takes at once
	queued    int // claims with no answer yet
	unsettled int // releases and abandoned questions that the server has yet to confirm
	lost      error
	keepUntil time.Duration

	active    bool // acquired and not yet released
	callback  bool // counted in Mux.callbacks
	needsOne  bool // any one claim will do
	announces bool // wants to hear when a claim is blocked
}

// Span returns which of the request's locks h acquired: all, or the one that
// AcquireAny won. It is fixed before h's owner is first told anything.
func (h *Hold) Span() (from, to int) { return h.from, h.to }

// enrol readies h to claim locks.
func (m *Mux) enrol(h *Hold, owner Owner, locks []backend.Lock, size int) {
	h.owner, h.size, h.to = owner, size, len(locks)
	h.setClaims(locks[:min(size, len(locks))])
	if h.next = m.holds; h.next != nil {
		h.next.prev = h
	}
	m.holds = h
	m.setCallback(h, true) // Close lets an acquisition clean up after itself
}

// setClaims replaces h's claims, none of which may be queued or granted.
func (h *Hold) setClaims(locks []backend.Lock) {
	if h.claims = h.one[:]; len(locks) > 1 {
		h.claims = make([]claim, len(locks))
	}
	for i, l := range locks {
		h.claims[i] = claim{hold: h, lock: l}
	}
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

// settle records one confirmation, or the loss that came in its place.
func (h *Hold) settle(lost error) {
	if h.lost == nil {
		h.lost = lost
	}
	if h.unsettled--; h.unsettled == 0 {
		h.signal.notify()
	}
}

func (h *Hold) settled() bool { return h.unsettled == 0 }

func (m *Mux) dropAll(h *Hold, settle bool) {
	for i := range h.claims {
		m.drop(&h.claims[i], settle)
	}
}

// Release frees every one of holds in one round trip for each session, and
// sets errs[i] to nil if holds[i] was held throughout. It returns within the lease.
func (m *Mux) Release(holds []*Hold, errs []error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, h := range holds {
		h.active = false
		if h.keepUntil != 0 && (h.lost != nil || h.keepUntil <= m.now()) {
			h.keepUntil = 0
		}
		if h.keepUntil == 0 {
			m.dropAll(h, true)
			continue
		}
		for i := range h.claims {
			if c := &h.claims[i]; c.state == granted {
				c.key.link.confirm(h)
			}
		}
	}
	for i, h := range holds {
		for !h.settled() {
			m.sleep(&h.signal, nil, nil)
		}
		errs[i] = h.lost
		if h.keepUntil == 0 {
			m.unenrol(h)
		} else {
			m.linger(h)
		}
	}
}

// linger releases h when its minimum hold is over. Close waits for that.
func (m *Mux) linger(h *Hold) {
	m.setCallback(h, true)
	time.AfterFunc(h.keepUntil-m.now(), func() { m.Release([]*Hold{h}, make([]error, 1)) })
}

// giveUp undoes a failed acquisition of holds.
func (m *Mux) giveUp(ctx context.Context, cause error, holds ...*Hold) {
	heldSome := false
	for _, h := range holds {
		for i := range h.claims {
			heldSome = heldSome || h.claims[i].state == granted
		}
		m.dropAll(h, true)
	}
	// After ErrBusy or ErrLimit the caller may look at once, and has time.
	patient := heldSome && (errors.Is(cause, backend.ErrBusy) || errors.Is(cause, backend.ErrLimit))
	graceEnds := time.Duration(0)
	for _, h := range holds {
		for patient && !h.settled() && ctx.Err() == nil {
			m.sleep(&h.signal, ctx.Done(), nil)
		}
		if !h.settled() && graceEnds == 0 {
			graceEnds = m.now() + cleanupGrace
		}
		if !h.settled() {
			m.sleepUntil(&h.signal, graceEnds-m.now(), h.settled)
		}
		m.unenrol(h)
	}
}
