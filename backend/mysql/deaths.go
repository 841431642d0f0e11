package mysqlbackend

import (
	"hash/crc32"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/lockkit/lockkit/backend"
)

// The server counts a session in Aborted_clients when it is killed, times out
// or loses its socket, and does so before it frees the session's locks. So while
// that count stands still, nobody has died. Once it moves, a session is cleared
// only by being in the process list: one that is freeing its locks is either
// missing there or shown as killed.

// A mark is a hash of the server's run in its high half, and that count in its low.
type mark int64

func newMark(run string, aborted uint64) mark {
	return mark(uint64(crc32.ChecksumIEEE([]byte(run)))<<32 | uint64(uint32(aborted)))
}

func (m mark) sameRun(other mark) bool { return m>>32 == other>>32 }

func (c *conn) readMark() (mark, error) {
	var aborted uint64
	err := c.conn.QueryRowContext(c.ctx, selectSQL(c.site.dialect.statusSQL("ABORTED_CLIENTS"))).Scan(&aborted)
	return newMark(c.site.run, aborted), err
}

// Died implements [backend.Conn].
func (c *conn) Died(seen []backend.Entry) (dead []int, err error) {
	if len(seen) == 0 {
		return nil, nil
	}
	err = c.attempt(nil, func() error {
		now, err := c.readMark()
		if err != nil {
			return err
		}
		var suspects []int
		dead = nil
		for _, e := range seen {
			switch then := mark(e.Mark); {
			case !then.sameRun(now):
				dead = append(dead, e.PID)
			case then != now:
				suspects = append(suspects, e.PID)
			}
		}
		if len(suspects) == 0 {
			return nil
		}
		living, err := readSessions(c.ctx, c.conn, suspects, false)
		for _, pid := range suspects {
			if _, ok := living[pid]; !ok {
				dead = append(dead, pid)
			}
		}
		return err
	})
	slices.Sort(dead)
	return slices.Compact(dead), err
}

const (
	// dyingTime is how long a session must outlast a change of the count not to
	// have been its cause. One that takes longer to die has had its grace.
	dyingTime = 2 * time.Second
	// sightingLife is how long a session is remembered after it was last seen.
	sightingLife = time.Minute
)

// sightings keeps the marks of sessions that are seen again and again. A dying
// session is counted first and keeps its locks a little longer, so the newest
// mark may already include its death.
type sightings struct {
	mu     sync.Mutex
	byPID  map[int]sighting
	pruned time.Time
}

type sighting struct {
	// safe is from before the session's death, and next may be.
	safe, next         mark
	nextRead, lastSeen time.Time
}

// mark sets the Mark of entries, which were read just after now.
func (s *sightings) mark(entries []backend.Entry, now mark, at time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.byPID == nil {
		s.byPID = make(map[int]sighting)
	}
	if at.Sub(s.pruned) > sightingLife {
		s.pruned = at
		maps.DeleteFunc(s.byPID, func(_ int, old sighting) bool { return at.Sub(old.lastSeen) > sightingLife })
	}
	for i, e := range entries {
		seen, ok := s.byPID[e.PID]
		switch {
		case !ok || !seen.safe.sameRun(now):
			seen = sighting{safe: now, next: now}
		case seen.next == seen.safe:
			seen.next, seen.nextRead = now, at
		case at.Sub(seen.nextRead) >= dyingTime:
			seen.safe, seen.next, seen.nextRead = seen.next, now, at
		}
		seen.lastSeen = at
		s.byPID[e.PID] = seen
		entries[i].Mark = int64(seen.safe)
	}
}
