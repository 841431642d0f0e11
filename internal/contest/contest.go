// Package contest is what a waiter knows of the other sessions on its key, and
// so how it should wait. It is pure: it is given the server's lists and the time.
//
// Waiting in the server's queue is fair and prompt, but it keeps a connection,
// and behind a steady holder it may get in that holder's way. So a wait is cut
// into slices, with a look at the key before each, and some waiters only poll.
package contest

import (
	"math/bits"
	"slices"
	"time"

	"github.com/lockkit/lockkit/backend"
)

const (
	// maxSlice bounds a slice however often its waiter was passed over.
	maxSlice = 30 * time.Second

	// A waiter polls if it finds crowd others in the server's queue. They keep
	// the key busy, and more would only fill a pooler. It counts one fewer for
	// every missesPerPlace times that it has seen the key change hands.
	crowd          = 8
	missesPerPlace = 4

	// A standby joins the queue after standbyMisses changes of holder, until
	// one has stayed for settled. It always does behind readers, which may come
	// and go unseen and yield only to the queue.
	standbyMisses = 2
	settled       = 3 * time.Second

	// MaxPoll is the longest pause of a waiter that polls for want of a connection.
	MaxPoll = 32 * time.Millisecond
	// It halves for every missesPerHalving changes of holder, up to maxHalvings times.
	missesPerHalving = 2
	maxHalvings      = 3
	// crowdPoll is the pause of one that stays out of the queue to spare a pooler.
	crowdPoll = 2 * MaxPoll
	// StandbyPoll is the pause of a standby, and of a waiter that lets another go first.
	StandbyPoll = 250 * time.Millisecond

	// pollsFail is how long polls are given to find a key free.
	pollsFail = 500 * time.Millisecond

	// PoolerFull is a delay on the way to the server that shows a pooler to be full.
	PoolerFull = 200 * time.Millisecond
	// While polls queue for longer than congested, the pause between them grows, up to maxBackoff.
	congested  = 25 * time.Millisecond
	maxBackoff = 3 * time.Second
)

// Contest is one wait for one key.
type Contest struct {
	began time.Duration
	// rivals held or awaited the key at the last look, so any of them may be
	// the holder that this waiter succeeds.
	rivals []backend.Entry
	looked time.Duration // zero before the first look

	shared  bool          // readers hold the key
	queued  int           // rivals that wait
	holders uint64        // a digest of those that hold
	changed time.Duration // when that last changed
	misses  int           // changes since the key was last settled
	steady  bool          // the last two looks showed the same single holder
	lively  bool          // they did not
	// doublings outlasts a steady spell, or holds that are longer than a slice
	// would reset it before it had grown enough.
	doublings int
	unserved  bool // a whole slice has passed since the last look

	// outside is since when the waiter has not been in the server's queue.
	outside time.Duration

	backoff time.Duration // the least pause between polls
	plea    plea
}

// New returns the Contest of a wait that begins now.
func New(now time.Duration) *Contest { return &Contest{began: now, outside: now} }

// Waited returns how long the wait has lasted.
func (c *Contest) Waited(now time.Duration) time.Duration { return now - c.began }

// Rivals returns the sessions to ask about after a grant: if one of them has
// died, its work may still be running.
func (c *Contest) Rivals() []backend.Entry { return c.rivals }

// Departed returns the rivals to ask about before entries replaces them.
func (c *Contest) Departed(entries []backend.Entry) (departed []backend.Entry) {
	present := func(old backend.Entry) bool {
		return slices.ContainsFunc(entries, func(e backend.Entry) bool { return e.PID == old.PID && (e.Granted || !old.Granted) })
	}
	for _, rival := range c.rivals {
		switch {
		case !present(rival):
			departed = append(departed, rival)
		case rival.Granted && rival.Mode == backend.Exclusive:
			return nil // it still holds, so those that left never did
		}
	}
	return departed
}

