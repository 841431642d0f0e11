package backend

import (
	"time"

	"github.com/lockkit/lockkit/keys"
)

// Mode says whom a lock keeps out.
type Mode uint8

const (
	// Exclusive keeps out every other owner.
	Exclusive Mode = iota
	// Shared keeps out Exclusive owners only.
	Shared
)

// String returns "exclusive" or "shared".
func (m Mode) String() string {
	if m == Shared {
		return "shared"
	}
	return "exclusive"
}

// Conflicts reports whether owners of one key in modes m and other exclude each other.
func (m Mode) Conflicts(other Mode) bool { return m == Exclusive || other == Exclusive }

// Lock is a key in a mode.
type Lock struct {
	Key  keys.Key
	Mode Mode
}

// Entry is one session's hold on a key, or its place in that key's queue.
type Entry struct {
	Key  keys.Key
	Mode Mode
	// Granted is true for a holder and false for a waiter.
	Granted bool
	// PID is the server's number for the session, or zero if there is none.
	PID int
	// Application and Address describe the session's client, where the server tells.
	Application, Address string
	// WaitingSince is when a waiter began to wait, by the server's clock. It
	// is zero for a holder, and may be for a waiter that left the queue while
	// the list was being read.
	WaitingSince time.Time
	// Mark is whatever [Conn.Died] must know of the moment when this was seen.
	Mark int64
}
