package integration

import (
	"context"
	"database/sql"
	"errors"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/lockkit/lockkit/advisory"
)

const (
	createAccount = `CREATE TABLE accounts (id int PRIMARY KEY, balance int); INSERT INTO accounts VALUES (42, 0)`
	selectBalance = `SELECT balance FROM accounts WHERE id = 42`
)

var (
	account     = advisory.Name("account:42")
	errDeclined = errors.New("declined")
)

// change is a read and a write in one transaction, which only a lock makes safe.
type change func(balance int) (int, error)

func deposit(balance int) (int, error) {
	time.Sleep(time.Millisecond) // leaves room for a lost update
	return balance + 1, nil
}

// update makes a change under r, in one library's kind of transaction.
type update func(ctx context.Context, r advisory.Request, fn change) error

// checkLedger checks that u's lock keeps writers apart and ends with its transaction.
func (s *scene) checkLedger(u update) {
	t, ctx := s.t, s.t.Context()
	must(s.db.Exec(createAccount))
	checkDeposits(t, s.db, u)

	wantErr(t, u(ctx, account, func(int) (int, error) {
		if locks := s.locks(); len(locks) != 1 {
			t.Errorf("inside the transaction pg_locks has %v, want one lock", locks)
		}
		return 0, errDeclined
	}), errDeclined)
	s.awaitLocks(0)

	other := must(s.replica().Lock(ctx, account))
	for _, r := range []advisory.Request{
		account.Within(0), account.Within(20 * time.Millisecond), advisory.All(account, advisory.Name("account:7")).Within(0),
	} {
		wantErr(t, u(ctx, r, deposit), advisory.ErrBusy)
	}
	hurried, cancel := context.WithTimeout(ctx, 100*time.Millisecond)
	defer cancel()
	wantErr(t, u(hurried, account, deposit), context.DeadlineExceeded)
	check(t, other.Unlock())
	s.awaitLocks(0)
}

func checkDeposits(t *testing.T, db *sql.DB, u update) {
	t.Helper()
	const deposits = 24
	var group errgroup.Group
	group.SetLimit(4)
	for range deposits {
		group.Go(func() error { return u(t.Context(), account, deposit) })
	}
	check(t, group.Wait())
	var balance int
	check(t, db.QueryRow(selectBalance).Scan(&balance))
	if balance != deposits {
		t.Errorf("%d deposits left a balance of %d", deposits, balance)
	}
}

// changeIn makes a change with plain database/sql.
func changeIn(ctx context.Context, tx *sql.Tx, fn change) error {
	var balance int
	err := tx.QueryRowContext(ctx, selectBalance).Scan(&balance)
	if err == nil {
		balance, err = fn(balance)
	}
	if err == nil {
		_, err = tx.ExecContext(ctx, `UPDATE accounts SET balance = $1`, balance)
	}
	return err
}
