package backend

import (
	"errors"
	"fmt"

	"github.com/lockkit/lockkit/keys"
)

// Each error is defined by what the caller may do next. Match with [errors.Is].
var (
	// ErrBusy: another owner has the lock. Try again later.
	ErrBusy = errors.New("held by another owner")
	// ErrLost: the lock may have passed to another owner. Stop the work that it guarded.
	ErrLost = errors.New("lock lost")
	// ErrDeadlock: the wait could never end. Release what is held before trying again.
	ErrDeadlock = errors.New("deadlock")
	// ErrNotHeld: the session does not hold what it was asked to release.
	ErrNotHeld = errors.New("not held by this session")
	// ErrIsolation: the transaction would read stale rows under the lock.
	ErrIsolation = errors.New("under REPEATABLE READ or SERIALIZABLE the snapshot predates the lock, " +
		"so reads would be stale: wrap the whole transaction in Do, or use READ COMMITTED")
	// ErrLimit: the locks would crowd the server's lock table. Hold fewer.
	ErrLimit = errors.New("too many locks")
	// ErrClosed: the Locker or Session was closed.
	ErrClosed = errors.New("closed")
	// ErrInvalid: the call's arguments are wrong. Change the program.
	ErrInvalid = errors.New("invalid argument")
	// ErrUnsupported: locks cannot work on this database, pool or pooler.
	// Change the deployment.
	ErrUnsupported = errors.New("unusable database")
)

// Error is the type of every error that package advisory makes.
type Error struct {
	// Op is the method that failed, such as "TryLock".
	Op string
	// Name is the lock's name, or empty if it was given as a key.
	Name string
	// Key is the lock's key, if HasKey. Of several locks it is the one that
	// failed where that is known, and otherwise the first.
	Key    keys.Key
	HasKey bool
	// Err is the cause.
	Err error
}

func (e *Error) Error() string {
	switch {
	case e.Name != "":
		return fmt.Sprintf("lockkit: %s %q (key %v): %v", e.Op, e.Name, e.Key, e.Err)
	case e.HasKey:
		return fmt.Sprintf("lockkit: %s key %v: %v", e.Op, e.Key, e.Err)
	}
	return fmt.Sprintf("lockkit: %s: %v", e.Op, e.Err)
}

// Unwrap returns the cause.
func (e *Error) Unwrap() error { return e.Err }
