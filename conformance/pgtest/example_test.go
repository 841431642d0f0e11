package pgtest_test

import (
	"database/sql"
	"testing"

	"github.com/lockkit/lockkit/conformance/pgtest"
)

func ExampleDSN() {
	testTransfer := func(t *testing.T) {
		db, err := sql.Open("postgres", pgtest.DSN(t))
		if err != nil {
			t.Fatal(err)
		}
		defer db.Close()
		// The database is empty, and no other test sees its tables or its locks.
	}
	_ = testTransfer
}
