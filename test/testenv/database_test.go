package testenv_test

import (
	"database/sql"
	"testing"

	"github.com/lockkit/lockkit/test/testenv"
)

// Other tests return databases too, so this one is not parallel.
func TestBorrowedDatabaseIsReusedWithoutItsSessions(t *testing.T) {
	var (
		first string
		db    *sql.DB
	)
	t.Run("first borrower", func(inner *testing.T) {
		first = testenv.BorrowDatabase(inner)
		db = testenv.Open(t, "postgres", first) // outlives the borrower
		if _, err := db.Exec(`SELECT pg_advisory_lock(1)`); err != nil {
			inner.Fatal(err)
		}
	})
	second, third := testenv.BorrowDatabase(t), testenv.BorrowDatabase(t)
	if second != first || third == first {
		t.Errorf("the returned database was reused: %t; lent twice at once: %t", second == first, third == first)
	}
	if locks := testenv.AdvisoryLocks(t, testenv.Open(t, "postgres", second)); len(locks) > 0 {
		t.Errorf("it came with locks %v", locks)
	}
}
