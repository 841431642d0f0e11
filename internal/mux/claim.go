package mux

import "github.com/lockkit/lockkit/backend"

type claimState uint8

const (
	// unasked: not in any queue.
	unasked claimState = iota
	// undecided: queued, and it is not yet known whether it must wait. These
	// are always the newest claims of a queue.
	undecided
	// blocked: queued behind an owner or a waiter.
	blocked
	granted
	// refused: out of the queue again, for the reason in err.
	refused
)

// claim is one owner's interest in one key.
type claim struct {
	hold       *Hold
	key        *key // set while queued or granted
	prev, next *claim
	lock       backend.Lock
	seq        uint64
	err        error
	state      claimState
	// patient claims wait. The others are refused as soon as they would have to.
	patient bool
}

func (c *claim) queued() bool { return c.state == undecided || c.state == blocked }

// queue is a key's waiting claims, oldest first.
type queue struct{ head, tail *claim }

func (q *queue) push(c *claim) {
	c.prev, c.next = q.tail, nil
	if q.tail == nil {
		q.head = c
	} else {
		q.tail.next = c
	}
	q.tail = c
}

// pushFront puts c ahead of a queue that is not empty, as if it had come first.
func (q *queue) pushFront(c *claim) {
	c.prev, c.next, c.seq, c.state = nil, q.head, q.head.seq, blocked
	q.head.prev, q.head = c, c
}

func (q *queue) remove(c *claim) {
	if c.prev == nil {
		q.head = c.next
	} else {
		c.prev.next = c.next
	}
	if c.next == nil {
		q.tail = c.prev
	} else {
		c.next.prev = c.prev
	}
	c.prev, c.next = nil, nil
}

// dequeue takes c out of its queue into state, and wakes its owner if that
// was the answer it slept for.
func (c *claim) dequeue(state claimState) {
	c.key.queue.remove(c)
	c.state = state
	h := c.hold
	if h.queued--; h.queued == 0 || h.needsOne {
		h.signal.notify()
	}
}

func (c *claim) grant() {
	c.key.holders++
	c.key.handovers++
	c.dequeue(granted)
}

func (c *claim) refuse(err error) {
	c.dequeue(refused)
	c.key, c.err = nil, err
}

// block tells every undecided claim that it would have to wait.
func (q *queue) block() {
	for c := q.tail; c != nil && c.state == undecided; {
		earlier := c.prev
		if c.patient {
			c.state = blocked
			if c.hold.announces {
				c.hold.signal.notify()
			}
		} else {
			c.refuse(backend.ErrBusy)
		}
		c = earlier
	}
}

// refuseTries gives the server's "no", to a question in mode sent at seq, to
// the claims at the head that only try.
func (q *queue) refuseTries(mode backend.Mode, seq uint64) {
	for c := q.head; c != nil && !c.patient && c.lock.Mode == mode && c.seq < seq; c = q.head {
		c.refuse(backend.ErrBusy)
	}
}

// fail refuses every claim made before seq.
func (q *queue) fail(seq uint64, err error) {
	for c := q.head; c != nil && c.seq < seq; c = q.head {
		c.refuse(err)
	}
}
