package suite_test

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"testing"
	"time"

	"github.com/lockkit/lockkit/backend"
	"github.com/lockkit/lockkit/backend/memory"
	"github.com/lockkit/lockkit/conformance"
	"github.com/lockkit/lockkit/keys"
)

// altered is the fake with each operation in a field, for a test to replace.
type altered struct {
	*memory.Backend

	traits        backend.Traits
	listsEveryKey bool

	lease     func(time.Duration) time.Duration
	lock      func(backend.Lock) backend.Lock // what is really locked
	entries   func([]backend.Entry) []backend.Entry
	origin    func(backend.Origin) backend.Origin
	lockTx    func(context.Context, backend.Tx, []backend.Lock, backend.TxOptions) (bool, error)
	guardTx   func(context.Context, backend.Tx, []backend.Lock, backend.ServerID, time.Duration) error
	lockConn  func(context.Context, *sql.Conn, []backend.Lock, backend.ConnOptions) (backend.Unlock, bool, error)
	held      func(context.Context, []keys.Key) (bool, error)
	primary   func(context.Context) (backend.ServerID, error)
	dial      func(context.Context) error
	terminate func(pid int)
	failover  func() error

	limits    func(backend.Conn) backend.Limits
	apply     func(c backend.Conn, release, try []backend.Lock, granted []bool) error
	wait      func(c backend.Conn, l backend.Lock, d, waited time.Duration) (bool, error)
	interrupt func(backend.Conn, int, keys.Key) error
	inspect   func(backend.Conn, []keys.Key) ([]backend.Entry, error)
	died      func(backend.Conn, []backend.Entry) ([]int, error)
	clock     func(backend.Conn) (int64, error)
	renew     func(backend.Conn) error
	close     func(backend.Conn) error

	statement        func(string) string
	commit, rollback func(driver.Tx) error
}

func same[T any](v T) T { return v }

func alteredHarness(alter func(*altered)) conformance.Harness {
	return conformance.Harness{VirtualTime: true, Open: func(t *testing.T) conformance.Fixture {
		f := openMemory(t)
		b := f.Backend.(*memory.Backend)
		a := &altered{
			Backend: b, listsEveryKey: true,
			lease: same[time.Duration], lock: same[backend.Lock], entries: same[[]backend.Entry], origin: same[backend.Origin],
			lockTx: b.LockTx, guardTx: b.GuardTx, lockConn: b.LockConn, held: b.Held, primary: b.Primary, dial: b.Dial,
			terminate: b.Terminate, failover: f.Failover,
			limits: backend.Conn.Limits, apply: backend.Conn.Apply, wait: backend.Conn.Wait, interrupt: backend.Conn.Interrupt,
			inspect: backend.Conn.Inspect, died: backend.Conn.Died, clock: backend.Conn.Clock,
			renew: backend.Conn.Renew, close: backend.Conn.Close,
			statement: same[string], commit: driver.Tx.Commit, rollback: driver.Tx.Rollback,
		}
		alter(a)
		f.DB.SetMaxIdleConns(0)
		db := sql.OpenDB(relay{a: a, db: f.DB})
		t.Cleanup(func() { db.Close() })
		return conformance.Fixture{Backend: a, DB: db, Failover: a.failover, Terminate: func(e backend.Entry) error {
			a.terminate(e.PID)
			return nil
		}}
	}}
}

func (a *altered) locks(asked []backend.Lock) []backend.Lock {
	taken := make([]backend.Lock, len(asked))
	for i, l := range asked {
		taken[i] = a.lock(l)
	}
	return taken
}

// inspectVia shows each entry under the key that was asked for, so that an altered
// key does not give itself away by vanishing from the listing.
func (a *altered) inspectVia(inspect func([]keys.Key) ([]backend.Entry, error), ks []keys.Key) (all []backend.Entry, err error) {
	if len(ks) == 0 {
		if !a.listsEveryKey {
			return nil, backend.ErrUnsupported
		}
		all, err = inspect(nil)
	}
	for _, k := range ks {
		taken := a.lock(backend.Lock{Key: k}).Key
		entries, err := inspect([]keys.Key{taken})
		if err != nil {
			return nil, err
		}
		for _, e := range entries {
			if e.Key == taken {
				e.Key = k
			}
			all = append(all, e)
		}
	}
	return a.entries(all), err
}

func (a *altered) Connect(ctx context.Context, lease time.Duration) (backend.Conn, error) {
	c, err := a.Backend.Connect(ctx, a.lease(lease))
	if err != nil {
		return nil, err
	}
	return alteredConn{c, a}, nil
}

func (a *altered) LockTx(ctx context.Context, tx backend.Tx, locks []backend.Lock, opts backend.TxOptions) (bool, error) {
	return a.lockTx(ctx, tx, a.locks(locks), opts)
}

func (a *altered) GuardTx(ctx context.Context, tx backend.Tx, guards []backend.Lock, server backend.ServerID, lease time.Duration) error {
	return a.guardTx(ctx, tx, a.locks(guards), server, lease)
}

func (a *altered) LockConn(ctx context.Context, conn *sql.Conn, locks []backend.Lock, opts backend.ConnOptions) (backend.Unlock, bool, error) {
	return a.lockConn(ctx, conn, a.locks(locks), opts)
}

func (a *altered) Traits() (backend.Traits, error) { return a.traits, nil }

func (a *altered) Primary(ctx context.Context) (backend.ServerID, error) { return a.primary(ctx) }

func (a *altered) Dial(ctx context.Context) error { return a.dial(ctx) }

func (a *altered) Held(ctx context.Context, ks []keys.Key) (bool, error) { return a.held(ctx, ks) }

func (a *altered) Inspect(ctx context.Context, ks []keys.Key) ([]backend.Entry, error) {
	return a.inspectVia(func(ks []keys.Key) ([]backend.Entry, error) { return a.Backend.Inspect(ctx, ks) }, ks)
}

type alteredConn struct {
	backend.Conn
	a *altered
}

func (c alteredConn) Limits() backend.Limits                   { return c.a.limits(c.Conn) }
func (c alteredConn) Interrupt(pid int, k keys.Key) error      { return c.a.interrupt(c.Conn, pid, k) }
func (c alteredConn) Origin() backend.Origin                   { return c.a.origin(c.Conn.Origin()) }
func (c alteredConn) Died(seen []backend.Entry) ([]int, error) { return c.a.died(c.Conn, seen) }
func (c alteredConn) Clock() (int64, error)                    { return c.a.clock(c.Conn) }
func (c alteredConn) Renew() error                             { return c.a.renew(c.Conn) }
func (c alteredConn) Close() error                             { return c.a.close(c.Conn) }

func (c alteredConn) Apply(release, try []backend.Lock, granted []bool) error {
	return c.a.apply(c.Conn, c.a.locks(release), c.a.locks(try), granted)
}

func (c alteredConn) Wait(l backend.Lock, d, waited time.Duration) (bool, error) {
	return c.a.wait(c.Conn, c.a.lock(l), d, waited)
}

func (c alteredConn) Inspect(ks []keys.Key) ([]backend.Entry, error) {
	return c.a.inspectVia(func(ks []keys.Key) ([]backend.Entry, error) { return c.a.inspect(c.Conn, ks) }, ks)
}
