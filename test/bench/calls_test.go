package bench

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/lockkit/lockkit/advisory"
)

const trySQL = `SELECT pg_try_advisory_lock($1)`

func BenchmarkTryLock(b *testing.B) {
	for _, goroutines := range []int{1, 64} {
		names, keys := named("job", goroutines)
		run(b, fmt.Sprint("free,goroutines=", goroutines), func(r rig) {
			locker := r.locker()
			race(r.B, goroutines, func(g int) error {
				lock, err := locker.TryLock(ctx, advisory.Name(names[g]))
				if err != nil {
					return err
				}
				return lock.Unlock()
			}, tuned(r, r.dedicated(goroutines), keys, trySQL, unlockSQL))
		})
		run(b, fmt.Sprint("busy,goroutines=", goroutines), func(r rig) {
			r.hold(r.locker(), advisory.Name(names...))
			locker := r.locker()
			race(r.B, goroutines, func(g int) error {
				_, err := locker.TryLock(ctx, advisory.Name(names[g]))
				return wantBusy(err)
			}, tuned(r, r.dedicated(goroutines), keys, trySQL))
		})
	}
}

func BenchmarkShared(b *testing.B) {
	for _, w := range []workload{{1, 1}, {8, 1}, {64, 1}, {64, 64}} {
		run(b, w.String(), func(r rig) {
			locker := r.locker()
			names, keys := named("config", w.keys)
			race(r.B, w.goroutines, func(g int) error { return locker.Do(ctx, advisory.Name(names[g%w.keys]).Shared(), nothing) },
				tuned(r, r.dedicated(w.goroutines), keys, `SELECT pg_advisory_lock_shared($1)`, `SELECT pg_advisory_unlock_shared($1)`))
		})
	}
}

func BenchmarkSession(b *testing.B) {
	run(b, "goroutines=1", func(r rig) {
		session, err := r.locker().Session(ctx)
		r.must(err)
		names, keys := named("job", 1)
		race(r.B, 1, func(int) error {
			return errors.Join(session.Lock(ctx, advisory.Name(names[0])), session.Unlock(advisory.Name(names[0])))
		}, tuned(r, r.dedicated(1), keys, lockSQL, unlockSQL))
	})
}

// A Lead that wins at once, with an observer, is all the optional parts of the path together.
func BenchmarkLeadObserved(b *testing.B) {
	run(b, "goroutines=1", func(r rig) {
		locker := r.locker(advisory.WithObserver(func(context.Context, advisory.Event) {}))
		names, keys := named("leader", 1)
		race(r.B, 1, func(int) error { return locker.Lead(ctx, advisory.Name(names[0]), nothing) },
			tuned(r, r.dedicated(1), keys, lockSQL, unlockSQL))
	})
}

func arrayOf(keys []int64) []string {
	return []string{"{" + strings.ReplaceAll(strings.Trim(fmt.Sprint(keys), "[]"), " ", ",") + "}"}
}

// The baselines take the whole array in one statement too.
func BenchmarkRequestSize(b *testing.B) {
	const unlockAll = `SELECT count(pg_advisory_unlock(k)) FROM unnest($1::int8[]) AS k`
	for _, size := range []int{10, 1000} {
		names, keys := named("row", size)
		run(b, fmt.Sprint("Do,keys=", size), func(r rig) {
			locker := r.locker()
			race(r.B, 1, func(int) error { return locker.Do(ctx, advisory.Name(names...), nothing) },
				tuned(r, r.dedicated(1), arrayOf(keys), `SELECT count(pg_advisory_lock(k)) FROM unnest($1::int8[]) AS k`, unlockAll))
		})
		run(b, fmt.Sprint("TryEach,keys=", size), func(r rig) {
			locker := r.locker()
			race(r.B, 1, func(int) error {
				locks, err := locker.TryEach(ctx, advisory.Name(names...))
				return errors.Join(err, advisory.UnlockAll(locks...))
			}, tuned(r, r.dedicated(1), arrayOf(keys), `SELECT array_agg(k) FROM unnest($1::int8[]) AS k WHERE pg_try_advisory_lock(k)`, unlockAll))
		})
		run(b, fmt.Sprint("LockTx,keys=", size), func(r rig) {
			db, locker, array := r.pool(), r.locker(), arrayOf(keys)[0]
			race(r.B, 1, inTx(db, func(tx *sql.Tx, _ int) error { return locker.LockTx(ctx, tx, advisory.Name(names...)) }),
				rival{"plain", inTx(db, func(tx *sql.Tx, _ int) error {
					_, err := tx.ExecContext(ctx, `SELECT count(pg_advisory_xact_lock(k)) FROM unnest($1::int8[]) AS k`, array)
					return err
				})})
		})
	}
}

// The baseline is given its slot, so it does no searching.
func BenchmarkSlot(b *testing.B) {
	for _, w := range []workload{{1, 4}, {60, 4}, {1, 1000}, {60, 1000}} {
		run(b, fmt.Sprintf("goroutines=%d,slots=%d", w.goroutines, w.keys), func(r rig) {
			locker := r.locker()
			_, keys := named("slot", w.keys)
			race(r.B, w.goroutines, func(int) error { return locker.Do(ctx, advisory.Slot("pool", w.keys), nothing) },
				tuned(r, r.dedicated(w.goroutines), keys, lockSQL, unlockSQL))
		})
	}
}

func BenchmarkInspection(b *testing.B) {
	const advisoryHere = ` FROM pg_locks LEFT JOIN pg_stat_activity USING (pid) WHERE locktype = 'advisory'
		AND database = (SELECT oid FROM pg_database WHERE datname = current_database())`
	for _, size := range []int{1, 3000} {
		names, keys := named("held", size)
		run(b, fmt.Sprint("Held,held=", size), func(r rig) {
			locker := r.locker()
			r.hold(r.locker(), advisory.Name(names...))
			race(r.B, 1, func(int) error {
				_, err := locker.Held(ctx, advisory.Name(names[0]))
				return err
			}, tuned(r, r.dedicated(1), keys, `SELECT granted`+advisoryHere+` AND (classid::int8 << 32 | objid::int8) = $1`))
		})
		run(b, fmt.Sprint("Inspect,held=", size), func(r rig) {
			locker := r.locker()
			r.hold(r.locker(), advisory.Name(names...))
			race(r.B, 1, func(int) error {
				_, err := locker.Inspect(ctx)
				return err
			}, tuned(r, r.dedicated(1), keys, `SELECT classid, objid, objsubid, mode, granted, pid, application_name, waitstart`+
				advisoryHere+` AND $1::int8 IS NOT NULL`))
		})
	}
}
