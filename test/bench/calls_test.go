package bench

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"testing"

	"github.com/lockkit/lockkit/advisory"
)

// BenchmarkCalls has the calls that BenchmarkCore leaves out.
func BenchmarkCalls(b *testing.B) {
	for _, goroutines := range []int{1, 24} {
		fencing(b, goroutines)
		sessionLevel(b, goroutines)
	}
	for _, size := range []int{1, 300} {
		onCallersConnection(b, size)
		questions(b, size)
	}
	manyKeys(b, 10)
	run(b, "Ping", func(r rig) {
		locker := r.locker()
		race(r.B, 1, func(int) error { return locker.Ping(ctx) }, tuned(r, r.dedicated(1), []int64{1}, trySQL, heldSQL, unlockSQL))
	})
	run(b, "Session", func(r rig) {
		session, err := r.locker().Session(ctx)
		r.must(err)
		names, keys := named("job", 1)
		race(r.B, 1, func(int) error {
			return errors.Join(session.Lock(ctx, advisory.Name(names...)), session.Unlock(advisory.Name(names...)))
		}, tuned(r, r.dedicated(1), keys, lockSQL, unlockSQL))
	})
}

func fencing(b *testing.B, goroutines int) {
	names, keys := named("job", goroutines)
	// The baseline gives the same guarantee: a shared lock in the transaction, then a round trip on the holder's session.
	run(b, fmt.Sprint("Guard,goroutines=", goroutines), func(r rig) {
		db, locker, holders := r.pool(), r.locker(), r.dedicated(goroutines)
		insert := r.ledger(db)
		var locks []*advisory.Lock
		for _, name := range names {
			locks = append(locks, r.hold(locker, advisory.Name(name)))
		}
		race(r.B, goroutines, func(g int) error {
			return inTx(ctx, db, func(_ context.Context, tx *sql.Tx) error { return advisory.Guard(locks[g].Context(), tx) }, insert)
		}, rival{"literal", func(g int) error {
			return inTx(ctx, db, execStep(spliced(`SELECT pg_advisory_xact_lock_shared($1)`, g)),
				func(ctx context.Context, _ *sql.Tx) error { return holders[g].PingContext(ctx) }, insert)
		}})
	})
	run(b, fmt.Sprint("Token,goroutines=", goroutines), func(r rig) {
		locker := r.locker()
		race(r.B, goroutines, func(g int) error {
			return locker.Do(ctx, advisory.Name(names[g]), func(ctx context.Context) error {
				_, err := advisory.Token(ctx)
				return err
			})
		}, tuned(r, r.dedicated(goroutines), keys, lockSQL+`, clock_timestamp()`, unlockSQL))
	})
}

func sessionLevel(b *testing.B, goroutines int) {
	names, keys := named("job", goroutines)
	run(b, fmt.Sprint("TryLock,busy,goroutines=", goroutines), func(r rig) {
		r.hold(r.locker(), advisory.Name(names...))
		locker := r.locker()
		race(r.B, goroutines, func(g int) error {
			if _, err := locker.TryLock(ctx, advisory.Name(names[g])); !errors.Is(err, advisory.ErrBusy) {
				return errors.Join(errors.New("the lock was not reported busy"), err)
			}
			return nil
		}, tuned(r, r.dedicated(goroutines), keys, trySQL))
	})
	run(b, fmt.Sprint("Shared,goroutines=", goroutines), func(r rig) {
		locker := r.locker()
		race(r.B, goroutines, func(int) error { return locker.Do(ctx, advisory.Name(names[0]).Shared(), nothing) },
			tuned(r, r.dedicated(goroutines), keys[:1], `SELECT pg_advisory_lock_shared($1)`, `SELECT pg_advisory_unlock_shared($1)`))
	})
	// The baseline is given its slot, so it does no searching.
	for _, slots := range []int{4, 1000} {
		run(b, fmt.Sprintf("Slot,goroutines=%d,slots=%d", goroutines, slots), func(r rig) {
			locker := r.locker()
			race(r.B, goroutines, func(int) error { return locker.Do(ctx, advisory.Slot("pool", slots), nothing) },
				tuned(r, r.dedicated(goroutines), keys[:min(slots, goroutines)], lockSQL, unlockSQL))
		})
	}
}

func onCallersConnection(b *testing.B, size int) {
	names, keys := named("row", size)
	lock, unlock, lockTx, arg := lockSQL, unlockSQL, `SELECT pg_advisory_xact_lock($1)`, fmt.Sprint(keys[0])
	if size > 1 {
		lock, unlock, lockTx, arg = lockAllSQL, unlockAllSQL, `SELECT count(pg_advisory_xact_lock(k)) FROM unnest($1::int8[]) AS k`, arrayOf(keys)[0]
	}
	run(b, fmt.Sprint("DoConn,request=", size), func(r rig) {
		db, locker := r.pool(), r.locker()
		race(r.B, 1, func(int) error {
			return locker.DoConn(ctx, db, advisory.Name(names...), func(context.Context, *sql.Conn) error { return nil })
		}, borrowing(db, lock, unlock, arg)...)
	})
	run(b, fmt.Sprint("LockConn,request=", size), func(r rig) {
		db, locker := r.pool(), r.locker()
		conn, err := db.Conn(ctx)
		r.must(err)
		defer conn.Close()
		race(r.B, 1, func(int) error {
			held, err := locker.LockConn(ctx, db, conn, advisory.Name(names...))
			if err != nil {
				return err
			}
			return held.Unlock()
		}, tuned(r, r.dedicated(1), []string{arg}, lock, unlock))
	})
	run(b, fmt.Sprint("LockTx,request=", size), func(r rig) {
		db, locker := r.pool(), r.locker()
		insert := r.ledger(db)
		race(r.B, 1, func(int) error {
			return inTx(ctx, db, func(ctx context.Context, tx *sql.Tx) error { return locker.LockTx(ctx, tx, advisory.Name(names...)) }, insert)
		}, transactions(r, db, insert, lockTx, arg)...)
	})
}

// questions asks about one key, of a Locker that holds size.
func questions(b *testing.B, size int) {
	names, keys := named("held", size)
	for _, q := range []struct {
		name string
		ask  func(*advisory.Locker, advisory.Request) (bool, error)
	}{
		{"Holds", func(l *advisory.Locker, r advisory.Request) (bool, error) { return l.Holds(r), nil }},
		{"Held", func(l *advisory.Locker, r advisory.Request) (bool, error) { return l.Held(ctx, r) }},
	} {
		run(b, fmt.Sprint(q.name, ",held=", size), func(r rig) {
			locker := r.locker()
			r.hold(locker, advisory.Name(names...))
			race(r.B, 1, func(int) error {
				if held, err := q.ask(locker, advisory.Name(names[0])); !held {
					return errors.Join(errors.New("the lock was not reported held"), err)
				}
				return nil
			}, tuned(r, r.dedicated(1), keys, heldSQL))
		})
	}
}
