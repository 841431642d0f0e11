// Package keyqueue keeps one key's owners in one process, and says what the
// key needs next from the server. It is pure: events and the time go in, and
// [Queue.Next] says what is wanted.
//
// The server keeps processes apart. It cannot keep apart owners that share a
// session, since it grants a session whatever that session holds, so they
// queue here, first come, first served. Only the head is put to the server.
//
//	Absent ──Trying──▶ Trying ──Won──▶ Held ──Freeing──▶ Freeing ──Freed──▶ Absent
//	  │ ▲                 │              ▲
//	  │ └─────Denied──────┤              │
//	  └──Waiting──▶ Waiting ────Won──────┘
//
// After each refusal the key wants a look at who is in its way, and only then
// are its claims told that they wait. So a call that is seen to wait has seen
// its holder, and will pause if that holder dies.
package keyqueue

import (
	"iter"
	"time"

	"github.com/lockkit/lockkit/backend"
	"github.com/lockkit/lockkit/internal/contest"
)

// Phase is what the server knows of a key.
type Phase uint8

const (
	// Absent keys are neither held nor being asked for.
	Absent Phase = iota
	// Trying keys have a try on the wire.
	Trying
	// Waiting keys have a session in the server's queue.
	Waiting
	// Held keys are held by a session.
	Held
	// Freeing keys have their release on the wire.
	Freeing
)

// Queue is one key. The zero value is a key that nobody wants. After any
// change, call [Queue.Next].
type Queue struct {
	waiters, holders claims
	phase            Phase
	mode             backend.Mode // as held, or as last asked for

	// An answer speaks only for the claims that were made before its question.
	seq, asked, lookAsked uint64

	// The grant, while Held.
	fresh      bool          // the server has just shown that nobody else should go first
	checked    time.Duration // when it last did
	handovers  int           // grants since then
	writerSeen time.Duration // when a look last showed a writer waiting behind the readers
	turn       turn

	// The wait for another session.
	contest     *contest.Contest
	denied      bool // the server's last word was no
	mustLook    bool
	looking     bool
	interrupted bool          // nobody wants the answer to the wait in progress
	poll        time.Duration // when to try again or, for a late reader, to look again
	losses      int           // sessions that ended in a row while asking
	lookLosses  int           // and while looking

	// quietUntil is the end of the grace of a holder that died.
	quietUntil time.Duration
	// Until barredUntil the server is not asked, for the reason barred.
	barredUntil time.Duration
	barred      error
}

// Phase returns what the server knows of the key.
func (q *Queue) Phase() Phase { return q.phase }

// Mode returns the mode in which the key is held, or was last asked for.
func (q *Queue) Mode() backend.Mode { return q.mode }

// Head returns the oldest claim that has no answer, or nil.
func (q *Queue) Head() *Claim { return q.waiters.head }

// InUse reports whether any claim is queued or granted.
func (q *Queue) InUse() bool { return q.waiters.head != nil || q.holders.head != nil }

// Holders yields the granted claims.
func (q *Queue) Holders() iter.Seq[*Claim] {
	return func(yield func(*Claim) bool) {
		for c := q.holders.head; c != nil && yield(c); c = c.next {
			continue
		}
	}
}

// Contest returns the wait for other sessions, or nil if there is none.
func (q *Queue) Contest() *contest.Contest { return q.contest }

// Quiet reports whether only standbys wait.
func (q *Queue) Quiet() bool { return q.waiters.loud == 0 }

// Obstacle returns the error for a claim that stops waiting now.
func (q *Queue) Obstacle(now time.Duration) error {
	if q.phase == Absent && now < q.barredUntil {
		return q.barred
	}
	return backend.ErrBusy
}

// Add queues c.
func (q *Queue) Add(c *Claim, now time.Duration) {
	c.seq, c.added = q.seq, now
	head := q.waiters.head
	switch {
	case c.Joins && q.holders.head != nil && q.mode == backend.Shared:
		q.holders.insert(c, nil)
		c.become(Granted, nil)
	case c.Joins && c.waits() && head != nil:
		c.seq = head.seq
		q.waiters.insert(c, head)
		c.become(head.state, nil)
	default:
		q.waiters.insert(c, nil)
		c.become(Undecided, nil)
	}
}

// Drop ends c, whether it is queued or granted.
func (q *Queue) Drop(c *Claim) {
	if c.state == Granted {
		q.holders.remove(c)
	} else {
		q.waiters.remove(c)
	}
	c.become(Unasked, nil)
}

// Refuse ends the queued claim c with err.
func (q *Queue) Refuse(c *Claim, err error) { q.waiters.refuse(c, err) }

// Transfer passes a grant to another claim.
func (q *Queue) Transfer(from, to *Claim) {
	q.holders.insert(to, nil)
	to.become(Granted, nil)
	q.Drop(from)
}

// Hurry lowers the patience of the undecided claim c.
func (q *Queue) Hurry(c *Claim, to Patience) {
	if c.Patience == Standby {
		q.waiters.loud++
	}
	c.Patience = to
}
