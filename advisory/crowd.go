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
	// quickest is the least time that an attempt has spent outside its wait.
	// That much may be travel.
	quickest time.Duration
	// overdue is when polls will have failed for as long again as the call had waited before.
	overdue time.Duration
	// insists says that the next slice is to be waited out, however long it queues.
	insists bool
}

// tolerance returns the next slice's ask.reachWithin.
func (c *crowding) tolerance() time.Duration {
	if c.insists {
		c.insists = false
		return 0
	}
	return c.quickest + contest.PoolerFull
}

// timedAttempt is attempt for a call that is waiting. It returns how long the attempt queued at a pooler.
func (w *pooledWait) timedAttempt(a ask) (granted bool, queued time.Duration, err error) {
	began, waitsBefore := time.Now(), w.waitsForOwnPool()
	granted, err = w.attempt(&a)
	overhead := time.Since(began) - a.wait
	if granted || overhead <= 0 || w.waitsForOwnPool() != waitsBefore {
		return granted, 0, err
	}
	c := &w.crowding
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
	overdue := now >= c.overdue
	if overdue {
		c.overdue = 2 * now
	}
	if overdue || !w.contest.BacksOff() && now >= w.contest.Looked()+contest.StandbyPoll {
		if w.look(); w.contest.Looked() >= now && w.contest.ShortQueue() {
			c.seen, c.insists = false, overdue
		}
	}
	return false, nil
}
