package contest

import "time"

// Processes that hand a key to each other through the server's queue never
// leave it free, so a waiter with no connection to queue on would never get it.
// Such a waiter puts up a plea. Those that see it only poll, until it has won.
const (
	// pleadAfter is how often a waiter first lets the key pass through the queue.
	pleadAfter = 1
	// After maxUnheeded more through the queue, its rivals are not ones that read pleas.
	maxUnheeded = 2 * crowd
	// pleaLasts bounds a plea behind one holder, since it keeps a connection.
	pleaLasts = 10 * time.Second
)

type plea struct {
	mine, theirs bool
	passedOver   int // changes of holder, with others in the queue
}

// Plead follows a look, and reports whether this waiter's plea should be up.
// seen says that some plea is, and stuck that the waiter has no connection on
// which to stay in the queue.
func (c *Contest) Plead(seen, stuck bool, now time.Duration) bool {
	p := &c.plea
	p.theirs = seen && !p.mine
	begins := stuck && p.passedOver >= pleadAfter && c.queued > 0 && c.Queues(false)
	p.mine = (p.mine || begins) && p.passedOver < pleadAfter+maxUnheeded && now-c.changed < pleaLasts
	return p.mine
}
