// Package backend is the contract between package advisory and a lock server.
//
// A backend translates calls and has no policy. Queueing, batching, heartbeats
// and retries are written once, above this interface. Package conformance
// checks an implementation against the rules stated here.
//
// The server keeps one queue per key, with PostgreSQL's rules:
//
//  1. A request is granted at once if its session already holds that mode, or
//     if it conflicts with no other session's lock and with no waiter.
//  2. Otherwise it joins the tail, except that a holder's request goes ahead
//     of the waiters that the holder blocks. Whether a holder's try in the
//     other mode does too depends on the server's version.
//  3. After a release, or when a waiter leaves, every waiter that conflicts
//     with no holder and no earlier waiter is granted.
//  4. A waiter looks for a deadlock once, after [Limits.DeadlockTimeout]. A
//     cycle due only to queue order is reordered. The victim of a true cycle
//     keeps its session locks. Of two readers that both upgrade, the second
//     fails at once.
//  5. Session locks last until they are released or the session ends.
//     Transaction locks last until their transaction or savepoint ends.
package backend

import (
	"context"
	"database/sql"
	"math"
	"time"

	"github.com/lockkit/lockkit/keys"
)

// Backend is one database on a lock server. It is safe for concurrent use.
type Backend interface {
	// Traits describes the backend as it is now, without I/O. An error means
	// that the backend was built wrongly and can never work.
	Traits() (Traits, error)

	// Connect opens a session that holds nothing. The server must end the
	// session, freeing its locks, once it has had no call to serve for lease,
	// and no sooner.
	//
	// ctx covers the session's whole life. When it ends the caller has given
	// the session up, and calls in progress should return if they can. The
	// caller still calls Close.
	Connect(ctx context.Context, lease time.Duration) (Conn, error)

	// LockTx takes all of locks in tx, in the order given, or none of them.
	// The locks are sorted by key and no key repeats. It reports false when
	// one was still busy after opts.Wait.
	//
	// After false, ErrIsolation or ErrLimit the transaction is usable and as
	// it was. After ErrDeadlock it is aborted. If ctx ends the wait, the
	// transaction may be ruined, but the wait must leave the server's queue.
	// On a finished transaction the error matches sql.ErrTxDone.
	LockTx(ctx context.Context, tx Tx, locks []Lock, opts TxOptions) (bool, error)

	// Held reports whether anyone holds any of ks, in any mode and scope.
	// ks is not empty.
	Held(ctx context.Context, ks []keys.Key) (bool, error)

	// Inspect lists the holders and waiters of ks, or of every key in the
	// database if ks is empty, in any order: one entry per session, key and mode.
	Inspect(ctx context.Context, ks []keys.Key) ([]Entry, error)
}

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

	// Apply frees release and then tries each of try, in order, in one round
	// trip and without waiting. It sets every granted[i] to try[i]'s outcome.
	// With nothing to do it still asks the server whether the session lives.
	// After an error other than ErrLost, release is freed and none of try is held.
	Apply(release, try []Lock, granted []bool) error

	// Wait queues for l until it is granted, d (positive, up to Forever) has
	// passed, or another session calls Interrupt. Unless it reports true, l is
	// not held and the session has left the queue. A deadlock's victim gets ErrDeadlock.
	Wait(l Lock, d time.Duration) (bool, error)

	// PID returns the number by which [Entry] and Interrupt know this session.
	PID() (int, error)

	// Interrupt makes session pid's Wait report false, if it is now queued for
	// k. Otherwise it does nothing.
	Interrupt(pid int, k keys.Key) error

	// Inspect is [Backend.Inspect] on this session, for ks that is not empty.
	// It may leave out Application and WaitingSince.
	Inspect(ks []keys.Key) ([]Entry, error)

	// Renew is the heartbeat. It proves that the session lives, and lets the
	// server drop whatever earlier calls kept, such as a snapshot.
	Renew() error

	// Close frees every lock and ends the session. If it cannot confirm that,
	// it destroys the connection and returns an error.
	Close() error
}

// Traits is what a backend knows about itself.
type Traits struct {
	// PoolSize bounds the connections that sessions share with the rest of the
	// program. Zero means no known bound.
	PoolSize int

	// GrantsAll marks a stub that grants even what is held. Callers then keep
	// no owners apart themselves, and may ask a Conn for a Lock that it holds.
	GrantsAll bool

	// OnWait, if set, is told when a caller starts (+1) and stops (-1) waiting
	// for a session-level lock. Most such callers queue inside their process,
	// where a fake could not otherwise count them.
	OnWait func(k keys.Key, delta int)

	// OnAcquire, if set, is asked once at the start of every call that takes
	// locks, in either scope. An error fails that call and no other, which a
	// fake could not arrange from inside a batch.
	OnAcquire func(locks []Lock) error
}

// Limits holds the server settings that callers must work within.
type Limits struct {
	// LockTable is how many locks all of the server's clients can hold together.
	LockTable int
	// DeadlockTimeout is how long a wait lasts before it looks for a deadlock.
	DeadlockTimeout time.Duration
}

// Tx is a transaction that can hold locks. Commit and Rollback are never
// called: they keep *sql.DB and *sql.Conn, where a transaction lock would end
// with its own statement, from compiling.
type Tx interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
	Commit() error
	Rollback() error
}

// Forever is the [TxOptions.Wait] that sets no bound.
const Forever time.Duration = math.MaxInt64

// TxOptions says how [Backend.LockTx] takes its locks.
type TxOptions struct {
	// Wait bounds the wait for all the locks together. Zero only tries.
	Wait time.Duration
	// AnyIsolation allows REPEATABLE READ and SERIALIZABLE, which otherwise
	// get ErrIsolation.
	AnyIsolation bool
	// AnySize allows a request for more than half of the server's lock table,
	// which otherwise gets ErrLimit.
	AnySize bool
	// Tentative says that a call with a Wait follows if this one reports false.
	// A backend may then save a round trip by reporting false for a refusal.
	Tentative bool
}
