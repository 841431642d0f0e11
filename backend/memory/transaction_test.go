package memory_test

import (
	"context"
	"database/sql"
	"strings"
	"testing"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/lockkit/lockkit/backend"
	"github.com/lockkit/lockkit/backend/memory"
)

func TestLocksEndWithTheTransaction(t *testing.T) {
	for name, end := range map[string]func(*sql.Tx, func()) error{
		"commit":   func(tx *sql.Tx, _ func()) error { return tx.Commit() },
		"rollback": func(tx *sql.Tx, _ func()) error { return tx.Rollback() },
		"ctx":      func(_ *sql.Tx, cancel func()) error { cancel(); return nil },
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(f fixture) {
				f.connect(exclusive(3))
				ctx, cancel := context.WithCancel(f.Context())
				defer cancel()
				tx, err := f.openDB().BeginTx(ctx, nil)
				f.must(err)
				f.must(<-f.lockTx(tx, 0, exclusive(1)))
				waiting := f.lockTx(tx, backend.Forever, exclusive(2), exclusive(3))
				f.wantTable("1X@2 2X@2 3X@1 3X?2")
				f.must(end(tx, cancel))
				f.wantErr(<-waiting, sql.ErrTxDone)
				f.wantTable("3X@1")
				f.wantErr(<-f.lockTx(tx, 0, exclusive(1)), sql.ErrTxDone)
			})
		})
	}
}

func TestRefusalLeavesTheTransactionAsItWas(t *testing.T) {
	inBubble(t, func(f fixture) {
		first := f.connect(exclusive(2), exclusive(3))
		tx := f.begin(f.openDB(), exclusive(1))
		f.wantErr(<-f.lockTx(tx, 0, exclusives(0, 3)...), backend.ErrBusy)
		f.wantErr(<-f.lockTx(tx, day, exclusives(10, 3201)...), backend.ErrLimit)

		start, waiting := time.Now(), f.lockTx(tx, time.Hour, exclusives(1, 3)...)
		time.Sleep(time.Minute)
		f.release(first, exclusive(2))
		f.wantErr(<-waiting, backend.ErrBusy)
		if took := time.Since(start); took != time.Hour {
			f.Errorf("two waits took %v together, want an hour", took)
		}
		f.wantTable("1X@2 3X@1")
		f.must(<-f.lockTxWith(f.Context(), tx, backend.TxOptions{MaxLocks: 4000}, exclusives(10, 3201)...))
		f.must(tx.Commit())
	})
}

func TestIsolation(t *testing.T) {
	for level, want := range map[sql.IsolationLevel]error{
		sql.LevelDefault: nil, sql.LevelReadUncommitted: nil, sql.LevelReadCommitted: nil,
		sql.LevelRepeatableRead: backend.ErrIsolation, sql.LevelSnapshot: backend.ErrIsolation,
		sql.LevelSerializable: backend.ErrIsolation,
	} {
		inBubble(t, func(f fixture) {
			tx, err := f.openDB().BeginTx(f.Context(), &sql.TxOptions{Isolation: level})
			f.must(err)
			f.wantErr(<-f.lockTx(tx, 0, exclusive(1)), want)
			f.must(<-f.lockTxWith(f.Context(), tx, backend.TxOptions{AnyIsolation: true}, exclusive(1)))
		})
	}
	inBubble(t, func(f fixture) {
		tx := f.begin(f.openDB())
		f.must(exec(tx, "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ"))
		f.wantErr(<-f.lockTx(tx, 0, exclusive(1)), backend.ErrIsolation)
	})
}

func TestSavepointSpellings(t *testing.T) {
	const freed, kept = "1X@1", "1X@1 2X@1"
	for _, test := range []struct{ before, after, want string }{
		{"SAVEPOINT x", "ROLLBACK TO x", freed},
		{"savepoint X;", "rollback to savepoint x ;", freed},
		{`SAVEPOINT "a; b"`, `ROLLBACK WORK TO "a; b"`, freed},
		{"SAVEPOINT `x`", "/* why; */ ROLLBACK TRANSACTION\nTO x -- y", freed},
		{"SAVEPOINT x; SAVEPOINT y", "RELEASE y; ROLLBACK TO x; ROLLBACK TO x", freed},
		{"SAVEPOINT x", "RELEASE SAVEPOINT x", kept},
		{"SAVEPOINT x", "SAVEPOINT x; ROLLBACK TO x", kept},
		{"SAVEPOINT x", "SAVEPOINT x; RELEASE x; ROLLBACK TO x", freed},
		{"SAVEPOINT x", "SELECT 'it''s; ROLLBACK TO x', $$; ROLLBACK TO x$$", kept},
	} {
		t.Run(test.after, func(t *testing.T) {
			inBubble(t, func(f fixture) {
				tx := f.begin(f.openDB(), exclusive(1))
				f.must(exec(tx, test.before))
				f.must(<-f.lockTx(tx, 0, exclusive(1), exclusive(2)))
				f.must(exec(tx, test.after))
				f.wantTable(test.want)
			})
		})
	}
}

