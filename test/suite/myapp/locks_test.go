// This is the file that docs/conformance.md tells users to copy.

package myapp_test

import (
	"database/sql"
	"testing"

	_ "github.com/jackc/pgx/v5/stdlib"

	"github.com/lockkit/lockkit/conformance"
	"github.com/lockkit/lockkit/conformance/pgtest"
	"github.com/lockkit/lockkit/keys/fnv"
)

func TestLocks(t *testing.T) {
	conformance.RunSQL(t, func(t *testing.T) *sql.DB {
		db, err := sql.Open("pgx", pgtest.DSN(t))
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { db.Close() })
		return db
	})
}

func TestLockNames(t *testing.T) {
	conformance.RunDeriver(t, fnv.Key64a, "migrations", "nightly-report", "outbox")
}
