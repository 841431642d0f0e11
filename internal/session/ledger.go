package session

import (
	"time"

	"github.com/lockkit/lockkit/backend"
)

// ledger has an entry for each lock that the server holds for a Session. The
// server has each once, so that repairing a failed batch is safe to repeat.
type ledger map[backend.Lock]entry

type entry struct {
	// owned counts the holds of calls that have succeeded.
	owned int
	// pending counts those of calls still in progress. They are not the
	// owner's to release, or such a call could succeed without them.
	pending int
	// quietUntil is the end of the grace of an earlier holder that died.
	quietUntil time.Duration
}

func (l ledger) has(lock backend.Lock) bool {
	_, held := l[lock]
	return held
}

func (l ledger) add(locks []backend.Lock, owned, pending int) {
	for _, lock := range locks {
		e := l[lock]
		e.owned, e.pending = e.owned+owned, e.pending+pending
		l[lock] = e
	}
}

func (l ledger) mourn(lock backend.Lock, until time.Duration) {
	e := l[lock]
	e.quietUntil = max(e.quietUntil, until)
	l[lock] = e
}

// missing returns the index of the first of locks that is not owned, or -1.
func (l ledger) missing(locks []backend.Lock) int {
	for i, lock := range locks {
		if l[lock].owned == 0 {
			return i
		}
	}
	return -1
}

// disownAll drops every finished hold, and returns the locks that had one.
func (l ledger) disownAll() (locks []backend.Lock) {
	for lock, e := range l {
		if e.owned > 0 {
			e.owned = 0
			l[lock], locks = e, append(locks, lock)
		}
	}
	return locks
}

// unused returns those of locks that can be freed now.
func (l ledger) unused(locks []backend.Lock, now time.Duration) (unused []backend.Lock) {
	for _, lock := range locks {
		if e, held := l[lock]; held && e.owned+e.pending == 0 && e.quietUntil <= now {
			unused = append(unused, lock)
		}
	}
	return unused
}
