package backend

import "errors"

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
	// ErrClosed: the Locker, the Session or the database was closed.
	ErrClosed = errors.New("closed")
	// ErrInvalid: the call's arguments are wrong. Change the program.
	ErrInvalid = errors.New("invalid argument")
	// ErrUnsupported: locks, or this kind of lock, cannot work on this
	// database, pool or pooler. Change the deployment or the call.
	ErrUnsupported = errors.New("unusable database")
)
