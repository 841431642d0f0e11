package bench

import (
	"errors"
	"fmt"
	"testing"

	"github.com/lockkit/lockkit/advisory"
)

// BenchmarkCore has the figures that a user decides by.
func BenchmarkCore(b *testing.B) {
	for _, w := range []workload{{1, 1}, {1, 2}, {8, 1}, {64, 1}} {
		run(b, "DoTx,"+w.String(), w.doTx)
	}
	for _, w := range []workload{{1, 1}, {8, 8}, {64, 64}, {256, 256}, {8, 1}, {64, 1}} {
		run(b, "Do,"+w.String(), w.do)
	}
	manyKeys(b, 1000)
	run(b, "Inspect", func(r rig) {
		locker := r.locker()
		names, keys := named("held", 1)
		r.hold(r.locker(), advisory.Name(names...))
		race(r.B, 1, func(int) error {
			_, err := locker.Inspect(ctx, advisory.Name(names...))
			return err
		}, tuned(r, r.dedicated(1), keys, `SELECT mode, granted, pid, application_name, client_addr, waitstart
			FROM pg_locks LEFT JOIN pg_stat_activity USING (pid)`+locksOfKeySQL))
	})
	run(b, "Do,occasional", func(r rig) {
		names, keys := named("job", 1)
		stroll(r.B, do(r.locker(), names), borrowing(r.pool(), lockSQL, unlockSQL, keys[0])...)
	})
}

// do spreads the goroutines over the keys.
func (w workload) do(r rig) {
	names, keys := named("account", w.keys)
	conns := r.dedicated(w.goroutines)
	race(r.B, w.goroutines, do(r.locker(), names), tuned(r, conns, keys, lockSQL, unlockSQL), usual(conns, keys, lockSQL, unlockSQL))
}

// doTx has every goroutine take all the keys, around one insert.
func (w workload) doTx(r rig) {
	db, locker := r.pool(), r.locker()
	insert := r.ledger(db)
	names, keys := named("account", w.keys)
	lock, args := `SELECT pg_advisory_xact_lock($1)`, []any{keys[0]}
	for _, key := range keys[1:] {
		args = append(args, key)
		lock += fmt.Sprintf(`, pg_advisory_xact_lock($%d)`, len(args))
	}
	race(r.B, w.goroutines, func(int) error { return locker.DoTx(ctx, db, advisory.Name(names...), insert) },
		transactions(r, db, insert, lock, args...)...)
}

// The baselines take the whole array in one statement too.
func manyKeys(b *testing.B, size int) {
	names, keys := named("row", size)
	run(b, fmt.Sprint("Do,request=", size), func(r rig) {
		locker := r.locker()
		race(r.B, 1, func(int) error { return locker.Do(ctx, advisory.Name(names...), nothing) },
			tuned(r, r.dedicated(1), arrayOf(keys), lockAllSQL, unlockAllSQL))
	})
	run(b, fmt.Sprint("TryEach,request=", size), func(r rig) {
		locker := r.locker()
		race(r.B, 1, func(int) error {
			locks, err := locker.TryEach(ctx, advisory.Name(names...))
			return errors.Join(err, advisory.UnlockAll(locks...))
		}, tuned(r, r.dedicated(1), arrayOf(keys), `SELECT array_agg(k) FROM unnest($1::int8[]) AS k WHERE pg_try_advisory_lock(k)`, unlockAllSQL))
	})
}
