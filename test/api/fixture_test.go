package api

import (
	"context"
	"database/sql"
	"errors"
	"testing"

	"github.com/lockkit/lockkit/advisory"
	sqlbackend "github.com/lockkit/lockkit/backend/sql"
	"github.com/lockkit/lockkit/conformance/pgtest"
	"github.com/lockkit/lockkit/test/testenv"
)

// database is one test's own database, through one driver.
type database struct {
	*testing.T
	driver, dsn string
	admin       *sql.DB
	ctx         context.Context
}

func onBothDrivers(t *testing.T, test func(d *database)) {
	t.Parallel()
	testenv.EachDriver(t, func(t *testing.T, driver string) {
		t.Parallel()
		dsn := pgtest.DSN(t)
		ctx, cancel := context.WithTimeout(t.Context(), 2*testenv.Timeout)
		t.Cleanup(cancel)
		test(&database{T: t, driver: driver, dsn: dsn, admin: testenv.Open(t, driver, dsn), ctx: ctx})
	})
}

// process returns a Locker with a pool of its own.
func (d *database) process(opts ...advisory.Option) (*advisory.Locker, *sql.DB) {
	db := testenv.Open(d, d.driver, d.dsn)
	return newLocker(d.T, db, opts...), db
}

func newLocker(t *testing.T, db *sql.DB, opts ...advisory.Option) *advisory.Locker {
	t.Helper()
	locker, err := advisory.New(sqlbackend.New(db), opts...)
	must(t, err)
	t.Cleanup(func() {
		if err := locker.Close(); err != nil {
			t.Errorf("Close: %v", err)
		}
	})
	return locker
}

func (d *database) lock(locker *advisory.Locker, r advisory.Request) *advisory.Lock {
	d.Helper()
	lock, err := locker.Lock(d.ctx, r)
	must(d, err)
	return lock
}

func (d *database) locks() []testenv.AdvisoryLock { return testenv.AdvisoryLocks(d, d.admin) }

func (d *database) awaitLocks(granted, waiting int) {
	d.Helper()
	testenv.Eventually(d, "pg_locks to settle", func() bool {
		g, w := granted, waiting
		for _, l := range d.locks() {
			if l.Granted {
				g--
			} else {
				w--
			}
		}
		return g == 0 && w == 0
	})
}

func (d *database) exec(query string) {
	d.Helper()
	_, err := d.admin.ExecContext(d.ctx, query)
	must(d, err)
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantIs(t testing.TB, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got error %v, want %v", err, want)
	}
}

func nothing(context.Context) error            { return nil }
func nothingTx(context.Context, *sql.Tx) error { return nil }
