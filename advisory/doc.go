// Package advisory takes PostgreSQL advisory locks, shared and exclusive.
//
// Make one [Locker] for each database and share it. Then pick by what the lock guards:
//
//   - Writes to the same database: [Locker.DoTx] or [Locker.LockTx]. The lock
//     ends with the transaction, so no write can commit without it.
//   - Any other work: [Locker.Do], or [Locker.Lock] where a callback does not
//     fit. The context that they give ends if the lock is lost.
//   - A role that one replica plays for as long as it lives: [Locker.Lead].
//   - Code that re-enters its locks, or takes them one by one: [Locker.Session].
//
// Each has a Try form that answers [ErrBusy] instead of waiting. A [Request]
// names the locks and says how long to wait.
//
// A Locker holds any number of locks on at most four connections, works
// through PgBouncer in session and transaction mode, and has the server free
// the locks of a process that freezes or is cut off.
//
// When the server itself ends a session, as in a restart or a failover, a
// successor can start up to a second before the holder is told. There are no
// fencing tokens; guard writes to the database with a transaction lock.
package advisory
