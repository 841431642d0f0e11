package docs_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"testing"
	"time"

	"github.com/lockkit/lockkit/advisory"
	sqlbackend "github.com/lockkit/lockkit/backend/sql"
	"github.com/lockkit/lockkit/conformance/pgtest"
	"github.com/lockkit/lockkit/keys/crc"
	"github.com/lockkit/lockkit/test/testenv"
)

// job is the guarded work of every example.
type job = func(context.Context) error

func TestExamplesRunTheirWorkUnderALock(t *testing.T) {
	db := testenv.Open(t, "postgres", pgtest.DSN(t))
	locker, err := advisory.New(sqlbackend.New(db), advisory.WithObserver(advisory.LogObserver(slog.Default())))
	if err != nil {
		t.Fatal(err)
	}
	defer locker.Close()
	if _, err := db.Exec(`CREATE TABLE ledger (account int, amount int)`); err != nil {
		t.Fatal(err)
	}

	for name, example := range map[string]func(context.Context, *sql.DB, *advisory.Locker, job) error{
		"quickStart": quickStart, "skipIfBusy": skipIfBusy, "byHand": byHand, "transfer": transfer,
		"serializable": serializable, "onConnection": onConnection, "bothKeys": bothKeys,
	} {
		ran := false
		err := example(t.Context(), db, locker, func(context.Context) error {
			ran = len(testenv.AdvisoryLocks(t, db)) > 0
			return nil
		})
		if err != nil || !ran {
			t.Errorf("%s: ran under a lock: %t, error: %v", name, ran, err)
		}
		testenv.Eventually(t, "the locks to be free", func() bool { return len(testenv.AdvisoryLocks(t, db)) == 0 })
	}
}

func quickStart(ctx context.Context, db *sql.DB, _ *advisory.Locker, sendReport job) error {
	locker, err := advisory.New(sqlbackend.New(db)) // db is your *sql.DB; one Locker serves the process
	if err != nil {
		return err
	}
	defer locker.Close()

	return locker.Do(ctx, advisory.Name("nightly-report"), func(ctx context.Context) error {
		// No other goroutine or process is in here. ctx ends if the lock is lost.
		return sendReport(ctx)
	})
}

func skipIfBusy(ctx context.Context, _ *sql.DB, locker *advisory.Locker, reindex job) error {
	err := locker.TryDo(ctx, advisory.Name("reindex"), reindex)
	if errors.Is(err, advisory.ErrBusy) {
		return nil // another replica is on it
	}
	return err
}

func byHand(ctx context.Context, _ *sql.DB, locker *advisory.Locker, importFiles job) error {
	lock, err := locker.Lock(ctx, advisory.Name("import").Within(30*time.Second))
	if err != nil {
		return err
	}
	defer lock.Unlock() // in case of a panic
	work, stop := context.WithCancel(lock.Context())
	defer stop()
	defer context.AfterFunc(ctx, stop)() // stop at shutdown too
	return errors.Join(importFiles(work), lock.Unlock())
}

func transfer(ctx context.Context, db *sql.DB, locker *advisory.Locker, work job) error {
	checkFunds := func(ctx context.Context, _ *sql.Tx) error { return work(ctx) }
	const from, to, amount = 7, 3, 100
	accounts := advisory.Name(fmt.Sprint("account:", from), fmt.Sprint("account:", to))
	return locker.DoTx(ctx, db, accounts, func(ctx context.Context, tx *sql.Tx) error {
		if err := checkFunds(ctx, tx); err != nil {
			return err
		}
		_, err := tx.ExecContext(ctx, `INSERT INTO ledger VALUES ($1, $2), ($3, $4)`, from, -amount, to, amount)
		return err
	})
}

func serializable(ctx context.Context, db *sql.DB, locker *advisory.Locker, work job) error {
	settle := func(ctx context.Context, _ *sql.Tx) error { return work(ctx) }
	return locker.Do(ctx, advisory.Name("settlement"), func(ctx context.Context) error {
		tx, err := db.BeginTx(ctx, &sql.TxOptions{Isolation: sql.LevelSerializable})
		if err != nil {
			return err
		}
		defer tx.Rollback()
		if err := advisory.Guard(ctx, tx); err != nil {
			return err
		}
		if err := settle(ctx, tx); err != nil {
			return err
		}
		return tx.Commit()
	})
}

func onConnection(ctx context.Context, db *sql.DB, locker *advisory.Locker, work job) error {
	migrate := func(ctx context.Context, _ *sql.Conn) error { return work(ctx) }
	return locker.DoConn(ctx, db, advisory.Name("migrate"), func(ctx context.Context, conn *sql.Conn) error {
		return migrate(ctx, conn) // on conn, so no statement can outlive the lock
	})
}

func bothKeys(ctx context.Context, _ *sql.DB, locker *advisory.Locker, sendInvoices job) error {
	invoices := advisory.Name("invoices")
	return locker.Do(ctx, advisory.All(invoices, invoices.DerivedBy(crc.Unsigned)), sendInvoices)
}
