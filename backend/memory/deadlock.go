package memory

import "slices"

// deadlocked reports whether w waits in a cycle that no order of the queues
// undoes. If some order does, the queues take it.
func (t *table) deadlocked(w *waiter) bool {
	if !leadsTo(w.lock, w.lock, map[*lock]bool{}) {
		return false
	}
	orders, ok := untangle(w, nil)
	for k, order := range orders {
		for _, queued := range order {
			k.queue.MoveToBack(queued.place)
		}
		t.settle(k)
	}
	return !ok
}

// leadsTo reports whether a chain of waiting holders runs from one key to
// another. Every cycle has one, and looking for it walks no queue.
func leadsTo(from, to *lock, seen map[*lock]bool) bool {
	seen[from] = true
	for holder := range from.holders {
		if w := holder.waiting; w != nil && (w.lock == to || !seen[w.lock] && leadsTo(w.lock, to, seen)) {
			return true
		}
	}
	return false
}

// overtake moves a waiter ahead of one that blocks it only by standing earlier
// in the same queue.
type overtake struct{ mover, passed *waiter }

// queueOrders holds the proposed order of each queue that was looked at.
type queueOrders map[*lock][]*waiter

// untangle looks for further moves after which neither w nor any waiter
// involved in a move is in a cycle.
func untangle(w *waiter, moves []overtake) (queueOrders, bool) {
	orders, ok := arrange(moves)
	if !ok {
		return nil, false
	}
	var involved []*waiter
	for _, m := range moves {
		involved = append(involved, m.mover, m.passed)
	}
	var remedies []overtake
	for _, start := range append(involved, w) {
		search := cycleSearch{orders: orders, start: start, seen: map[*waiter]bool{}}
		if search.returnsFrom(start) {
			if len(search.remedies) == 0 {
				return nil, false
			}
			remedies = search.remedies
		}
	}
	if remedies == nil {
		return orders, true
	}
	for _, m := range remedies {
		if orders, ok := untangle(w, append(slices.Clip(moves), m)); ok {
			return orders, true
		}
	}
	return nil, false
}

// arrange applies moves, disturbing the queues as little as it can. It reports
// false if they contradict each other.
func arrange(moves []overtake) (queueOrders, bool) {
	orders := queueOrders{}
	for _, m := range moves {
		k := m.mover.lock
		if orders[k] != nil {
			continue
		}
		// Fill the queue from its tail, each time with the last waiter that
		// need not precede any of those still unplaced.
		order := k.waiters()
		for n := len(order); n > 0; n-- {
			unplaced := order[:n]
			i := n - 1
			for i >= 0 && mustPrecede(unplaced[i], unplaced, moves) {
				i--
			}
			if i < 0 {
				return nil, false
			}
			last := unplaced[i]
			copy(unplaced[i:], unplaced[i+1:])
			unplaced[n-1] = last
		}
		orders[k] = order
	}
	return orders, true
}

func mustPrecede(w *waiter, others []*waiter, moves []overtake) bool {
	return slices.ContainsFunc(moves, func(m overtake) bool {
		return m.mover == w && slices.Contains(others, m.passed)
	})
}

// cycleSearch walks from each waiter to those that block it.
type cycleSearch struct {
	orders   queueOrders
	start    *waiter
	seen     map[*waiter]bool
	remedies []overtake // each would break the cycle that was found
}

func (c *cycleSearch) returnsFrom(w *waiter) bool {
	c.seen[w] = true
	// Holders come first, so that a waiter that also holds is never overtaken in vain.
	for _, holder := range w.lock.holdersInOrder() {
		blocks := holder != w.session && w.lock.holders[holder].conflicts(w.mode)
		if blocks && holder.waiting != nil && c.returnsThrough(holder.waiting) {
			return true
		}
	}
	if c.orders[w.lock] == nil {
		c.orders[w.lock] = w.lock.waiters()
	}
	queue := c.orders[w.lock]
	for _, earlier := range queue[:slices.Index(queue, w)] {
		if earlier.mode.Conflicts(w.mode) && c.returnsThrough(earlier) {
			c.remedies = append(c.remedies, overtake{mover: w, passed: earlier})
			return true
		}
	}
	return false
}

func (c *cycleSearch) returnsThrough(w *waiter) bool {
	return w == c.start || !c.seen[w] && c.returnsFrom(w)
}
