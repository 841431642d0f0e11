package backend

import (
	"time"

	"github.com/lockkit/lockkit/keys"
)

// Conn is one server session. Its caller makes one call at a time, never asks
// for a Lock that the session holds, and never releases one that it does not.
// A session may hold one key in both modes, as two Locks.
//
// Each call that reaches the server starts the lease anew. An error that
// matches [ErrLost] means that the session is gone or in doubt, and only Close
// may follow. Any other error proves that the session lives, with its lease
// and with the locks that the call did not name.
type Conn interface {
	// Limits returns the server's settings, without I/O.
	Limits() Limits

	// Origin returns what Connect learned of the server, without I/O.
	Origin() Origin

	// Apply frees release and then tries each of try, in order, in one round
	// trip and without waiting. It sets every granted[i] to try[i]'s outcome.
	// With nothing to do it still asks the server whether the session lives.
	// After an error other than ErrLost, release is freed and none of try is held.
	Apply(release, try []Lock, granted []bool) error

	// Wait queues for l until it is granted, d (positive, up to Forever) has
	// passed, or another session calls Interrupt. Unless it reports true, l is
	// not held and the session has left the queue. A deadlock's victim gets
	// ErrDeadlock, and keeps its other locks.
	//
	// waited is how long the caller has waited for l already, on any session.
	// It counts toward [Entry.WaitingSince].
	Wait(l Lock, d, waited time.Duration) (bool, error)

	// PID returns the number by which [Entry] and Interrupt know this session.
	PID() (int, error)

	// Interrupt makes session pid's Wait report false, if it is now queued for
	// k. Otherwise it does nothing.
	Interrupt(pid int, k keys.Key) error

	// Inspect is [Backend.Inspect] on this session, and also sets each Mark.
	Inspect(ks []keys.Key) ([]Entry, error)

	// Died returns the PIDs of those of seen whose sessions have ended without
	// a release since. seen comes from the Inspect of any session. Where a
	// clean end cannot be told from a death, it counts as a death.
	Died(seen []Entry) ([]int, error)

	// Clock reads the server's clock on this session, in microseconds since
	// 1970. Each reading is greater than those that any session finished before.
	Clock() (int64, error)

	// Renew is the heartbeat. It proves that the session lives, and lets the
	// server drop whatever earlier calls kept.
	Renew() error

	// Close frees every lock and ends the session. Nil proves that the session
	// lived until then. If it cannot confirm that, it destroys the connection
	// and returns an error.
	Close() error
}

// Limits holds the server settings that callers must work within. Zero means none.
type Limits struct {
	// LockTable is how many locks all of the server's clients can hold together.
	LockTable int
	// DeadlockTimeout is how long a wait must last for the server to look for a deadlock.
	DeadlockTimeout time.Duration
	// HarmlessWait is the longest Wait that cannot get in the way of the holder's work.
	HarmlessWait time.Duration
}

// ServerID names one database on one run of a server. Sessions with the same
// ServerID exclude each other.
type ServerID string

// Origin is what a session is connected to.
type Origin struct {
	Server ServerID
	// Promoted is when the server took over from another primary, by the
	// caller's clock, or a little later. It is zero if the server started as a
	// primary, or if that cannot be known.
	Promoted time.Time
	// Queued is how long the first statement took, not counting the login. A
	// pooler that has no connection free holds it back.
	Queued time.Duration
}
