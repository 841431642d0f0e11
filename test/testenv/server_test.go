package testenv_test

import (
	"database/sql"
	"slices"
	"strings"
	"testing"

	"github.com/lockkit/lockkit/conformance/pgtest"
	"github.com/lockkit/lockkit/keys"
	"github.com/lockkit/lockkit/test/testenv"
)

func scalar[T any](t *testing.T, db *sql.DB, query string) T {
	t.Helper()
	var value T
	if err := db.QueryRow(query).Scan(&value); err != nil {
		t.Fatalf("%s: %v", query, err)
	}
	return value
}

func execute(t *testing.T, db *sql.DB, statement string) {
	t.Helper()
	if _, err := db.Exec(statement); err != nil {
		t.Fatalf("%s: %v", statement, err)
	}
}

func TestServerRecoversFromCrashOnSamePort(t *testing.T) {
	t.Parallel()
	server := testenv.StartServer(t, "work_mem=7MB")
	db := testenv.Open(t, "postgres", server.DSN())
	execute(t, db, "CREATE TABLE kept AS SELECT 42 AS n")

	server.Crash()
	if db.Ping() == nil {
		t.Fatal("a crashed server answered")
	}
	server.Start()
	if got := scalar[string](t, db, "SELECT n || current_setting('work_mem') FROM kept"); got != "427MB" {
		t.Errorf("row and setting after the restart = %q, want 427MB", got)
	}
	if log := server.Log(); !strings.Contains(log, "automatic recovery in progress") {
		t.Errorf("no crash recovery in the log:\n%s", log)
	}
}

func TestReplicaStreams(t *testing.T) {
	t.Parallel()
	server := testenv.StartServer(t)
	replica := testenv.Open(t, "pgx", server.StartReplica(t).DSN())
	if !scalar[bool](t, replica, "SELECT pg_is_in_recovery()") {
		t.Fatal("the replica is not in recovery")
	}
	execute(t, testenv.Open(t, "pgx", server.DSN()), "CREATE TABLE later ()")
	testenv.Eventually(t, "the table to reach the replica", func() bool {
		return scalar[bool](t, replica, "SELECT EXISTS (SELECT FROM pg_class WHERE relname = 'later')")
	})
}

func TestPgBouncerModes(t *testing.T) {
	t.Parallel()
	for mode, want := range map[testenv.PoolMode]struct{ sharesBackends, allowsTransactions bool }{
		testenv.SessionMode:     {false, true},
		testenv.TransactionMode: {true, true},
		testenv.StatementMode:   {true, false},
	} {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			dsn := testenv.StartPgBouncer(t, pgtest.DSN(t), mode, "default_pool_size=2")
			first, second := testenv.Open(t, "postgres", dsn), testenv.Open(t, "pgx", dsn)
			const backend = "SELECT pg_backend_pid()"
			if got := scalar[int](t, first, backend) == scalar[int](t, second, backend); got != want.sharesBackends {
				t.Errorf("two clients shared a backend: %v, want %v", got, want.sharesBackends)
			}
			if _, err := first.Exec("BEGIN"); (err == nil) != want.allowsTransactions {
				t.Errorf("BEGIN: %v, want allowed: %v", err, want.allowsTransactions)
			}
		})
	}
}

func TestAdvisoryLocksListsOwnDatabaseOnly(t *testing.T) {
	t.Parallel()
	testenv.EachDriver(t, func(t *testing.T, driver string) {
		execute(t, testenv.Open(t, driver, pgtest.DSN(t)), "SELECT pg_advisory_lock(5)")
		db := testenv.Open(t, driver, pgtest.DSN(t))
		pid := scalar[int](t, db, "SELECT pg_backend_pid() FROM pg_advisory_lock(-1938594527) a, pg_advisory_lock_shared(-7, -1) b")
		want := []testenv.AdvisoryLock{
			{Key: keys.Int64(-1938594527), Mode: testenv.Exclusive, Granted: true, PID: pid},
			{Key: keys.Pair(-7, -1), Mode: testenv.Shared, Granted: true, PID: pid},
		}
		if got := testenv.AdvisoryLocks(t, db); !slices.Equal(got, want) {
			t.Errorf("got %v, want %v", got, want)
		}
	})
}
