package integration

import (
	"database/sql"
	"flag"
	"strings"
	"testing"

	"github.com/uptrace/bun/driver/pgdriver"

	"github.com/lockkit/lockkit/conformance"
	"github.com/lockkit/lockkit/conformance/pgtest"
	"github.com/lockkit/lockkit/test/testenv"
)

// beyondPgdriver are the cases that bun's driver cannot pass, as patterns for -skip.
var beyondPgdriver = []string{
	// It sends no cancel request, so a transaction's wait goes on after its context ends.
	"^TestConformanceOnPgdriver$/^cancel$/^waiting$/Tx$",
	// Its Commit reports success for a transaction that the server has aborted.
	"^TestConformanceOnPgdriver$/^deadlock$/^cycle$/Tx$",
}

// TestMain leaves those cases out, unless the command line has a -skip of its own.
func TestMain(m *testing.M) {
	if err := flag.Set("test.skip", strings.Join(beyondPgdriver, "|")); err != nil {
		panic(err)
	}
	m.Run()
}

// The main module runs the suite on old versions of lib/pq and pgx, and this one on the newest.
func TestConformanceOnNewestDrivers(t *testing.T) {
	t.Parallel()
	testenv.EachDriver(t, func(t *testing.T, driver string) {
		t.Parallel()
		runSuite(t, testenv.Open(t, driver, pgtest.DSN(t)))
	})
}

func TestConformanceOnPgdriver(t *testing.T) {
	t.Parallel()
	db := sql.OpenDB(pgdriver.NewConnector(pgdriver.WithDSN(pgtest.DSN(t))))
	t.Cleanup(func() { db.Close() })
	runSuite(t, db)
}

func runSuite(t *testing.T, db *sql.DB) {
	db.SetMaxIdleConns(10) // a login is slow under the race detector
	conformance.RunSQL(t, func(*testing.T) *sql.DB { return db })
}
