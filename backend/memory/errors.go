package memory

import (
	"errors"
	"fmt"

	"github.com/lockkit/lockkit/backend"
)

// serverError is a failure that PostgreSQL reports too. Like the errors of
// lib/pq and pgx, it has a SQLState method.
type serverError struct{ code, message string }

func (e *serverError) Error() string    { return "memory: " + e.message + " (SQLSTATE " + e.code + ")" }
func (e *serverError) SQLState() string { return e.code }

var (
	errTerminated   = &serverError{"57P01", "the session was terminated"}
	errLeaseExpired = &serverError{"25P03", "the session was silent for its whole lease"}
	errAborted      = &serverError{"25P02", "the transaction is aborted and can only be rolled back"}
	errCancelled    = &serverError{"57014", "the transaction ended when its wait for a lock was cancelled"}

	errDeadlock = fmt.Errorf("%w: %w", backend.ErrDeadlock,
		&serverError{"40P01", "the sessions wait for each other"})
	errTableFull = fmt.Errorf("%w: %w", backend.ErrLimit,
		&serverError{"53200", fmt.Sprintf("the lock table is full at %d keys", tableSize)})

	errSessionClosed = errors.New("memory: the session is closed")
	errNilDriver     = fmt.Errorf("%w: memory.Connector was given a nil driver", backend.ErrInvalid)
	errUnknownTx     = fmt.Errorf("%w: the fake does not know this transaction: begin it on the *sql.DB from "+
		"this memory.Backend's OpenDB, which can wrap your own driver, or use memory.Always", backend.ErrInvalid)
	errUnknownConn = fmt.Errorf("%w: the fake does not know this connection: take it from the *sql.DB from "+
		"this memory.Backend's OpenDB, which can wrap your own driver, or use memory.Always", backend.ErrInvalid)
	errInTransaction = fmt.Errorf("%w: the connection is in a transaction: lock it first, or use LockTx", backend.ErrInvalid)
	errUnlockedTwice = fmt.Errorf("%w: the connection's locks were released already", backend.ErrNotHeld)
	errOwnLock       = fmt.Errorf("%w: the connection holds the key already", backend.ErrDeadlock)
	errReplaced      = fmt.Errorf("%w: the transaction and the lock are on different primaries, after a failover", backend.ErrLost)
	errOtherServer   = fmt.Errorf("%w: the transaction is not on the lock's server and database", backend.ErrInvalid)
)

func errNoSavepoint(name string) error {
	return &serverError{"3B001", fmt.Sprintf("there is no savepoint %q", name)}
}
