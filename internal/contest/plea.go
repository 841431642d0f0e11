package contest

import (
	"time"

	"github.com/lockkit/lockkit/backend"
)

// Processes that hand a key to each other through the server's queue never
// leave it free, and nor do readers that overlap. So a waiter with no connection
// to queue on would never get it. Such a waiter puts up a plea. Until it has
// won, waiters that see the plea only poll, and late readers yield.
//
// A process that keeps retaking a key does leave it free, but too briefly for a
// slow poller. That one pleads too, and the key is left free until it has won.
const (
	// pleadAfter is how often a waiter first lets the key pass through the queue.
	pleadAfter = 1
	// After maxUnheeded more through the queue, its rivals are not ones that read pleas.
	maxUnheeded = 2 * crowd
	// pleaLasts bounds a plea behind one holder, since it keeps a connection.
	pleaLasts = 10 * time.Second
)

type plea struct {
	up, theirs bool
	passed     bool // which keeps it up even at the cost of a connection
	passedOver int  // changes of holder, with others in the queue
}

// IsPlea tells a plea from a resting holder's try for one, among the entries of a plea's key.
func IsPlea(e backend.Entry) bool { return e.Mode == backend.Shared }

// Means are what a waiter's process can do for it.
type Means struct {
	// CannotQueue says that it has no connection on which to stay in the queue.
	CannotQueue bool
	// Pinned says that it keeps a connection anyway, so that a plea takes none.
	Pinned bool
}

// Plead follows a look, and reports whether this waiter's plea should be up.
// seen says that some plea is.
func (c *Contest) Plead(seen bool, means Means, now time.Duration) bool {
	p := &c.plea
	p.theirs = seen && !p.up
	passed := p.passedOver >= pleadAfter && c.queued > 0 || c.shared && c.Waited(now) >= StandbyPoll
	p.passed = p.passed || means.CannotQueue && passed && c.Queues(false)
	missed := means.Pinned && now-c.outside >= pollsFail
	p.up = (p.passed || missed) && p.passedOver < pleadAfter+maxUnheeded && (c.shared || now-c.changed < pleaLasts)
	p.passed, p.theirs = p.passed && p.up, p.theirs && !p.up
	return p.up
}