func TestDeadlockAbortsToTheSavepoint(t *testing.T) {
	inBubble(t, func(f fixture) {
		db := f.openDB()
		other, victim := f.begin(db, exclusive(3)), f.begin(db, exclusive(1))
		f.must(exec(victim, "SAVEPOINT s"))
		f.must(<-f.lockTx(victim, 0, exclusive(2)))
		survivor := f.lockTx(other, day, exclusive(2))
		time.Sleep(time.Hour)
		f.wantErr(<-f.lockTx(victim, day, exclusive(3)), backend.ErrDeadlock)
		f.must(<-survivor)
		f.wantTable("1X@2 2X@1 3X@1")
		f.wantState(exec(victim, "SELECT 1"), "25P02")
		f.wantState(<-f.lockTx(victim, 0, exclusive(4)), "25P02")
		f.must(exec(victim, "ROLLBACK TO s"))
		f.must(<-f.lockTx(victim, 0, exclusive(4)))
		f.wantState(exec(victim, "RELEASE absent"), "3B001")
		f.wantState(victim.Commit(), "25P02")
		f.wantTable("2X@1 3X@1")
	})
}

func TestCancelledWaitRuinsTheTransaction(t *testing.T) {
	inBubble(t, func(f fixture) {
		f.connect(exclusive(2))
		tx := f.begin(f.openDB(), exclusive(1))
		ctx, cancel := context.WithTimeout(f.Context(), time.Hour)
		defer cancel()
		f.wantErr(<-f.lockTxWith(ctx, tx, backend.TxOptions{Wait: backend.Forever}, exclusive(2)), context.DeadlineExceeded)
		f.wantTable("2X@1")
		f.wantState(tx.Commit(), "57014")
	})
}

func TestOneTransactionInTwoGoroutines(t *testing.T) {
	inBubble(t, func(f fixture) {
		holder := f.connect(exclusive(1), exclusive(2))
		tx := f.begin(f.openDB())
		f.must(exec(tx, "SAVEPOINT s"))
		first, second := f.lockTx(tx, day, exclusive(1)), f.lockTx(tx, day, exclusive(2))
		f.wantTable("1X@1 1X?2 2X@1")
		f.release(holder, exclusive(1))
		f.must(<-first)
		f.wantTable("1X@2 2X@1 2X?2")
		f.must(exec(tx, "ROLLBACK TO s"))
		f.wantState(<-second, "25P02")
		f.wantTable("2X@1")
	})
}

// preparingTx prepares every statement, as some ORMs do.
type preparingTx struct{ *sql.Tx }

func (tx preparingTx) ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error) {
	stmt, err := tx.PrepareContext(ctx, query)
	if err != nil {
		return nil, err
	}
	defer stmt.Close()
	return stmt.ExecContext(ctx, args...)
}

// taggingTx adds a comment to every statement, as tracing wrappers do.
type taggingTx struct{ *sql.Tx }

func (tx taggingTx) ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error) {
	return tx.Tx.ExecContext(ctx, query+" /* route='/' */", args...)
}

func TestWrappedTransactions(t *testing.T) {
	inBubble(t, func(f fixture) {
		db := f.openDB()
		for i, tx := range []backend.Tx{sqlx.NewDb(db, "postgres").MustBegin(), preparingTx{f.begin(db)}, taggingTx{f.begin(db)}} {
			defer tx.Rollback() //nolint:errcheck // The test is over.
			f.must(<-f.lockTx(tx, 0, exclusive(i+1)))
		}
		f.wantTable("1X@1 2X@2 3X@3")
	})
}

func TestUnknownTransaction(t *testing.T) {
	inBubble(t, func(f fixture) {
		otherFake := fixture{f.T, memory.New()}.openDB()
		refusing := sql.OpenDB(memory.Connector(&spyDriver{failOn: "SELECT"}, ""))
		defer refusing.Close()
		for _, db := range []*sql.DB{otherFake, refusing} {
			err := <-f.lockTx(f.begin(db), 0, exclusive(1))
			f.wantErr(err, backend.ErrInvalid)
			if !strings.Contains(err.Error(), "OpenDB") {
				f.Errorf("%q does not say what to do", err)
			}
		}
		f.wantTable("")
	})
}
