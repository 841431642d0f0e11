package mux

import (
	"fmt"
	"slices"

	"github.com/lockkit/lockkit/backend"
	"github.com/lockkit/lockkit/internal/keyqueue"
)

// audit returns the first broken invariant.
func (m *Mux) audit() error {
	m.fleet.Lock()
	defer m.fleet.Unlock()
	callbacks := 0
	for h := m.holds; h != nil; h = h.next {
		waiting := 0
		for i := range h.claims {
			c := &h.claims[i]
			state := c.State()
			if (state.Queued() || state == keyqueue.Granted) && m.table.keys[c.id] != c.key {
				return fmt.Errorf("a claim on %v points to a forgotten key", c.lock())
			}
			if state.Queued() {
				waiting++
			}
		}
		if waiting != h.queued || h.receipt.open < 0 {
			return fmt.Errorf("a hold counts %d of %d queued claims, and %d open receipts", h.queued, waiting, h.receipt.open)
		}
		if h.callback {
			callbacks++
		}
	}
	reserved := 0
	for _, k := range m.table.keys {
		if !m.consistent(k) {
			return fmt.Errorf("inconsistent key: %+v", *k)
		}
		if k.reserved {
			reserved++
		}
	}
	if reserved > m.fleet.Quota.Used() || callbacks != m.callbacks || len(m.pool.carriers) > m.fleet.MaxConns {
		return fmt.Errorf("quota %d for %d, callbacks %d for %d, %d links",
			m.fleet.Quota.Used(), reserved, m.callbacks, callbacks, len(m.pool.carriers))
	}
	return nil
}

// consistent also checks that something will come for whatever k wants.
func (m *Mux) consistent(k *key) bool {
	holders := slices.Collect(k.Holders())
	for _, c := range holders {
		if k.Phase() != keyqueue.Held || !k.on.Ready() || c.Mode != k.Mode() || len(holders) > 1 && c.Mode != backend.Shared {
			return false
		}
	}
	if absent := k.Phase() == keyqueue.Absent; absent != (k.on == nil) || !absent && (!k.reserved && !k.forPleas || k.on.keys[k.onIndex] != k) {
		return false
	}
	switch k.want {
	case keyqueue.Try:
		return slices.Contains(m.table.tries.keys, k)
	case keyqueue.Look:
		return slices.Contains(m.table.looks.keys, k)
	case keyqueue.Release:
		return slices.Contains(k.on.releases.keys, k)
	case keyqueue.Wait:
		return k.line != nil && k.alarm != 0
	case keyqueue.Listen:
		return k.listening != nil && k.alarm != 0
	case keyqueue.Unused:
		return k.aside
	case keyqueue.Nothing:
		beingLookedAt := slices.ContainsFunc(m.pool.carriers, func(c *carrier) bool { return slices.Contains(c.looking, k) })
		return k.on != nil || k.alarm != 0 || beingLookedAt
	case keyqueue.Interrupt:
	}
	return true
}
