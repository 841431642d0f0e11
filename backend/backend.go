// Package backend is the contract between package advisory and a lock server.
//
// A backend translates calls and has no policy. Queueing, batching, heartbeats,
// pauses and retries are written once, above this interface. Package
// conformance checks an implementation against the rules stated here.
//
// Every server must offer exclusive and shared locks that belong to a session,
// and end a session that falls silent. Only shared locks share a key. A release
// wakes a waiter, and a new reader yields to a writer that waits. The server's
// order of waiters is otherwise its own.
//
// What only some servers can do is refused with [ErrUnsupported] before
// anything is held or queued: [Backend.LockTx] with [Backend.GuardTx], and
// inspecting every key. These are refusals rather than optional interfaces, so
// that a wrapper that embeds a Backend cannot drop a feature by accident.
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
	// and no sooner. The session is never on a primary that the backend knows
	// to have been replaced. Callers connect for as little as one lock, so this
	// should be cheap. Once the backend's pool is closed the error matches ErrClosed.
	//
	// ctx covers the session's whole life. When it ends the caller has given
	// the session up, and calls in progress should return if they can. A cause
	// that matches ErrLost says that the network fell silent, so idle
	// connections are not worth trying. The caller still calls Close.
	Connect(ctx context.Context, lease time.Duration) (Conn, error)

	// Primary looks where the backend's address leads now, and returns the
	// newest primary that it knows of, or "" if it knows none. Sessions on any
	// other are then given up. It is called a few times a lease while locks are
	// in use, and should open no connection unless a failover is suspected.
	Primary(ctx context.Context) (ServerID, error)

	// Dial makes a new connection, and returns why it could not. A server that
	// shuts down refuses those first, and may end its sessions seconds apart.
	// It is called only when a leader's work has failed.
	Dial(ctx context.Context) error

	// LockConn takes all of locks on the caller's own connection, outside any
	// transaction, or none of them. The locks are sorted by key and no key
	// repeats. It reports false when one was busy. Until unlock is called it
	// leaves conn alone, and the locks end only with the connection.
	//
	// Unless it reports true, conn is as it was or has been closed for good. If
	// another connection may work, the error matches driver.ErrBadConn.
	LockConn(ctx context.Context, conn *sql.Conn, locks []Lock, opts ConnOptions) (unlock Unlock, granted bool, err error)

	// LockTx takes all of locks in tx, in the order given, or none of them.
	// The locks are sorted by key and no key repeats. It reports false when
	// one was still busy after opts.Wait. They last until the transaction, or
	// the savepoint that they were taken in, ends.
	//
	// After false, ErrIsolation or ErrLimit the transaction is usable and as
	// it was. After ErrDeadlock it is aborted. If ctx ends the wait, the
	// transaction may be ruined, but the wait must leave the server's queue.
	// On a finished transaction the error matches sql.ErrTxDone.
	LockTx(ctx context.Context, tx Tx, locks []Lock, opts TxOptions) (bool, error)

	// GuardTx waits for the shared locks guards in tx, at any isolation level,
	// and has the server end tx if it is then silent for lease. It fails unless
	// tx is on server: with ErrLost if one of the two has replaced the other,
	// and otherwise with ErrInvalid. After an error the caller rolls tx back.
	GuardTx(ctx context.Context, tx Tx, guards []Lock, server ServerID, lease time.Duration) error

	// Held reports whether anyone holds any of ks, in any mode and scope.
	// ks is not empty.
	Held(ctx context.Context, ks []keys.Key) (bool, error)

	// Inspect lists the holders and waiters of ks, or of every key in the
	// database if ks is empty, in any order: one entry per session, key and mode.
	Inspect(ctx context.Context, ks []keys.Key) ([]Entry, error)
}

// Traits is what a backend knows about itself.
type Traits struct {
	// PoolSize bounds the connections that sessions are taken from. Zero means
	// no known bound.
	PoolSize int

	// Dedicated says that the rest of the program does not use that pool.
	Dedicated bool

	// NoTxLocks says that the server's locks cannot end with a transaction, so
	// that LockTx and GuardTx are refused. A transaction is then locked by
	// wrapping it in LockConn.
	NoTxLocks bool
}

// Forever is the wait that has no bound.
const Forever time.Duration = math.MaxInt64

// ConnOptions says how [Backend.LockConn] takes its locks.
type ConnOptions struct {
	// DB is the pool that the connection came from, for a backend that needs a
	// second connection to check the first. It is nil for the connection of a
	// transaction under Traits.NoTxLocks.
	DB *sql.DB
	// Wait is the longest that the call may wait, and is finite. It may give up
	// sooner, or only try, where waiting would harm the holder.
	Wait time.Duration
	// Lease is how soon the server should notice that the client's host has
	// vanished. A client that is merely idle or slow keeps its locks.
	Lease time.Duration
	// Pooled says that the connection has just come from its pool. If it holds
	// one of the keys already, that is another owner's lock and so is busy.
	// Otherwise the caller would wait for itself, and gets ErrDeadlock.
	Pooled bool
}

// Unlock frees the locks of one [Backend.LockConn], and undoes what else that
// did to the connection. Nil proves that they were held until now. Otherwise it
// has closed the connection for good, and the error matches [ErrLost].
type Unlock func(context.Context) error

// Tx is a transaction that can hold locks. A backend never calls Commit and
// Rollback: they keep *sql.DB and *sql.Conn, where a transaction lock would end
// with its own statement, from compiling.
type Tx interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
	Commit() error
	Rollback() error
}

// TxOptions says how [Backend.LockTx] takes its locks.
type TxOptions struct {
	// Wait bounds the wait for all the locks together. Zero only tries.
	Wait time.Duration
	// Waited is how long the caller has waited in earlier transactions, for
	// [Entry.WaitingSince].
	Waited time.Duration
	// AnyIsolation allows REPEATABLE READ and SERIALIZABLE, which otherwise
	// get ErrIsolation.
	AnyIsolation bool
	// MaxLocks bounds the distinct locks that this and earlier calls leave in
	// the transaction. Past it the call gets ErrLimit. Zero stands for half of
	// [Limits.LockTable].
	MaxLocks int
	// Tentative says that a call with a Wait follows if this one reports false.
	// A backend may then save a round trip by reporting false for a refusal.
	Tentative bool
	// Disposable says that the transaction is new, is READ COMMITTED, and will
	// be rolled back unless the call reports true. A backend may then leave it
	// with a part of the locks.
	Disposable bool
	// Brief says that the wait is all but certain to be granted in time. A
	// backend may then make it cheaper at the cost of a dearer timeout.
	Brief bool
	// Lease, unless zero, is as in [ConnOptions], for this transaction only.
	Lease time.Duration
}

// BeginExplainer is an optional part of a [Backend], for a server on which a
// deployment that cannot hold locks shows as soon as a transaction begins.
type BeginExplainer interface {
	// ExplainBegin returns the error of a failed BeginTx, with its cause named.
	// If another connection may work, it matches driver.ErrBadConn.
	ExplainBegin(error) error
}
