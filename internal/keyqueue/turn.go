package keyqueue

import (
	"time"

	"github.com/lockkit/lockkit/internal/contest"
)

const (
	// Rest is how long a key is left free after a turn: enough for one poll.
	Rest = contest.MaxPoll + 8*time.Millisecond
	// maxRest bounds a rest for a waiter whose plea is up, since that waiter may be frozen.
	maxRest = time.Second
	// A turn is short if it began with a wait, which shows that others want the key.
	// Those that follow it double in length.
	shortTurn = 100 * time.Millisecond
	longTurn  = time.Second
	// A key that is free for one part in freeEnough needs no rest: a poll soon finds it free.
	freeEnough = 8
	// A hold shorter than longHold need not be remembered once the key is unused.
	longHold = time.Millisecond
)

// turn notices that this process takes a key again and again. The server's
// queue would stop that, but a waiter that polls is not in it, and only wins
// if the key is sometimes left free.
type turn struct {
	won, freed time.Duration
	// credit is the time held, less freeEnough times the time free.
	credit time.Duration
	// ends is zero until the key has been waited for, or taken a second time.
	ends time.Duration
	// length is that of a short turn, or else zero.
	length time.Duration
	// yields is when a rest that was made longer ends.
	yields time.Duration
	// gap says that the last release was answered before the next try was sent.
	gap bool
}

func (t *turn) took(now time.Duration, waited bool) {
	free := time.Duration(0)
	if t.gap {
		free = now - t.freed
	}
	t.credit -= freeEnough * free
	switch {
	case waited:
		*t = turn{ends: now + shortTurn, length: shortTurn}
	case free >= Rest && t.length != 0 && 2*t.length < longTurn && now < t.restEnds()+longTurn:
		*t = turn{ends: now + 2*t.length, length: 2 * t.length}
	case t.freed == 0 || free >= Rest || t.credit < 0:
		*t = turn{}
	case t.ends == 0:
		t.ends = now + longTurn
	}
	t.won, t.gap = now, false
}

func (t *turn) released(now time.Duration) {
	t.credit += now - t.won
	t.freed = now
}

func (t *turn) confirmed(now time.Duration) { t.freed, t.gap = now, true }

func (t *turn) restEnds() time.Duration { return max(t.freed+Rest, t.yields) }

func (t *turn) resting(now time.Duration) bool {
	return t.ends != 0 && t.freed >= t.ends && now < t.restEnds()
}

// Prolong makes a rest longer, unless a claim cannot wait for that.
func (q *Queue) Prolong(now time.Duration) {
	for c := q.waiters.head; c != nil; c = c.next {
		if c.Patience <= Hurried || c.HurryAt != 0 && c.HurryAt <= now+Rest {
			return
		}
	}
	q.turn.yields = min(now+Rest, q.turn.freed+maxRest)
}

// Yield records that a plea is up, from a waiter that polls too seldom to meet
// a rest. The rest goes on, and the next turn is short.
func (q *Queue) Yield(now time.Duration) {
	q.Prolong(now)
	q.turn.length = shortTurn / 2
}

// Remembers reports whether an unused key's turn may still go on.
func (q *Queue) Remembers(now time.Duration) bool {
	return q.turn.credit >= longHold && now < q.turn.restEnds()
}
