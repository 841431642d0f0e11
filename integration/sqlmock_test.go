package integration

import (
	"testing"

	"github.com/DATA-DOG/go-sqlmock"

	"github.com/lockkit/lockkit/advisory"
	"github.com/lockkit/lockkit/backend/memory"
)

func TestFakeAroundSqlmock(t *testing.T) {
	t.Parallel()
	mocked, mock, err := sqlmock.NewWithDSN(t.Name())
	if err != nil {
		t.Fatal(err)
	}
	defer mocked.Close()
	fake := memory.New()
	db := fake.OpenDB(memory.Connector(mocked.Driver(), t.Name()))
	defer db.Close()
	u := updateWithDoTx(newLocker(t, fake), db)

	// No expectation is for the lock.
	mock.ExpectBegin()
	mock.ExpectQuery("SELECT balance").WillReturnRows(sqlmock.NewRows([]string{"balance"}).AddRow(9))
	mock.ExpectExec("UPDATE accounts").WithArgs(10).WillReturnResult(sqlmock.NewResult(0, 1))
	mock.ExpectCommit()
	check(t, u(t.Context(), account, deposit))

	mock.ExpectBegin()
	mock.ExpectQuery("SELECT balance").WillReturnError(errDeclined)
	mock.ExpectRollback()
	wantErr(t, u(t.Context(), account, deposit), errDeclined)
	fake.AssertFree(t)

	defer fake.Name("account:42").Hold()()
	mock.ExpectBegin()
	mock.ExpectRollback()
	wantErr(t, u(t.Context(), account.Within(0), deposit), advisory.ErrBusy)
	check(t, mock.ExpectationsWereMet())
}
