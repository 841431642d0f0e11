package mysqlbackend

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/lockkit/lockkit/backend"
	"github.com/lockkit/lockkit/internal/sqlpool"
	"github.com/lockkit/lockkit/keys"
)

// leaveTime is how long a statement on the caller's connection may outlast its
// context and its wait. The driver then ends it by closing the connection.
const leaveTime = time.Second

var errOwnLock = fmt.Errorf("%w: the connection holds that lock already", backend.ErrDeadlock)

// LockConn implements [backend.Backend]. It ignores opts.Lease: the one timeout
// that a session can set, wait_timeout, would also end a holder that only pauses.
func (b *Backend) LockConn(ctx context.Context, conn *sql.Conn, locks []backend.Lock, opts backend.ConnOptions) (backend.Unlock, bool, error) {
	if err := errors.Join(b.validate(), ctx.Err()); err != nil {
		return nil, false, err
	}
	if len(locks) > maxLocks {
		return nil, false, fmt.Errorf("%w: %d on one connection, where the server slows down past %d", backend.ErrLimit, len(locks), maxLocks)
	}
	patient, stop := outlasting(ctx, opts.Wait+leaveTime)
	defer stop()
	c := &lentConn{backend: b, holder: newHolder(conn, nil), locks: locks}
	granted, err := c.lock(ctx, patient, opts)
	if granted {
		return c.unlock, true, nil
	}
	if !lost(err) && c.marked {
		err = errors.Join(err, c.unlock(patient))
	} else if lost(err) {
		abort(conn)
	}
	if ctx.Err() != nil {
		err = ctx.Err()
	}
	return nil, false, err
}

// outlasting returns a context that ends a while after ctx does.
func outlasting(ctx context.Context, by time.Duration) (context.Context, func()) {
	if ctx.Done() == nil {
		return ctx, func() {}
	}
	patient, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() { time.AfterFunc(by, cancel) })
	return patient, func() { stop(); cancel() }
}

// lentConn is the caller's connection, for one call of LockConn.
type lentConn struct {
	holder
	backend *Backend
	locks   []backend.Lock
	pid     int
	marked  bool // this call holds inUseName
}

// lock runs its statements under patient, and stops waiting when ctx ends.
func (c *lentConn) lock(ctx, patient context.Context, opts backend.ConnOptions) (bool, error) {
	began := time.Now()
	tried := false
	if c.site = c.backend.lent.Load(); c.site.fresh() {
		var err error
		if tried, err = c.try(patient, allSQL(c.site.stillFitSQL, c.site.cleanSQL)); err != nil {
			return false, err
		}
	}
	if !tried {
		switch err := c.surveyAndTry(patient); {
		case errors.Is(err, errOwnLock) && opts.Pooled:
			return false, nil
		case standby(err) && opts.Pooled:
			sqlpool.Destroy(c.conn) // the next connection may reach the primary
			return false, err
		case err != nil:
			return false, err
		}
	}

	busy := slices.IndexFunc(c.locks, func(l backend.Lock) bool { return !c.holds(l) })
	if busy < 0 || opts.Wait <= 0 {
		return busy < 0, nil
	}
	// Waiting for one key while holding a later one could deadlock.
	if err := c.free(patient, c.locks[busy:]); err != nil {
		return false, err
	}
	for _, l := range c.locks[busy:] {
		waited := time.Since(began)
		if ctx.Err() != nil {
			return false, nil
		}
		stop := c.interruptWhenDone(ctx, patient, l.Key)
		granted, err := c.wait(patient, l, opts.Wait-waited, waited)
		stop()
		if !granted || err != nil {
			return false, err
		}
	}
	return true, nil
}

func (c *lentConn) surveyAndTry(ctx context.Context) (err error) {
	if c.site, err = c.backend.surveyLent(ctx, c.conn, leaveTime); err != nil {
		return err
	}
	ks := make([]keys.Key, len(c.locks))
	for i, l := range c.locks {
		ks[i] = l.Key
	}
	uses, err := readUses(ctx, c.conn, c.site.names, ks)
	if err == nil && len(uses) > 0 {
		err = c.conn.QueryRowContext(ctx, selectSQL(ownPID)).Scan(&c.pid)
	}
	if err != nil {
		return err
	}
	if slices.ContainsFunc(uses, func(u use) bool { return u.gate == c.pid || slices.Contains(u.readers, c.pid) }) {
		return errOwnLock
	}
	_, err = c.try(ctx, "1")
	return err
}

// try takes the locks that are free, in one round trip. Unless the condition
// was true it gives them back, and reports false.
func (c *lentConn) try(ctx context.Context, condition string) (bool, error) {
	steps := c.plan(nil, nil, c.locks)
	columns := slices.Concat([]string{"IF(" + condition + " AND GET_LOCK(" + inUseName + ",0),CONNECTION_ID(),0)"}, literalColumns(c.site.names, steps))
	results := make([]sql.NullInt64, len(columns))
	if err := selectInts(ctx, c.conn, selectSQL(columns...), results); err != nil {
		if code(err) == 0 && !stale(err) {
			if _, unfit := survey(ctx, c.conn); errors.Is(unfit, backend.ErrUnsupported) {
				return false, unfit // another kind of server, which ran none of it
			}
		}
		// There is no telling these locks from any that the connection had before.
		return false, sessionLost(err)
	}
	c.pid = int(results[0].Int64)
	c.marked = c.pid != 0
	if err := c.record(ctx, steps, results[1:]); err != nil || c.marked {
		return c.marked, err
	}
	return false, c.free(ctx, c.locks)
}

// free releases those of locks that are held.
func (c *lentConn) free(ctx context.Context, locks []backend.Lock) error {
	var calls []string
	for _, s := range c.plan(nil, slices.DeleteFunc(slices.Clone(locks), func(l backend.Lock) bool { return !c.holds(l) }), nil) {
		calls = append(calls, s.literalSQL(c.site.names))
	}
	return c.confirm(ctx, calls)
}

// confirm runs releases that must all succeed.
func (c *lentConn) confirm(ctx context.Context, releases []string) error {
	if len(releases) == 0 {
		return nil
	}
	_, err := c.conn.ExecContext(ctx, selectSQL(providedSQL("1", releases...)))
	if code(err) == codeOutOfRange {
		err = errInDoubt
	}
	if err != nil {
		return sessionLost(err)
	}
	return nil
}

func (c *lentConn) unlock(ctx context.Context) error {
	err := c.confirm(ctx, append(c.releaseAllSQL(), releaseSQL(inUseName)))
	if err != nil {
		abort(c.conn)
	}
	return err
}

// interruptWhenDone ends the wait for k once ctx ends, if the pool has a
// connection to do it from. Otherwise the wait runs out.
func (c *lentConn) interruptWhenDone(ctx, patient context.Context, k keys.Key) (stop func() bool) {
	pid, stem := c.pid, c.site.names.stem(k)
	return context.AfterFunc(ctx, func() {
		other, err := c.backend.db.Conn(patient)
		if err != nil {
			return
		}
		defer other.Close()
		ctx, cancel := context.WithTimeout(context.Background(), leaveTime)
		defer cancel()
		if lost(interrupt(ctx, other, pid, stem)) {
			abort(other)
		}
	})
}
