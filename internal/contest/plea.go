package contest

import "time"

// Processes that hand a key to each other through the server's queue never
// leave it free, and nor do readers that overlap. So a waiter with no connection
// to queue on would never get it. Such a waiter puts up a plea. Until it has
// won, waiters that see the plea only poll, and late readers yield.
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
// seen says that some plea is, and cannotQueue that the waiter has no connection on
// which to stay in the queue.
func (c *Contest) Plead(seen, cannotQueue bool, now time.Duration) bool {
	p := &c.plea
	p.theirs = seen && !p.mine
	passed := p.passedOver >= pleadAfter && c.queued > 0 || c.shared && c.Waited(now) >= StandbyPoll
	p.mine = p.mine || cannotQueue && passed && c.Queues(false)
	p.mine = p.mine && p.passedOver < pleadAfter+maxUnheeded && (c.shared || now-c.changed < pleaLasts)
	return p.mine
}
