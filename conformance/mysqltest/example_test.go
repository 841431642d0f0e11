package mysqltest_test

import (
	"database/sql"
	"testing"

	"github.com/lockkit/lockkit/conformance/mysqltest"
)

func ExampleDSN() {
	testTransfer := func(t *testing.T) {
		db, err := sql.Open("mysql", mysqltest.DSN(t))
		if err != nil {
			t.Fatal(err)
		}
		defer db.Close()
		// The database is empty, and no other test sees its tables.
	}
	_ = testTransfer
}
