package mysql_test

import (
	"database/sql"
	"testing"

	_ "github.com/go-sql-driver/mysql"

	"github.com/lockkit/lockkit/conformance"
	"github.com/lockkit/lockkit/conformance/mysqltest"
)

func TestLocks(t *testing.T) {
	conformance.RunMySQL(t, func(t *testing.T) *sql.DB {
		db, err := sql.Open("mysql", mysqltest.DSN(t))
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { db.Close() })
		return db
	})
}
