package advisory

import (
	"time"

	"github.com/lockkit/lockkit/internal/contest"
)

// Each process's waiters leave most of its own pool free, but those of many
// processes together can fill a pooler, where the holder's queries then queue
// behind whole slices. A call that has had to queue there polls instead.

// crowding is what one call has seen of a pooler's queue.
type crowding struct {
	seen bool
	// congested says that its polls have queued too, which one slow connection does not show.
	congested bool
	// quickest is the least time that an attempt has spent outside its wait.
	// That much may be travel.
	quickest time.Duration
	// overdue is when polls will have failed for as long again as the call had waited before.
	overdue time.Duration
	// insists says that the next slice is to be waited out, however long it queues.
	insists bool
}

// timedAttempt is attempt for a call that is waiting. It returns how long the attempt queued at a pooler.
func (w *pooledWait) timedAttempt(a ask) (granted bool, queued time.Duration, err error) {
	c, began, waitsBefore := &w.crowding, time.Now(), w.waitsForOwnPool()
	wait := a.wait
	if wait > 0 && !c.insists {
		a.mustTry = func() bool {
			if time.Since(began) > c.quickest+contest.PoolerFull && w.waitsForOwnPool() == waitsBefore {
				wait = 0
			}
			return wait == 0
		}
	}
	c.insists = false
	granted, err = w.attempt(a)
	overhead := time.Since(began) - wait
	if granted || overhead <= 0 || w.waitsForOwnPool() != waitsBefore && wait == a.wait {
		return granted, 0, err
	}
	queued = max(0, overhead-c.quickest)
	if c.quickest == 0 || overhead < c.quickest {
		c.quickest = overhead
	}
	if queued > contest.PoolerFull {
		w.pollFromNow()
	}
	return false, queued, err
}

func (w *pooledWait) pollFromNow() {
	if c := &w.crowding; !c.seen {
		c.seen, c.overdue = true, 2*w.elapsed()
	}
}

func (w *pooledWait) waitsForOwnPool() int64 {
	if pool, ok := w.db.(connSource); ok {
		return pool.Stats().WaitCount
	}
	return 0
}

// pollInCrowd is a pause and a try. The call may wait on the server again once
// neither the pooler nor the key has a long queue. A slow machine looks like a
// full pooler, and polls alone can starve, so now and then only the key counts.
func (w *pooledWait) pollInCrowd() (granted bool, err error) {
	if err := w.pause(0); err != nil {
		return false, err
	}
	granted, queued, err := w.timedAttempt(ask{})
	if granted || err != nil {
		return granted, err
	}
	w.contest.Polled(queued)
	now, c := w.elapsed(), &w.crowding
	c.congested = c.congested || w.contest.BacksOff()
	overdue := now >= c.overdue
	if overdue {
		c.overdue = 2 * now
	}
	if overdue || !w.contest.BacksOff() && now >= w.contest.Looked()+contest.StandbyPoll {
		w.look()
		short := w.contest.Looked() >= now && w.contest.ShortQueue(now)
		if w.contest.Queues(false) && (short || !c.congested) {
			c.seen, c.insists = false, overdue
		}
	}
	return false, nil
}
