package suite_test

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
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

	lease     func(time.Duration) time.Duration
	lock      func(backend.Lock) backend.Lock // what is really locked
	entries   func([]backend.Entry) []backend.Entry
	lockTx    func(context.Context, backend.Tx, []backend.Lock, backend.TxOptions) (bool, error)
	held      func(context.Context, []keys.Key) (bool, error)
	terminate func(pid int)

	limits    func(backend.Conn) backend.Limits
	apply     func(c backend.Conn, release, try []backend.Lock, granted []bool) error
	wait      func(backend.Conn, backend.Lock, time.Duration) (bool, error)
	interrupt func(backend.Conn, int, keys.Key) error
	inspect   func(backend.Conn, []keys.Key) ([]backend.Entry, error)
	renew     func(backend.Conn) error
	close     func(backend.Conn) error

	statement        func(string) string
	commit, rollback func(*sql.Tx) error
}

func same[T any](v T) T { return v }

func alteredHarness(alter func(*altered)) conformance.Harness {
	return conformance.Harness{VirtualTime: true, Open: func(t *testing.T) conformance.Fixture {
		b := memory.New()
		a := &altered{
			Backend: b, lease: same[time.Duration], lock: same[backend.Lock], entries: same[[]backend.Entry],
			lockTx: b.LockTx, held: b.Held, terminate: b.Terminate,
			limits: backend.Conn.Limits, apply: backend.Conn.Apply, wait: func(c backend.Conn, l backend.Lock, d time.Duration) (bool, error) { return c.Wait(l, d, 0) }, interrupt: backend.Conn.Interrupt,
			inspect: backend.Conn.Inspect, renew: backend.Conn.Renew, close: backend.Conn.Close,
			statement: same[string], commit: (*sql.Tx).Commit, rollback: (*sql.Tx).Rollback,
		}
		alter(a)
		inner := a.OpenDB(nil)
		db := sql.OpenDB(relay{a: a, db: inner, ctx: t.Context()})
		t.Cleanup(func() {
			db.Close()
			inner.Close()
		})
		return conformance.Fixture{Backend: a, DB: db, Terminate: func(e backend.Entry) error {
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

func (a *altered) Held(ctx context.Context, ks []keys.Key) (bool, error) { return a.held(ctx, ks) }

func (a *altered) Inspect(ctx context.Context, ks []keys.Key) ([]backend.Entry, error) {
	return a.inspectVia(func(ks []keys.Key) ([]backend.Entry, error) { return a.Backend.Inspect(ctx, ks) }, ks)
}

type alteredConn struct {
	backend.Conn
	a *altered
}

func (c alteredConn) Limits() backend.Limits              { return c.a.limits(c.Conn) }
func (c alteredConn) Interrupt(pid int, k keys.Key) error { return c.a.interrupt(c.Conn, pid, k) }
func (c alteredConn) Renew() error                        { return c.a.renew(c.Conn) }
func (c alteredConn) Close() error                        { return c.a.close(c.Conn) }

func (c alteredConn) Apply(release, try []backend.Lock, granted []bool) error {
	return c.a.apply(c.Conn, c.a.locks(release), c.a.locks(try), granted)
}

func (c alteredConn) Wait(l backend.Lock, d, _ time.Duration) (bool, error) {
	return c.a.wait(c.Conn, c.a.lock(l), d)
}

func (c alteredConn) Inspect(ks []keys.Key) ([]backend.Entry, error) {
	return c.a.inspectVia(func(ks []keys.Key) ([]backend.Entry, error) { return c.a.inspect(c.Conn, ks) }, ks)
}

// relay is a driver whose transactions are those of the fake's database, as
// altered. It serves as its own connector, connection and transaction.
type relay struct {
	a   *altered
	db  *sql.DB
	ctx context.Context // ends a transaction that an alteration left open
	tx  *sql.Tx
}

func (r relay) Connect(context.Context) (driver.Conn, error) { return &r, nil }
func (r relay) Driver() driver.Driver                        { return r.db.Driver() }

func (r *relay) Prepare(string) (driver.Stmt, error) { return nil, errors.ErrUnsupported }
func (r *relay) Begin() (driver.Tx, error)           { return nil, errors.ErrUnsupported }
func (r *relay) Close() error                        { return nil }
func (r *relay) Commit() error                       { return r.a.commit(r.tx) }
func (r *relay) Rollback() error                     { return r.a.rollback(r.tx) }

func (r *relay) BeginTx(_ context.Context, opts driver.TxOptions) (_ driver.Tx, err error) {
	r.tx, err = r.db.BeginTx(r.ctx, &sql.TxOptions{Isolation: sql.IsolationLevel(opts.Isolation)})
	return r, err
}

func (r *relay) ExecContext(ctx context.Context, query string, _ []driver.NamedValue) (driver.Result, error) {
	return r.tx.ExecContext(ctx, r.a.statement(query))
}
