// Package testenv holds the fixtures of lockkit's own tests: the drivers,
// private servers, PgBouncer, a proxy that can go silent, and child processes.
//
// Whatever a fixture starts is on 127.0.0.1 and ends with the test, even a
// killed one. A missing program skips the test, or fails it where CI is set.
package testenv

import (
	"database/sql"
	"testing"
	"time"

	"github.com/go-sql-driver/mysql"
	_ "github.com/jackc/pgx/v5/stdlib" // registers "pgx"
	_ "github.com/lib/pq"              // registers "postgres"
)

// Timeout bounds every wait of a fixture. Only a failing test should meet it.
const Timeout = 30 * time.Second

// Drivers are the database/sql names of lib/pq and pgx.
var Drivers = []string{"postgres", "pgx"}

// MySQLDriver is the database/sql name of go-sql-driver/mysql.
const MySQLDriver = "mysql"

// That driver logs each broken connection, and tests break thousands.
func init() { _ = mysql.SetLogger(&mysql.NopLogger{}) } // it refuses only nil

// EachDriver runs test as a subtest for each driver. The subtests are
// parallel only if test calls t.Parallel.
func EachDriver(t *testing.T, test func(t *testing.T, driver string)) {
	t.Helper()
	for _, driver := range Drivers {
		t.Run(driver, func(t *testing.T) { test(t, driver) })
	}
}

// Open returns a pool that is closed when the test ends. It does not connect.
func Open(tb testing.TB, driver, dsn string) *sql.DB {
	tb.Helper()
	db, err := sql.Open(driver, dsn)
	must(tb, "open a pool", err)
	tb.Cleanup(func() { db.Close() })
	return db
}

// Eventually polls until done is true, and fails the test after [Timeout].
func Eventually(tb testing.TB, what string, done func() bool) {
	tb.Helper()
	const longestPause = 20 * time.Millisecond
	deadline := time.Now().Add(Timeout)
	for pause := time.Millisecond; !done(); pause = min(2*pause, longestPause) {
		if time.Now().After(deadline) {
			tb.Fatalf("waited %v in vain for: %s", Timeout, what)
		}
		time.Sleep(pause)
	}
}

func must(tb testing.TB, action string, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatalf("testenv: %s: %v", action, err)
	}
}

func cleanup(tb testing.TB, action string, undo func() error) {
	tb.Cleanup(func() {
		if err := undo(); err != nil {
			tb.Errorf("testenv: %s: %v", action, err)
		}
	})
}