// Look takes the server's entries for the key, without the waiter's own.
func (c *Contest) Look(entries []backend.Entry, now time.Duration) {
	var digest uint64
	holders := 0
	hadQueue := c.queued > 0
	c.rivals, c.queued, c.shared = nil, 0, false
	for _, e := range entries {
		if e.PID != 0 { // otherwise no session, which cannot die
			c.rivals = append(c.rivals, e)
		}
		if e.Granted {
			holders++
			c.shared = e.Mode == backend.Shared
			digest += uint64(e.PID+1) * uint64(e.PID+1)
		} else {
			c.queued++
		}
	}
	first, same := c.looked == 0, digest == c.holders && holders > 0
	switch {
	case first:
		c.changed = now
	case !same:
		c.changed = now
		if c.misses++; hadQueue {
			c.plea.passedOver++
		}
	case now-c.changed > settled:
		c.misses = 0
	}
	// Several holders count as change: readers that came and went look the same afterwards.
	c.steady = !first && same && holders == 1
	c.lively = !first && !c.steady
	if c.lively && (c.unserved || c.doublings == 0) {
		c.doublings = min(c.doublings+1, 16)
	}
	if c.unserved {
		c.outside = now
	}
	c.holders, c.looked, c.unserved = digest, now, false
}

// Looked returns the time of the last look.
func (c *Contest) Looked() time.Duration { return c.looked }

// Unserved records that a whole slice has passed without a grant.
func (c *Contest) Unserved() { c.unserved = true }

// Stale reports whether to look again after a refusal. The server's list is
// dear, so quick polls share one look, and so do those behind a holder that has stayed a while.
func (c *Contest) Stale(now time.Duration) bool {
	lasts := MaxPoll / 2
	switch {
	case c.unserved || c.looked == 0:
		return true
	case c.steady && now-c.changed >= time.Second:
		lasts = StandbyPoll / 2
	case c.misses < missesPerHalving:
		lasts = 0
	}
	return now-c.looked >= lasts
}

// Steady reports whether one holder seems to keep the key.
func (c *Contest) Steady() bool { return c.steady }

// Slice returns how long to stay in the server's queue. Each slice rejoins it
// at the tail, so while the key changes hands they grow from base.
func (c *Contest) Slice(base time.Duration) time.Duration {
	if !c.lively {
		return base
	}
	return min(base<<c.doublings, maxSlice)
}

// Queues reports whether the waiter should join the server's queue, or else only poll.
func (c *Contest) Queues(standby bool) bool {
	return !c.plea.theirs && c.queued < crowd+c.misses/missesPerPlace && (!standby || c.shared || c.misses >= standbyMisses)
}

// Polled records how long a poll queued on its way to the server. A holder's
// own queries stand in that queue, so the more processes poll, the less often each may.
func (c *Contest) Polled(queued time.Duration) {
	if queued > congested {
		c.backoff = min(2*max(c.backoff, queued), maxBackoff)
	} else {
		c.backoff = c.backoff * 3 / 4
	}
}

// Uncongested ends the effect of [Contest.Polled].
func (c *Contest) Uncongested() { c.backoff = 0 }

// Overdue reports whether polling has failed for so long that the waiter should
// join the server's queue even through a full pooler.
func (c *Contest) Overdue(now time.Duration) bool {
	return now-c.outside >= pollsFail && c.ShortQueue(now)
}

// ShortQueue reports whether so few wait on the server that a full pooler can
// bear one more. The bound grows with the wait, or a few busy processes would keep it out.
func (c *Contest) ShortQueue(now time.Duration) bool {
	return c.queued < min(crowd, crowd/2+int(c.Waited(now)/time.Second))
}

// BacksOff reports whether polls have been slowed by congestion.
func (c *Contest) BacksOff() bool { return c.backoff > crowdPoll }

// NextPoll returns when to try again. The pause grows with the wait, and ends on
// a multiple of its length so that many keys go out in one batch.
func (c *Contest) NextPoll(now time.Duration, standby bool) time.Duration {
	ms := min(max(c.Waited(now)/4, time.Millisecond), crowdPoll) / time.Millisecond
	pause := time.Millisecond << (bits.Len64(uint64(ms)) - 1)
	switch {
	case c.Queues(standby):
		// A key that comes free goes to the first to poll, so those that have missed it most poll most.
		pause = min(pause, MaxPoll>>min(c.misses/missesPerHalving, maxHalvings))
	case standby || c.plea.theirs:
		pause = StandbyPoll
	}
	if c.backoff > pause {
		return now + c.backoff
	}
	return now.Truncate(pause) + pause
}
