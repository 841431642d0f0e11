package api

import (
	"context"
	"database/sql"
	"errors"
	"net"
	"strings"
	"testing"

	"github.com/jmoiron/sqlx"

	"github.com/lockkit/lockkit/advisory"
	sqlbackend "github.com/lockkit/lockkit/backend/sql"
	"github.com/lockkit/lockkit/test/testenv"
)

func wantCause(t testing.TB, call string, err error, cause string) {
	t.Helper()
	if own := new(advisory.Error); !errors.As(err, &own) || !strings.Contains(err.Error(), cause) {
		t.Errorf("%s: got %v, want an *Error that says %q", call, err, cause)
	}
	if errors.Is(err, advisory.ErrBusy) {
		t.Errorf("%s: %v matches ErrBusy", call, err)
	}
}

// everyCall makes each call that needs a connection of its own.
func everyCall(ctx context.Context, locker *advisory.Locker, db *sql.DB) map[string]error {
	r := advisory.Name("job")
	errs := map[string]error{
		"Do":    locker.Do(ctx, r, nothing),
		"TryDo": locker.TryDo(ctx, r, nothing),
		"Slot":  locker.Do(ctx, advisory.Slot("job", 3), nothing),
		"DoTx":  locker.DoTx(ctx, db, r, nothingTx),
	}
	_, errs["TryEach"] = locker.TryEach(ctx, r)
	_, errs["Session"] = locker.Session(ctx)
	_, errs["Held"] = locker.Held(ctx, r)
	_, errs["Inspect"] = locker.Inspect(ctx)
	return errs
}

func TestNilDatabase(t *testing.T) {
	_, err := advisory.New(sqlbackend.New(nil))
	wantCause(t, "New", err, "(*sql.DB) is nil")
}

func TestUnreachableServer(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	must(t, listener.Close())
	testenv.EachDriver(t, func(t *testing.T, driver string) {
		db := testenv.Open(t, driver, "postgres://app:hunter2@"+listener.Addr().String()+"/app?sslmode=disable")
		for call, err := range everyCall(t.Context(), newLocker(t, db), db) {
			if wantCause(t, call, err, "connection refused"); err != nil && strings.Contains(err.Error(), "hunter2") {
				t.Errorf("%s shows the password: %v", call, err)
			}
		}
	})
}

func TestMissingDatabaseEndsLead(t *testing.T) {
	onBothDrivers(t, func(d *database) {
		locker := newLocker(d.T, testenv.Open(d, d.driver, testenv.WithParam(d.dsn, "dbname", "absent")))
		wantCause(d, "Lead", locker.Lead(d.ctx, advisory.Name("job"), nothing), `"absent" does not exist`)
	})
}

func TestPermanentRefusalCostsOneConnection(t *testing.T) {
	onBothDrivers(t, func(d *database) {
		d.exec(`REVOKE EXECUTE ON FUNCTION pg_lock_status FROM PUBLIC`)
		proxy := testenv.StartProxy(d, d.dsn)
		locker := newLocker(d.T, testenv.Open(d, d.driver, testenv.WithParam(proxy.DSN(), "role", "pg_signal_backend")))
		err := locker.Lead(d.ctx, advisory.Name("job"), nothing)
		wantCause(d, "Lead", err, "permission denied")
		if trips := proxy.RoundTrips(); trips > 10 {
			d.Errorf("finding that out took %d round trips", trips)
		}
	})
}

func TestClosedLocker(t *testing.T) {
	onBothDrivers(t, func(d *database) {
		locker, db := d.process()
		must(d, locker.Close())
		for call, err := range everyCall(d.ctx, locker, db) {
			wantCause(d, call, err, "the Locker is closed")
			wantIs(d, err, advisory.ErrClosed)
		}
		must(d, db.PingContext(d.ctx))
	})
}

func TestClosedDatabase(t *testing.T) {
	onBothDrivers(t, func(d *database) {
		locker, db := d.process()
		must(d, db.Close())
		for call, err := range everyCall(d.ctx, locker, db) {
			wantCause(d, call, err, "database is closed")
		}
	})
}

func TestFinishedTransaction(t *testing.T) {
	onBothDrivers(t, func(d *database) {
		locker, db := d.process()
		tx, err := sqlx.NewDb(db, d.driver).BeginTxx(d.ctx, nil)
		must(d, err)
		must(d, locker.LockTx(d.ctx, tx, advisory.Name("job")))
		d.awaitLocks(1, 0)
		must(d, tx.Commit())
		err = locker.LockTx(d.ctx, tx, advisory.Name("job"))
		wantCause(d, "LockTx", err, "already been committed")
		wantIs(d, err, sql.ErrTxDone)
		d.awaitLocks(0, 0)
	})
}

func TestNamesStayText(t *testing.T) {
	onBothDrivers(t, func(d *database) {
		locker, db := d.process()
		r := advisory.Name("'); SELECT 1/0; --", "$$ \x00 \xff ? $1", "")
		must(d, locker.Do(d.ctx, r, func(context.Context) error {
			d.awaitLocks(3, 0)
			return nil
		}))
		must(d, locker.DoTx(d.ctx, db, r, nothingTx))
	})
}
