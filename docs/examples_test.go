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
	"github.com/lockkit/lockkit/keys/compat"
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
		"serializable": serializable, "onConnection": onConnection, "lead": lead, "slots": slots, "shards": shards,
		"cron": cron, "migration": migration, "replaceHashText": replaceHashText, "bothKeys": bothKeys, "inspect": inspect,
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

func transfer(ctx context.Context, db *sql.DB, locker *advisory.Locker, checkFunds job) error {
	const from, to, amount = 7, 3, 100
	accounts := advisory.Name(fmt.Sprint("account:", from), fmt.Sprint("account:", to))
	return locker.DoTx(ctx, db, accounts, func(ctx context.Context, tx *sql.Tx) error {
		if err := checkFunds(ctx); err != nil {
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

func lead(ctx context.Context, _ *sql.DB, locker *advisory.Locker, runScheduler job) error {
	return locker.Lead(ctx, advisory.Name("scheduler"), func(ctx context.Context) error {
		return runScheduler(ctx) // until ctx ends
	})
}

func slots(ctx context.Context, _ *sql.DB, locker *advisory.Locker, work job) error {
	export := func(ctx context.Context, _ int) error { return work(ctx) }
	return locker.Do(ctx, advisory.Slot("exports", 4), func(ctx context.Context) error {
		slot, _ := advisory.SlotOf(ctx) // 0 to 3
		return export(ctx, slot)
	})
}

func shards(ctx context.Context, _ *sql.DB, locker *advisory.Locker, work job) error {
	process := func(ctx context.Context, _ string) error { return work(ctx) }
	locks, err := locker.TryEach(ctx, advisory.Name("shard:0", "shard:1", "shard:2"))
	if err != nil {
		return err
	}
	for _, lock := range locks {
		err = errors.Join(err, process(lock.Context(), lock.Name()))
	}
	return errors.Join(err, advisory.UnlockAll(locks...))
}

func cron(ctx context.Context, _ *sql.DB, locker *advisory.Locker, sendDigest job) error {
	return locker.TryDo(ctx, advisory.Name("hourly-digest").HoldAtLeast(2*time.Second), sendDigest)
}

func migration(ctx context.Context, _ *sql.DB, locker *advisory.Locker, backfill job) error {
	return locker.Do(ctx, advisory.Key(compat.Goose()), backfill) // goose waits meanwhile
}

func replaceHashText(ctx context.Context, _ *sql.DB, locker *advisory.Locker, sendInvoices job) error {
	return locker.Do(ctx, advisory.Name("invoices").DerivedBy(compat.HashText), sendInvoices)
}

func bothKeys(ctx context.Context, _ *sql.DB, locker *advisory.Locker, sendInvoices job) error {
	invoices := advisory.Name("invoices")
	return locker.Do(ctx, advisory.All(invoices, invoices.DerivedBy(crc.Unsigned)), sendInvoices)
}

func inspect(ctx context.Context, _ *sql.DB, locker *advisory.Locker, work job) error {
	return locker.Do(ctx, advisory.Name("scheduler"), func(ctx context.Context) error {
		entries, err := locker.Inspect(ctx, advisory.Name("scheduler"))
		for _, e := range entries {
			slog.Info("lock", "name", e.Name, "holder", e.Granted, "pid", e.PID, "app", e.Application, "since", e.WaitingSince)
		}
		return errors.Join(err, work(ctx))
	})
}
