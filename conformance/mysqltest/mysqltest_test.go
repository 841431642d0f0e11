package mysqltest_test

import (
	"database/sql"
	"strconv"
	"testing"

	"github.com/lockkit/lockkit/conformance/mysqltest"
	"github.com/lockkit/lockkit/test/testenv"
)

func execute(t *testing.T, db *sql.DB, statements ...string) {
	t.Helper()
	for _, statement := range statements {
		if _, err := db.Exec(statement); err != nil {
			t.Fatalf("%s: %v", statement, err)
		}
	}
}

func text(t *testing.T, db *sql.DB, query string) string {
	t.Helper()
	var value string
	if err := db.QueryRow(query).Scan(&value); err != nil {
		t.Fatalf("%s: %v", query, err)
	}
	return value
}

func databaseExists(t *testing.T, db *sql.DB, name string) bool {
	t.Helper()
	return text(t, db, "SELECT count(*) FROM information_schema.schemata WHERE schema_name = '"+name+"'") != "0"
}

func TestParallelTestsGetDatabasesOfTheirOwn(t *testing.T) {
	t.Parallel()
	for i := range 4 {
		t.Run(strconv.Itoa(i), func(t *testing.T) {
			t.Parallel()
			execute(t, testenv.Open(t, "mysql", mysqltest.DSN(t)), "CREATE TABLE same_name (n int)")
		})
	}
}

func TestDatabaseIsDroppedDespiteAnOpenTransaction(t *testing.T) {
	t.Parallel()
	var name string
	t.Run("leaks a connection", func(inner *testing.T) {
		db := testenv.Open(t, "mysql", mysqltest.DSN(inner))
		name = text(inner, db, "SELECT database()")
		execute(inner, db, "CREATE TABLE used (n int)", "DO GET_LOCK(database(), 0)", "BEGIN", "INSERT INTO used VALUES (1)")
	})
	db := testenv.Open(t, "mysql", mysqltest.DSN(t))
	if databaseExists(t, db, name) {
		t.Errorf("%s outlived its test", name)
	}
	if text(t, db, "SELECT GET_LOCK('"+name+"', 30)") != "1" {
		t.Error("a lock outlived its test")
	}
}
