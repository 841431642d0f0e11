package integration

import (
	"context"
	"database/sql"
	"errors"
	"path/filepath"
	"strings"
	"testing"

	"github.com/mattn/go-sqlite3"

	"github.com/lockkit/lockkit/advisory"
	"github.com/lockkit/lockkit/backend/memory"
	sqlbackend "github.com/lockkit/lockkit/backend/sql"
	"github.com/lockkit/lockkit/test/testenv"
)

func updateWithDoTx(locker *advisory.Locker, db *sql.DB) update {
	return func(ctx context.Context, r advisory.Request, fn change) error {
		return locker.DoTx(ctx, db, r, func(ctx context.Context, tx *sql.Tx) error { return changeIn(ctx, tx, fn) })
	}
}

func TestFakeAroundSQLite(t *testing.T) {
	t.Parallel()
	fake := memory.New()
	db := fake.OpenDB(memory.Connector(&sqlite3.SQLiteDriver{}, filepath.Join(t.TempDir(), "test.db")))
	defer db.Close()
	locker, err := advisory.New(fake)
	check(t, err)
	defer locker.Close()
	must(db.Exec(createAccount))
	u := updateWithDoTx(locker, db)
	checkDeposits(t, db, u)

	release := fake.Name("account:42").Hold()
	wantErr(t, u(t.Context(), account.Within(0), deposit), advisory.ErrBusy)
	release()

	if u(t.Context(), account, func(int) (int, error) {
		fake.Name("account:42").Drop(t)
		return -1, nil
	}) == nil {
		t.Error("a transaction that lost its lock committed")
	}
	check(t, u(t.Context(), account, func(balance int) (int, error) {
		if balance < 0 {
			t.Error("a transaction that lost its lock left its write")
		}
		return balance, nil
	}))
	fake.AssertFree(t)
}

func TestPostgresBackendRefusesSQLite(t *testing.T) {
	t.Parallel()
	type call func(context.Context, *advisory.Locker, *sql.DB) error
	never := func(context.Context) error { return errors.New("the callback ran") }
	inTx := func(r advisory.Request) call {
		return func(ctx context.Context, l *advisory.Locker, db *sql.DB) error {
			tx := must(db.Begin())
			defer tx.Rollback()
			return l.LockTx(ctx, tx, r)
		}
	}
	for name, c := range map[string]call{
		"Lock":    func(ctx context.Context, l *advisory.Locker, _ *sql.DB) error { return errOf(l.Lock(ctx, account)) },
		"TryEach": func(ctx context.Context, l *advisory.Locker, _ *sql.DB) error { return errOf(l.TryEach(ctx, account)) },
		"Session": func(ctx context.Context, l *advisory.Locker, _ *sql.DB) error { return errOf(l.Session(ctx)) },
		"Held":    func(ctx context.Context, l *advisory.Locker, _ *sql.DB) error { return errOf(l.Held(ctx, account)) },
		"Inspect": func(ctx context.Context, l *advisory.Locker, _ *sql.DB) error { return errOf(l.Inspect(ctx)) },
		"Do":      func(ctx context.Context, l *advisory.Locker, _ *sql.DB) error { return l.Do(ctx, account, never) },
		"Lead":    func(ctx context.Context, l *advisory.Locker, _ *sql.DB) error { return l.Lead(ctx, account, never) },
		"DoTx": func(ctx context.Context, l *advisory.Locker, db *sql.DB) error {
			return updateWithDoTx(l, db)(ctx, account, deposit)
		},
		"LockTx":           inTx(account),
		"LockTx, two keys": inTx(advisory.Name("a", "b")),
	} {
		t.Run(name, func(t *testing.T) {
			db := testenv.Open(t, "sqlite3", filepath.Join(t.TempDir(), "test.db"))
			must(db.Exec(createAccount))
			locker := newLocker(t, sqlbackend.New(db))
			ctx, cancel := context.WithTimeout(t.Context(), testenv.Timeout)
			defer cancel()
			err := c(ctx, locker, db)
			if _, ok := errors.AsType[sqlite3.Error](err); !ok || !strings.Contains(err.Error(), "PostgreSQL") || ctx.Err() != nil {
				t.Errorf("got %v, want a prompt error that names PostgreSQL and wraps the driver's", err)
			}
			check(t, locker.Close())
			if n := db.Stats().InUse; n != 0 {
				t.Errorf("%d connections are still in use", n)
			}
			must(db.Exec(`BEGIN EXCLUSIVE; UPDATE accounts SET balance = 1; COMMIT`)) // no transaction was left open
			wantErr(t, err, advisory.ErrUnsupported)
		})
	}
}

func errOf[T any](_ T, err error) error { return err }
