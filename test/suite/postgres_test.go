package suite_test

import (
	"crypto/rand"
	"database/sql"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/lockkit/lockkit/advisory"
	sqlbackend "github.com/lockkit/lockkit/backend/sql"
	"github.com/lockkit/lockkit/conformance"
	"github.com/lockkit/lockkit/conformance/pgtest"
	"github.com/lockkit/lockkit/test/testenv"
)

// openPool keeps its connections, because a login is slow under the race
// detector. The run in ./myapp has database/sql's defaults.
func openPool(t *testing.T, driver, dsn string) *sql.DB {
	db := testenv.Open(t, driver, dsn)
	db.SetMaxIdleConns(10)
	return db
}

func runOn(t *testing.T, db *sql.DB) {
	conformance.RunSQL(t, func(*testing.T) *sql.DB { return db })
}

// onBothDriversAtOnce is not subject to -parallel.
func onBothDriversAtOnce(t *testing.T, test func(t *testing.T, driver string)) {
	var runs sync.WaitGroup
	for _, driver := range testenv.Drivers {
		runs.Go(func() { t.Run(driver, func(t *testing.T) { test(t, driver) }) })
	}
	runs.Wait()
}

func execute(t *testing.T, db *sql.DB, statement string) {
	t.Helper()
	if _, err := db.Exec(statement); err != nil {
		t.Fatal(err)
	}
}

func TestPostgres(t *testing.T) {
	t.Parallel()
	var slowest sync.WaitGroup
	defer slowest.Wait()
	// A case that opens more sessions than it declares hangs here.
	slowest.Go(func() {
		t.Run("smallest pool", func(t *testing.T) {
			db := openPool(t, "postgres", pgtest.DSN(t))
			db.SetMaxOpenConns(conformance.MinSessions)
			runOn(t, db)
		})
	})
	onBothDriversAtOnce(t, runWithStandbys)
}

// ordinaryRole returns dsn for a new role with no privileges and a strict default isolation.
func ordinaryRole(t *testing.T, dsn string) string {
	admin := testenv.Open(t, "postgres", dsn)
	role, password := "ordinary_"+strings.ToLower(rand.Text()), rand.Text()
	execute(t, admin, "CREATE ROLE "+role+" LOGIN PASSWORD '"+password+"'")
	t.Cleanup(func() { execute(t, admin, "DROP ROLE "+role) })
	execute(t, admin, "ALTER ROLE "+role+" SET default_transaction_isolation = serializable")
	return testenv.WithParam(testenv.WithParam(dsn, "user", role), "password", password)
}

func TestTwoRunsOfAnOrdinaryRoleBesideAnApplication(t *testing.T) {
	t.Parallel()
	dsn := ordinaryRole(t, pgtest.DSN(t))
	application := testenv.Open(t, "postgres", dsn)
	application.SetMaxOpenConns(1)
	var privileged bool
	if err := application.QueryRow("SELECT rolsuper FROM pg_roles WHERE rolname = current_user").Scan(&privileged); err != nil || privileged {
		t.Fatalf("superuser = %v, %v; want an ordinary role", privileged, err)
	}
	execute(t, application, "SELECT pg_advisory_lock(0), pg_advisory_lock(1), pg_advisory_lock_shared(-1), pg_advisory_lock(0, 0)")
	before := testenv.AdvisoryLocks(t, application)

	onBothDriversAtOnce(t, func(t *testing.T, driver string) { runOn(t, openPool(t, driver, dsn)) })

	if after := testenv.AdvisoryLocks(t, application); !slices.Equal(after, before) {
		t.Errorf("locks after the runs = %v, want the application's own: %v", after, before)
	}
}

// Both drivers share one PgBouncer with the default pool size.
func TestPgBouncer(t *testing.T) {
	t.Parallel()
	for _, mode := range []testenv.PoolMode{testenv.SessionMode, testenv.TransactionMode} {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			dsn := testenv.StartPgBouncer(t, pgtest.DSN(t), mode)
			onBothDriversAtOnce(t, func(t *testing.T, driver string) {
				db := openPool(t, driver, dsn)
				runOn(t, db)
				t.Run("pinned anew", func(t *testing.T) { lockAcrossIdleness(t, db) })
			})
		})
	}
}

// lockAcrossIdleness has one Locker give its connection back and pin again,
// while the pooler may have moved it. A statement left prepared would clash.
func lockAcrossIdleness(t *testing.T, db *sql.DB) {
	const pins, uses = 3, 20 // enough uses for statements to be prepared
	l, err := advisory.New(sqlbackend.New(db))
	if err != nil {
		t.Fatal(err)
	}
	defer l.Close()
	for pin := range pins {
		testenv.Eventually(t, "the Locker gives its connections back", func() bool { return db.Stats().InUse == 0 })
		for use := range uses {
			r := advisory.Name(rand.Text())
			if use%2 == 1 {
				r = advisory.All(r, advisory.Name(rand.Text()))
			}
			lock, err := l.TryLock(t.Context(), r)
			if err != nil {
				t.Fatalf("pin %d: %v", pin, err)
			}
			expectHeld(t, l, r, true)
			if err := lock.Unlock(); err != nil {
				t.Fatalf("pin %d: %v", pin, err)
			}
			expectHeld(t, l, r, false)
		}
	}
}

func expectHeld(t *testing.T, l *advisory.Locker, r advisory.Request, want bool) {
	t.Helper()
	if held, err := l.Held(t.Context(), r); held != want || err != nil {
		t.Fatalf("Held = %v, %v; want %v", held, err, want)
	}
}
