package advisory

import (
	"context"
	"strconv"
	"sync"

	"github.com/lockkit/lockkit/backend"
)

const (
	maxSlots = 1 << 16
	// maxCachedSlots bounds the slots of all the tables in a slotCache.
	maxCachedSlots = 1 << 14
)

// Slot is a counting semaphore: it asks for any one of the names name#0 to
// name#(n-1). [SlotOf] tells the holder which. It stands alone, in Lock, Do or Lead.
func Slot(name string, n int) Request {
	if n < 1 || n > maxSlots {
		return Request{err: invalid("Slot(%q, %d): the number of slots must be from 1 to %d", name, n, maxSlots)}
	}
	r := Name(name)
	r.slots = n
	return r
}

// SlotOf returns the number of the innermost [Slot] that ctx descends from.
func SlotOf(ctx context.Context) (slot int, ok bool) {
	for s := scopeOf(ctx); s != nil; s = s.outer {
		if k, isLock := s.holder.(*Lock); isLock && k.isSlot {
			slot, _ = k.hold.Span()
			return slot, true
		}
	}
	return 0, false
}

// slotTable is a Slot's locks, in the order of their numbers. It is read-only.
type slotTable struct {
	locks []backend.Lock
	names []string
}

// slotCache spares each call on a large Slot from deriving all its keys.
type slotCache struct {
	mu     sync.Mutex
	tables map[slotID]slotTable
	slots  int
}

type slotID struct {
	name  string
	slots int
}

func (l *Locker) slotsOf(r *Request) slotTable {
	id, cacheable := slotID{r.first.name, r.slots}, r.first.derive == nil
	if table, ok := l.slotTables.get(id); ok && cacheable {
		return table
	}
	table, slot := slotTable{make([]backend.Lock, r.slots), make([]string, r.slots)}, r.first
	for i := range r.slots {
		slot.name = r.first.name + "#" + strconv.Itoa(i)
		table.locks[i], table.names[i] = l.resolve(&slot), slot.name
	}
	if cacheable {
		l.slotTables.put(id, table)
	}
	return table
}

func (c *slotCache) get(id slotID) (slotTable, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	table, ok := c.tables[id]
	return table, ok
}

func (c *slotCache) put(id slotID, table slotTable) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.slots += id.slots; c.tables == nil || c.slots > maxCachedSlots {
		c.tables, c.slots = make(map[slotID]slotTable), id.slots
	}
	c.tables[id] = table
}
