// Package advisory takes advisory locks, shared and exclusive, on PostgreSQL,
// MySQL and MariaDB.
//
// Make one [Locker] for each database and share it. Then pick by the work:
//
//   - One transaction: [Locker.DoTx] or [Locker.LockTx]. The lock ends with the
//     transaction, so no write can commit without it.
//   - Several statements on one connection, such as a migration:
//     [Locker.DoConn] or [Locker.LockConn]. The lock lasts as long as they run.
//   - Anything else: [Locker.Do], [Locker.Lock] where a callback does not fit,
//     or [Locker.Lead] for a role that one replica plays. Their context ends if
//     the lock is lost. [Guard] protects their writes to this database, and
//     [Token] their writes to other systems.
//
// A [Request] names the locks and says how long to wait. The Try forms answer
// [ErrBusy] instead of waiting. A [Session] is for code that re-enters its locks.
//
// A Locker holds any number of locks on at most four connections, works through
// PgBouncer, and has the server free the locks of a process that freezes or is
// cut off. After a kill or a failover it pauses, so that the old holder can stop.
package advisory
