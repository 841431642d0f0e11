// Package acquire holds what every way of taking session-level locks has in
// common: the request, the order of its locks, the quota, and why a call ends.
package acquire

import (
	"time"

	"github.com/lockkit/lockkit/backend"
)

// CleanupTime is how long a caller that is leaving waits for the server to
// confirm that it left nothing behind.
const CleanupTime = 100 * time.Millisecond

// Request is what an owner asks for.
type Request struct {
	// Locks has no key twice, and is not empty. It is sorted by key, unless any one will do.
	Locks []backend.Lock
	// Wait bounds the wait for other owners. Zero only tries.
	Wait time.Duration
	// Standby says that the wait is expected to be long.
	Standby bool
	// Joins, unless nil, marks the shared locks that an ancestor of the owner holds.
	Joins []bool
	// AtLeast keeps the locks for that long after the grant, even if released.
	AtLeast time.Duration
	// Callback says that the locks guard a callback, which Close waits for.
	Callback bool
	// Uncounted leaves the locks out of the Quota. It is for a few of the library's own, in AcquireEach.
	Uncounted bool
	// Watcher may be nil.
	Watcher Watcher
}

// Watcher hears how a Request is getting on.
type Watcher interface {
	// Waiting is called on the caller's goroutine, with nothing locked, when
	// it has to wait for lock i.
	Waiting(i int)
}

// JoinsAt reports whether an ancestor of the owner shares lock i.
func (r *Request) JoinsAt(i int) bool { return r.Joins != nil && r.Joins[i] }

// Owner is told when its locks can no longer be relied on.
type Owner interface {
	// End is called with the engine's mutex held, before any successor in this
	// process is granted the locks, so it must not block or call the engine.
	// cause matches ErrLost, or ErrClosed while the locks are still held.
	End(cause error)
}
