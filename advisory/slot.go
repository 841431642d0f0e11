package advisory

import (
	"context"
	"strconv"
	"sync"

	"github.com/lockkit/lockkit/backend"
	"github.com/lockkit/lockkit/keys"
)

const (
	maxSlots = 1 << 16
	// maxCachedSlots bounds the slots of all the tables in a slotCache.
	maxCachedSlots = 2 * maxSlots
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
		if k, isLock := s.holder.(*Lock); isLock && k.slots > 0 {
			slot, _ = k.span()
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

// slotID has the first and last keys in place of the deriver, which cannot be compared.
type slotID struct {
	name        string
	slots       int
	first, last keys.Key
}

func (l *Locker) slotsOf(r *Request) slotTable {
	slot := func(i int) (backend.Lock, string) {
		t := r.first
		t.name += "#" + strconv.Itoa(i)
		return l.resolve(&t), t.name
	}
	id := slotID{name: r.first.name, slots: r.slots}
	if r.first.derive != nil {
		first, _ := slot(0)
		last, _ := slot(r.slots - 1)
		id.first, id.last = first.Key, last.Key
	}
	return l.slotTables.get(id, func() slotTable {
		table := slotTable{make([]backend.Lock, r.slots), make([]string, r.slots)}
		for i := range r.slots {
			table.locks[i], table.names[i] = slot(i)
		}
		return table
	})
}

// get derives under the mutex, so that a burst of first callers shares one table.
func (c *slotCache) get(id slotID, derive func() slotTable) slotTable {
	c.mu.Lock()
	defer c.mu.Unlock()
	table, ok := c.tables[id]
	if !ok {
		table = derive()
		if c.slots += id.slots; c.tables == nil || c.slots > maxCachedSlots {
			c.tables, c.slots = make(map[slotID]slotTable), id.slots
		}
		c.tables[id] = table
	}
	return table
}
