package integration

import (
	"database/sql"
	"testing"

	"github.com/uptrace/bun/driver/pgdriver"

	"github.com/lockkit/lockkit/conformance"
	"github.com/lockkit/lockkit/conformance/pgtest"
	"github.com/lockkit/lockkit/test/testenv"
)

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
