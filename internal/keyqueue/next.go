package keyqueue

import (
	"time"

	"github.com/lockkit/lockkit/backend"
	"github.com/lockkit/lockkit/internal/contest"
)

const (
	// handoverWindow is how long a grant stays good for local successors. After
	// it the key is really released, or looked at, so that other processes get their turn.
	handoverWindow = 2 * time.Millisecond
	// maxHandovers ends the window where the clock stands still, as under synctest.
	maxHandovers = 2048
)

// Want is what a key needs from the server.
type Want uint8

const (
	// Nothing is needed for now.
	Nothing Want = iota
	// Try asks for the key without waiting. Call [Queue.Trying].
	Try
	// Look lists the key's holders and waiters. Call [Queue.Looking].
	Look
	// Wait joins the server's queue, if a session can be spared. Call [Queue.Waiting].
	Wait
	// Listen finds out, while the key rests, whether a plea is up. If so, call [Queue.Yield].
	Listen
	// Interrupt ends the wait in progress.
	Interrupt
	// Release frees the key. Call [Queue.Freeing].
	Release
	// Unused says that nobody wants the key. The Queue can be forgotten, unless it [Queue.Remembers].
	Unused
)

// Next answers whichever claims it can, and returns what the key needs now.
// Unless wake is zero, call it again by then. trusted says that the session
// that holds the key, if one does, is within its lease.
func (q *Queue) Next(now time.Duration, trusted bool) (want Want, wake time.Duration) {
	switch q.phase {
	case Absent:
		return q.seek(now)
	case Held:
		return q.admit(now, trusted)
	case Waiting:
		if q.interrupted = q.interrupted || !q.headWaitsOn(); q.interrupted {
			return Interrupt, 0
		}
		q.waiters.block(backend.ErrBusy)
	case Trying, Freeing:
	}
	return Nothing, 0
}

// headWaitsOn reports whether the head wants to wait for what was last asked for.
func (q *Queue) headWaitsOn() bool {
	head := q.waiters.head
	return head != nil && head.waits() && head.Mode == q.mode
}

func (q *Queue) seek(now time.Duration) (Want, time.Duration) {
	barred := now < q.barredUntil
	if barred {
		q.waiters.block(q.barred)
	}
	switch {
	case q.looking:
		return Nothing, 0
	case q.waiters.head == nil:
		q.contest, q.denied, q.quietUntil, q.barredUntil = nil, false, 0, 0
		return Unused, 0
	case barred:
		return Nothing, q.barredUntil
	case q.rests(now) && q.mode == backend.Shared: // readers that rest together would hear each other
		return Nothing, q.turn.restEnds()
	case q.rests(now):
		return Listen, q.turn.restEnds()
	case !q.denied || !q.headWaitsOn():
		return Try, 0
	case q.mustLook:
		return Look, 0
	}
	q.waiters.block(backend.ErrBusy)
	switch {
	case now >= q.poll:
		return Try, 0
	case q.contest.Queues(q.Quiet()):
		return Wait, q.poll
	}
	return Nothing, q.poll
}

func (q *Queue) rests(now time.Duration) bool {
	return q.waiters.head.Patience > Hurried && q.turn.resting(now)
}

// admit grants a held key to as many claims as may have it.
func (q *Queue) admit(now time.Duration, trusted bool) (Want, time.Duration) {
	if now < q.quietUntil {
		// The key is kept even if every claim leaves, which holds off callers
		// that never saw the holder that died.
		q.waiters.block(backend.ErrBusy)
		return Nothing, q.quietUntil
	}
	if q.fresh {
		q.checked, q.handovers = now, 0
	}
	mayGrant := trusted && (q.fresh || now < q.checked+handoverWindow && q.handovers < maxHandovers)
	q.fresh = false
	for c := q.waiters.head; c != nil; c = q.waiters.head {
		held := q.holders.head != nil
		switch {
		case held && c.Mode.Conflicts(q.mode) && c.waits():
			if q.mode == backend.Shared {
				return q.watchReaders(now)
			}
			q.waiters.block(backend.ErrBusy)
			return Nothing, 0
		case held && c.Mode.Conflicts(q.mode):
			q.waiters.refuse(c, backend.ErrBusy)
		case c.Mode == q.mode && mayGrant:
			q.waiters.remove(c)
			q.holders.insert(c, nil)
			q.handovers++
			c.become(Granted, nil)
		case !held:
			return Release, 0
		// What is left is a late reader. Only the server knows whether a writer is waiting.
		case c.state == Blocked && now < q.poll:
			q.waiters.block(backend.ErrBusy)
			return Nothing, q.poll
		case q.looking:
			return Nothing, 0
		default:
			return Look, 0
		}
	}
	if q.contest = nil; q.holders.head == nil {
		return Release, 0
	}
	return Nothing, 0
}

// watchReaders is for a writer behind readers here. It is behind those of other
// processes too, and must have seen them if one dies.
func (q *Queue) watchReaders(now time.Duration) (Want, time.Duration) {
	due := q.checked + handoverWindow // which spares a key that changes modes all the time
	if q.contest != nil {
		due = q.contest.Looked() + contest.StandbyPoll
	}
	switch {
	case q.looking:
		return Nothing, 0
	case now < due:
		q.waiters.block(backend.ErrBusy)
		return Nothing, due
	}
	if q.contest == nil {
		q.contest = contest.New(now)
	}
	return Look, 0
}
