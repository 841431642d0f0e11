package keyqueue

import (
	"errors"
	"slices"
	"time"

	"github.com/lockkit/lockkit/backend"
	"github.com/lockkit/lockkit/internal/contest"
)

// writerGap is how long a writer may be out of the server's queue between two slices.
const writerGap = 100 * time.Millisecond

func (q *Queue) question() uint64 {
	q.seq++
	return q.seq
}

// Trying records that a try for the head's mode is being sent.
func (q *Queue) Trying() { q.phase, q.mode, q.asked = Trying, q.waiters.head.Mode, q.question() }

// Waiting records that a session is joining the server's queue.
func (q *Queue) Waiting() { q.phase, q.asked, q.interrupted = Waiting, q.question(), false }

// Looking records that the server is being asked for the key's holders and waiters.
func (q *Queue) Looking() { q.looking, q.mustLook, q.lookAsked = true, false, q.question() }

// Freeing records that the release is being sent. If it reports true, a try
// may follow in the same batch. That is fair: the server grants its own
// waiters during the release.
func (q *Queue) Freeing(now time.Duration) (retry bool) {
	q.phase = Freeing
	q.turn.released(now)
	return q.waiters.head != nil && !q.rests(now)
}

// Freed records the answer to a release that no try followed.
func (q *Queue) Freed(now time.Duration) {
	q.phase = Absent
	q.turn.confirmed(now)
}

// Won records a grant.
func (q *Queue) Won(now time.Duration) {
	q.turn.took(now, q.contest != nil)
	q.phase, q.fresh = Held, true
	q.contest, q.denied, q.losses, q.poll = nil, false, 0, 0
}

// Mourn records that a session which may have held the key has died. No claim
// is granted before until, when its work should have stopped.
func (q *Queue) Mourn(until time.Duration) { q.quietUntil = max(q.quietUntil, until) }

// Denied records that a try, or a slice of waiting, ended without the key.
func (q *Queue) Denied(now time.Duration) {
	waited := q.phase == Waiting
	q.phase, q.losses, q.turn = Absent, 0, turn{}
	if q.denied = !waited || !q.interrupted; !q.denied {
		return
	}
	q.refuseTries(q.mode, q.asked)
	if !q.headWaitsOn() {
		q.denied = false
		return
	}
	if q.contest == nil {
		q.contest = contest.New(now)
	}
	if waited {
		q.contest.Unserved()
	}
	q.mustLook = q.contest.Stale(now)
	q.schedulePoll(now)
}

// refuseTries gives a "no" to the claims at the head that only try, and that were there to be asked for.
func (q *Queue) refuseTries(mode backend.Mode, asked uint64) {
	q.waiters.refuseWhile(func(c *Claim) bool { return !c.waits() && c.Mode == mode && c.seq < asked }, backend.ErrBusy)
}

func (q *Queue) schedulePoll(now time.Duration) { q.poll = q.contest.NextPoll(now, q.Quiet()) }

// Uncongested records that polls no longer queue at a pooler.
func (q *Queue) Uncongested(now time.Duration) {
	q.contest.Uncongested()
	q.schedulePoll(now)
}

// Failed records that a try or a wait ended with an error, on a session that lives.
func (q *Queue) Failed(err error) {
	switch {
	case q.phase == Trying:
		q.waiters.refuseWhile(func(c *Claim) bool { return c.seq < q.asked }, err)
	case !q.interrupted:
		q.waiters.refuse(q.waiters.head, err)
	}
	q.phase, q.denied = Absent, false
}

// Looked takes the server's entries for the key. pleading says that some waiter has a plea up for it.
func (q *Queue) Looked(entries []backend.Entry, pleading bool, now time.Duration) {
	q.looking, q.lookLosses = false, 0
	if q.contest != nil {
		q.contest.Look(entries, now)
		q.schedulePoll(now)
	}
	if q.phase == Held && q.mode == backend.Shared {
		q.lookedForWriters(entries, pleading, now)
	}
}

// lookedForWriters lets late readers join, unless a writer is waiting. One that
// holds the key counts too: then the readers' session has died unnoticed.
func (q *Queue) lookedForWriters(entries []backend.Entry, pleading bool, now time.Duration) {
	head := q.waiters.head
	switch {
	case pleading || slices.ContainsFunc(entries, func(e backend.Entry) bool { return e.Mode == backend.Exclusive }):
		q.writerSeen = now
		if q.refuseTries(backend.Shared, q.lookAsked); q.headWaitsOn() {
			q.waiters.block(backend.ErrBusy)
		}
	case head == nil || head.state != Blocked || q.writerSeen == 0 || now >= q.writerSeen+writerGap:
		q.fresh = true
	}
	q.poll = now.Truncate(contest.MaxPoll) + contest.MaxPoll
}

// LookFailed records that a look has ended with err, and refuses the claims
// that needed it. If its session ended, it is wanted again up to maxLosses times.
func (q *Queue) LookFailed(err error, maxLosses int) {
	q.looking, q.mustLook = false, true
	if errors.Is(err, backend.ErrLost) {
		if q.lookLosses++; q.lookLosses <= maxLosses {
			return
		}
	}
	q.lookLosses = 0
	if head := q.waiters.head; head != nil {
		q.waiters.refuseWhile(func(c *Claim) bool { return c.seq < q.lookAsked && c.Mode == head.Mode }, err)
	}
}

// SessionEnded records the end of the session that held the key, or was asking
// for it. Claims that waited behind its holders start no sooner than graceEnds.
// After more than maxLosses such ends in a row while asking, every claim is refused.
func (q *Queue) SessionEnded(cause error, graceEnds time.Duration, maxLosses int) {
	if q.holders.head != nil && q.waiters.head != nil {
		q.Mourn(graceEnds)
	}
	for c := q.holders.head; c != nil; c = q.holders.head {
		q.holders.remove(c)
		c.become(Lost, cause)
	}
	if q.phase == Trying || q.phase == Waiting {
		if q.losses++; q.losses > maxLosses {
			q.losses = 0
			q.waiters.refuseWhile(func(*Claim) bool { return true }, cause)
		}
	}
	q.phase, q.denied, q.turn = Absent, false, turn{}
}

// Bar keeps an absent key from the server until the given time. Meanwhile
// claims wait, and those that cannot are refused with cause.
func (q *Queue) Bar(until time.Duration, cause error) {
	q.barredUntil, q.barred, q.denied = until, cause, false
}

// Unreachable records that no session could be had for the claims added up to
// the given time, and refuses them. With spareBlocked, those that were already
// waiting stay, and so remember whom they were waiting behind. It reports whether any did.
func (q *Queue) Unreachable(cause error, addedBy time.Duration, spareBlocked bool) (spared bool) {
	for c := q.waiters.head; c != nil; {
		next := c.next
		switch {
		case spareBlocked && c.state == Blocked:
			spared = true
		case c.added <= addedBy:
			q.waiters.refuse(c, cause)
		}
		c = next
	}
	return spared
}
