package pgtest_test

import (
	"database/sql"
	"strconv"
	"testing"

	"github.com/lockkit/lockkit/conformance/pgtest"
	"github.com/lockkit/lockkit/test/testenv"
)

func text(t *testing.T, db *sql.DB, query string) string {
	t.Helper()
	var value string
	if err := db.QueryRow(query).Scan(&value); err != nil {
		t.Fatalf("%s: %v", query, err)
	}
	return value
}

func TestParallelTestsGetDatabasesOfTheirOwn(t *testing.T) {
	t.Parallel()
	for i := range 4 {
		t.Run(strconv.Itoa(i), func(t *testing.T) {
			t.Parallel()
			db := testenv.Open(t, testenv.Drivers[i%2], pgtest.DSN(t))
			if _, err := db.Exec("CREATE TABLE same_name ()"); err != nil {
				t.Fatal(err)
			}
		})
	}
}

func TestDatabaseIsDroppedDespiteOpenConnections(t *testing.T) {
	t.Parallel()
	var name string
	t.Run("leaks a connection", func(inner *testing.T) {
		name = text(inner, testenv.Open(t, "postgres", pgtest.DSN(inner)), "SELECT current_database()")
	})
	if databaseExists(t, testenv.Open(t, "postgres", pgtest.DSN(t)), name) {
		t.Errorf("%s outlived its test", name)
	}
}

func databaseExists(t *testing.T, db *sql.DB, name string) bool {
	t.Helper()
	return text(t, db, "SELECT count(*) FROM pg_database WHERE datname = '"+name+"'") != "0"
}

func BenchmarkDSN(b *testing.B) {
	pgtest.DSN(b) // starts the server
	for b.Loop() {
		pgtest.DSN(b)
	}
}
