package advisory_test

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lockkit/lockkit/advisory"
	"github.com/lockkit/lockkit/backend"
	"github.com/lockkit/lockkit/backend/memory"
)

// world is a fake database on a fake clock.
type world struct {
	*testing.T
	fake *memory.Backend
	ctx  context.Context
}

func inWorld(t *testing.T, test func(w world)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { test(world{t, memory.New(), t.Context()}) })
}

func (w world) process(opts ...advisory.Option) *advisory.Locker {
	w.Helper()
	return w.processOn(w.fake, opts...)
}

func (w world) processOn(b backend.Backend, opts ...advisory.Option) *advisory.Locker {
	w.Helper()
	locker, err := advisory.New(b, opts...)
	w.must(err)
	w.Cleanup(func() { w.must(locker.Close()) })
	return locker
}

func (w world) lock(locker *advisory.Locker, r advisory.Request) *advisory.Lock {
	w.Helper()
	lock, err := locker.Lock(w.ctx, r)
	w.must(err)
	return lock
}

func (w world) held(locker *advisory.Locker, name string) bool {
	w.Helper()
	held, err := locker.Held(w.ctx, advisory.Name(name))
	w.must(err)
	return held
}

func (w world) must(err error) {
	w.Helper()
	if err != nil {
		w.Fatal(err)
	}
}

func (w world) wantIs(err, want error) {
	w.Helper()
	if !errors.Is(err, want) {
		w.Fatalf("got error %v, want %v", err, want)
	}
}

func (w world) takesAtMost(limit time.Duration, call func() error) {
	w.Helper()
	began := time.Now()
	if w.must(call()); time.Since(began) > limit {
		w.Errorf("the call took %v of the fake clock, want at most %v", time.Since(began), limit)
	}
}

// start runs call until it finishes or blocks.
func start(call func() error) <-chan error {
	result := make(chan error, 1)
	go func() { result <- call() }()
	synctest.Wait()
	return result
}

func nothing(context.Context) error { return nil }

// around runs fn under r, taken by the call that kind names.
func around(ctx context.Context, locker *advisory.Locker, db *sql.DB, kind string, r advisory.Request, fn func(context.Context) error) error {
	switch kind {
	case "Lead":
		return locker.Lead(ctx, r, fn)
	case "DoTx":
		return locker.DoTx(ctx, db, r, func(ctx context.Context, _ *sql.Tx) error { return fn(ctx) })
	case "DoConn":
		return locker.DoConn(ctx, db, r, func(ctx context.Context, _ *sql.Conn) error { return fn(ctx) })
	case "LockTx":
		tx, err := db.Begin()
		if err != nil {
			return err
		}
		defer tx.Rollback()
		if err := locker.LockTx(ctx, tx, r); err != nil {
			return err
		}
		return fn(ctx)
	case "Session":
		session, err := locker.Session(ctx)
		if err != nil {
			return err
		}
		defer session.Close()
		if err := session.Lock(ctx, r); err != nil {
			return err
		}
		return cmp.Or(fn(session.Context()), session.Close())
	}
	return locker.Do(ctx, r, fn)
}

// db returns a pool whose transactions and connections can hold the fake's locks.
func (w world) db() *sql.DB {
	db := w.fake.OpenDB(nil)
	w.Cleanup(func() { db.Close() })
	return db
}
