package mux

import (
	"time"

	"github.com/lockkit/lockkit/backend"
)

// maxSlice bounds a wait however often it was passed over.
const maxSlice = 30 * time.Second

// pace sets the length of one waiter's slices from who holds its key.
//
// Behind one steady holder a slice is short, because its snapshot holds back
// vacuum and that holder's CREATE INDEX CONCURRENTLY. But each slice rejoins
// the server's queue at the tail, so while the key changes hands they double.
// Several holders count as change: readers that came and went behind the
// waiter look the same afterwards.
type pace struct {
	seen   bool
	holder int // the one holder at the last look; zero for none or several
	steady bool
	lively bool
	// doublings outlasts a steady spell, or holds longer than a slice would
	// reset it before it grew enough.
	doublings int
}

// observe takes the server's entries for the key. self is the waiter's own
// pid, and waited says that a whole slice has just gone unserved.
func (p *pace) observe(entries []backend.Entry, self int, waited bool) {
	holder := 0
	for _, e := range entries {
		if !e.Granted || (e.PID == self && self != 0) {
			continue
		}
		pid := e.PID
		if pid == 0 {
			pid = -1 // a prepared transaction
		}
		if holder != 0 && holder != pid {
			holder = 0
			break
		}
		holder = pid
	}
	p.steady = p.seen && holder != 0 && holder == p.holder
	p.lively = p.seen && !p.steady
	p.seen, p.holder = true, holder
	if p.lively && (waited || p.doublings == 0) {
		p.doublings = min(p.doublings+1, 16)
	}
}

func (p *pace) slice(base time.Duration) time.Duration {
	if !p.lively {
		return base
	}
	return min(base<<p.doublings, maxSlice)
}
