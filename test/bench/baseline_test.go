package bench

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
)

// The hand-written SQL that lockkit is compared with.

const (
	lockSQL      = `SELECT pg_advisory_lock($1)`
	trySQL       = `SELECT pg_try_advisory_lock($1)`
	unlockSQL    = `SELECT pg_advisory_unlock($1)`
	lockAllSQL   = `SELECT count(pg_advisory_lock(k)) FROM unnest($1::int8[]) AS k`
	unlockAllSQL = `SELECT count(pg_advisory_unlock(k)) FROM unnest($1::int8[]) AS k`

	locksOfKeySQL = ` WHERE locktype = 'advisory' AND (classid::int8 << 32 | objid::int8) = $1
		AND database = (SELECT oid FROM pg_database WHERE datname = current_database())`
	heldSQL = `SELECT granted FROM pg_locks` + locksOfKeySQL
)

// tuned runs statements in turn, prepared, on a connection for each goroutine.
func tuned[Arg int64 | string](r rig, conns []*sql.Conn, args []Arg, statements ...string) rival {
	prepared := make([][]*sql.Stmt, len(conns))
	for g, conn := range conns {
		for _, statement := range statements {
			stmt, err := conn.PrepareContext(ctx, statement)
			r.must(err)
			prepared[g] = append(prepared[g], stmt)
		}
	}
	return rival{"tuned", func(g int) error {
		for _, stmt := range prepared[g] {
			if _, err := stmt.ExecContext(ctx, args[g%len(args)]); err != nil {
				return err
			}
		}
		return nil
	}}
}

// usual is tuned without the preparing.
func usual(conns []*sql.Conn, keys []int64, statements ...string) rival {
	return rival{"usual", func(g int) error {
		for _, statement := range statements {
			if _, err := conns[g].ExecContext(ctx, statement, keys[g%len(keys)]); err != nil {
				return err
			}
		}
		return nil
	}}
}

// arrayOf makes one argument of all the keys.
func arrayOf(keys []int64) []string {
	return []string{"{" + strings.ReplaceAll(strings.Trim(fmt.Sprint(keys), "[]"), " ", ",") + "}"}
}

// spliced returns statement with its arguments written in, which saves lib/pq a round trip.
func spliced(statement string, args ...any) string {
	for i, arg := range args {
		statement = strings.ReplaceAll(statement, fmt.Sprint("$", i+1), fmt.Sprint("'", arg, "'"))
	}
	return statement
}

// borrowing locks and unlocks on a connection that it takes from db each time.
func borrowing(db *sql.DB, lock, unlock string, arg any) []rival {
	with := func(lock, unlock string, args ...any) cycle {
		return func(int) error {
			conn, err := db.Conn(ctx)
			if err != nil {
				return err
			}
			_, locked := conn.ExecContext(ctx, lock, args...)
			_, unlocked := conn.ExecContext(ctx, unlock, args...)
			return errors.Join(locked, unlocked, conn.Close())
		}
	}
	return []rival{{"usual", with(lock, unlock, arg)}, {"literal", with(spliced(lock, arg), spliced(unlock, arg))}}
}

// txStep is one part of a transaction.
type txStep func(context.Context, *sql.Tx) error

func inTx(ctx context.Context, db *sql.DB, steps ...txStep) error {
	tx, err := db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer tx.Rollback()
	for _, step := range steps {
		if err := step(ctx, tx); err != nil {
			return err
		}
	}
	return tx.Commit()
}

func execStep(statement string, args ...any) txStep {
	return func(ctx context.Context, tx *sql.Tx) error {
		_, err := tx.ExecContext(ctx, statement, args...)
		return err
	}
}

// ledger makes a table, and returns the step that inserts a row.
func (r rig) ledger(db *sql.DB) txStep {
	_, err := db.ExecContext(ctx, `CREATE TABLE ledger (amount int8)`)
	r.must(err)
	return execStep(`INSERT INTO ledger VALUES ($1)`, 1)
}

// transactions run lock and then work, with lock sent in each of the three ways that there are.
func transactions(r rig, db *sql.DB, work txStep, lock string, args ...any) []rival {
	stmt, err := db.PrepareContext(ctx, lock)
	r.must(err)
	after := func(lock txStep) cycle { return func(int) error { return inTx(ctx, db, lock, work) } }
	return []rival{
		{"usual", after(execStep(lock, args...))},
		{"literal", after(execStep(spliced(lock, args...)))},
		{"tuned", after(func(ctx context.Context, tx *sql.Tx) error {
			_, err := tx.StmtContext(ctx, stmt).ExecContext(ctx, args...)
			return err
		})},
	}
}
