package advisory

import (
	"context"
	"slices"

	"github.com/lockkit/lockkit/backend"
	"github.com/lockkit/lockkit/internal/contest"
	"github.com/lockkit/lockkit/internal/sidekey"
	"github.com/lockkit/lockkit/keys"
)

// How a pooledWait learns of other processes, and asks them for a turn.

// look finds out whether the keys change hands, and reports whether one has a plea up.
func (w *pooledWait) look() (pleaSeen bool) {
	w.count(w.gate())
	defer w.uncount()
	ctx, cancel := context.WithTimeout(w.ctx, contest.StandbyPoll)
	defer cancel()
	plea := w.pleaKey()
	entries, err := w.locker.glance(ctx, append(w.keysOf(0, len(w.locks)), plea))
	if err != nil {
		return false // and wait as before
	}
	// A session that holds several of the keys counts once, as if it held one.
	holders := make(map[int]bool)
	entries = slices.DeleteFunc(entries, func(e backend.Entry) bool {
		if e.Key == plea {
			pleaSeen = pleaSeen || contest.IsPlea(e)
			return true
		}
		repeat := e.Granted && holders[e.PID]
		holders[e.PID] = holders[e.PID] || e.Granted
		return repeat
	})
	w.contest.Look(entries, w.elapsed())
	return pleaSeen
}

func (w *pooledWait) pleaKey() keys.Key { return sidekey.Plea(w.locks[w.gate()].Key) }

// plead is for a kind of lock that never joins the server's queue. A plea takes
// a connection, which a small pool cannot spare.
func (w *pooledWait) plead() {
	if now := w.elapsed(); now >= w.contest.Looked()+contest.StandbyPoll && w.poolSize() >= poolShare {
		w.setPlea(w.contest.Plead(w.look(), contest.Means{CannotQueue: true}, now))
	}
}

func (w *pooledWait) setPlea(up bool) {
	switch {
	case up && w.plea == nil:
		w.plea, _ = w.locker.takeUnobserved(w.ctx, "plea", 0, backend.Lock{Key: w.pleaKey(), Mode: Shared}) // or at the next look
	case !up && w.plea != nil:
		_ = w.plea.Unlock() // a loss takes it down too
		w.plea = nil
	}
}
