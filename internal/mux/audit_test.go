package mux

import (
	"fmt"
	"slices"

	"github.com/lockkit/lockkit/backend"
)

// audit returns the first broken invariant.
func (m *Mux) audit() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	holders, callbacks := map[*key]int{}, 0
	for h := m.holds; h != nil; h = h.next {
		waiting := 0
		for i := range h.claims {
			c := &h.claims[i]
			if (c.queued() || c.state == granted) && (c.key == nil || m.keys[c.lock.Key] != c.key) {
				return fmt.Errorf("a claim on %v points to a recycled key", c.lock)
			}
			if c.queued() {
				waiting++
			} else if c.state == granted {
				if holders[c.key]++; c.key.phase != held || c.key.mode != c.lock.Mode {
					return fmt.Errorf("%v is granted in phase %d, mode %v", c.lock, c.key.phase, c.key.mode)
				}
			}
		}
		if waiting != h.queued || h.unsettled < 0 {
			return fmt.Errorf("a hold counts %d of %d queued claims, and %d unsettled", h.queued, waiting, h.unsettled)
		}
		if h.callback {
			callbacks++
		}
	}
	reserved, contended, heldBy, onWire := 0, 0, map[*link]int{}, map[*key]int{}
	for _, l := range m.pool.links {
		heldBy[l] = len(l.job.freed)
		for _, k := range l.job.tried {
			onWire[k]++
		}
	}
	for id, k := range m.keys {
		ok := k.id == id && k.holders == holders[k] && (k.holders < 2 || k.mode == backend.Shared)
		switch k.phase {
		case idle:
			ok = false
		case queued:
			ok = ok && slices.Contains(m.tries, k)
		case trying:
			ok = ok && onWire[k] == 1 && k.reserved
		case waiting:
			ok = ok && k.link.state == ready && k.link.wait.key == k && k.link.held == 0
		case polling:
			ok = ok && k.contention.scheduled() && k.queue.head != nil
		case held:
			heldBy[k.link]++
			head := k.queue.head
			movesOn := head == nil || k.holders == 0 || head.lock.Mode.Conflicts(k.mode) ||
				k.probing || (k.contention != nil && k.contention.scheduled())
			ok = ok && k.link.state == ready && k.reserved && (k.holders > 0 || k.listed) && movesOn
		case freeing:
		}
		for c := k.queue.head; c != nil; c = c.next {
			ok = ok && c.key == k && (c.state != undecided || c.next == nil || c.next.state == undecided)
		}
		if !ok {
			return fmt.Errorf("inconsistent key: %+v", *k)
		}
		if k.reserved {
			reserved++
		}
		if k.contention != nil {
			contended++
		}
	}
	for l, n := range heldBy {
		if l.state == ready && l.held != n {
			return fmt.Errorf("a link counts %d of its %d keys", l.held, n)
		}
	}
	for l := range m.pool.sessions {
		reserved += l.session.reserved
	}
	if reserved != m.quota.used || contended != m.contended || callbacks != m.callbacks || len(m.pool.links) > m.config.MaxConns {
		return fmt.Errorf("quota %d for %d, contended %d for %d, callbacks %d for %d, %d links",
			m.quota.used, reserved, m.contended, contended, m.callbacks, callbacks, len(m.pool.links))
	}
	return nil
}
