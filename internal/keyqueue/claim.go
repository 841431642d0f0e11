package keyqueue

import (
	"time"

	"github.com/lockkit/lockkit/backend"
)

// State is how far a Claim has come.
type State uint8

const (
	// Unasked claims are in no queue.
	Unasked State = iota
	// Undecided claims are queued, and it is not yet known whether they must
	// wait. They are always the newest of a queue.
	Undecided
	// Blocked claims are queued behind an owner or a waiter.
	Blocked
	// Granted claims hold the key.
	Granted
	// Refused claims have left the queue, for the reason in Err.
	Refused
	// Lost claims held the key until its session ended, for the reason in Err.
	Lost
)

// Queued reports whether a claim in state s has no answer yet.
func (s State) Queued() bool { return s == Undecided || s == Blocked }

// Patience says how a Claim waits.
type Patience uint8

const (
	// Impatient claims are refused as soon as they would have to wait.
	Impatient Patience = iota
	// Hurried claims wait, but have too near a deadline to let the key rest first.
	Hurried
	// Patient claims wait.
	Patient
	// Standby claims expect to wait for long, and do so quietly.
	Standby
)

// Owner hears of its claims.
type Owner interface {
	// Changed follows each change of state, with the state before. It must not call the Queue.
	Changed(c *Claim, was State)
}

// Claim is one owner's interest in one key. The exported fields are set before it is added.
type Claim struct {
	Owner Owner
	// Index is for the Owner to tell its claims apart.
	Index    int
	Mode     backend.Mode
	Patience Patience
	// Joins marks a reader whose ancestor shares the key. It passes the queue,
	// where a writer would be waiting for that ancestor.
	Joins bool
	// HurryAt, unless zero, is when its deadline comes too near for a rest to
	// go on. It may be set later.
	HurryAt time.Duration

	state      State
	err        error
	seq        uint64 // its order among the queue's claims and questions
	added      time.Duration
	prev, next *Claim
}

// State returns how far c has come.
func (c *Claim) State() State { return c.state }

// Err returns why c was refused or lost.
func (c *Claim) Err() error { return c.err }

func (c *Claim) waits() bool { return c.Patience != Impatient }

func (c *Claim) become(state State, err error) {
	was := c.state
	c.state, c.err = state, err
	c.Owner.Changed(c, was)
}

// claims is a list, oldest first.
type claims struct {
	head, tail *Claim
	// loud counts those that are not standbys.
	loud int
}

// insert puts c before next, or at the tail if next is nil.
func (l *claims) insert(c, next *Claim) {
	c.next = next
	if next == nil {
		c.prev, l.tail = l.tail, c
	} else {
		c.prev, next.prev = next.prev, c
	}
	if c.prev == nil {
		l.head = c
	} else {
		c.prev.next = c
	}
	if c.Patience != Standby {
		l.loud++
	}
}

func (l *claims) remove(c *Claim) {
	if c.prev == nil {
		l.head = c.next
	} else {
		c.prev.next = c.next
	}
	if c.next == nil {
		l.tail = c.prev
	} else {
		c.next.prev = c.prev
	}
	c.prev, c.next = nil, nil
	if c.Patience != Standby {
		l.loud--
	}
}

func (l *claims) refuse(c *Claim, err error) {
	l.remove(c)
	c.become(Refused, err)
}

// block tells every undecided claim that it would have to wait. Those that
// cannot are refused with err.
func (l *claims) block(err error) {
	for c := l.tail; c != nil && c.state == Undecided; {
		earlier := c.prev
		if c.waits() {
			c.become(Blocked, nil)
		} else {
			l.refuse(c, err)
		}
		c = earlier
	}
}

// refuseWhile refuses claims from the head for as long as they match.
func (l *claims) refuseWhile(match func(*Claim) bool, err error) {
	for l.head != nil && match(l.head) {
		l.refuse(l.head, err)
	}
}
