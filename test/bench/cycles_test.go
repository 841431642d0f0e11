package bench

import (
	"context"
	"database/sql"
	"fmt"
	"testing"
	"time"

	"github.com/lockkit/lockkit/advisory"
	"github.com/lockkit/lockkit/test/testenv"
)

type workload struct{ goroutines, keys int }

func (w workload) String() string { return fmt.Sprintf("goroutines=%d,keys=%d", w.goroutines, w.keys) }

func (w workload) race(r rig, locker *advisory.Locker) float64 {
	names, keys := named("account", w.keys)
	conns := r.dedicated(w.goroutines)
	return race(r.B, w.goroutines, do(locker, names), tuned(r, conns, keys, lockSQL, unlockSQL), usual(conns, keys, lockSQL, unlockSQL))
}

func BenchmarkDo(b *testing.B) {
	var bars []bar
	for _, w := range []workload{{1, 1}, {2, 2}, {3, 3}, {5, 5}, {8, 8}, {16, 16}, {64, 64}, {256, 256}, {2, 1}, {8, 1}, {64, 1}, {64, 8}} {
		run(b, w.String(), func(r rig) { bars = append(bars, bar{w, r.driver, w.race(r, r.locker())}) })
	}
	writeChart(b, bars)
}

func BenchmarkNetworkDelay(b *testing.B) {
	for _, w := range []workload{{1, 1}, {3, 3}, {8, 8}, {64, 64}, {8, 1}} {
		run(b, w.String(), func(r rig) {
			proxy := testenv.StartProxy(r, r.dsn)
			proxy.SetDelay(time.Millisecond)
			r.dsn = proxy.DSN()
			w.race(r, r.locker())
		})
	}
}

// The baselines go through session mode, the only one in which they are safe.
func BenchmarkPgBouncer(b *testing.B) {
	for _, w := range []workload{{1, 1}, {8, 8}, {64, 64}} {
		run(b, w.String(), func(r rig) {
			pooled := r
			pooled.dsn = testenv.StartPgBouncer(r, r.dsn, testenv.TransactionMode)
			r.dsn = testenv.StartPgBouncer(r, r.dsn, testenv.SessionMode, "default_pool_size=70")
			w.race(r, pooled.locker())
		})
	}
}

func inTx(db *sql.DB, lock func(tx *sql.Tx, g int) error) cycle {
	return func(g int) error {
		tx, err := db.BeginTx(ctx, nil)
		if err != nil {
			return err
		}
		defer tx.Rollback()
		if err := lock(tx, g); err != nil {
			return err
		}
		return tx.Commit()
	}
}

func plainTx(db *sql.DB, keys []int64) rival {
	return rival{"plain", inTx(db, func(tx *sql.Tx, g int) error {
		_, err := tx.ExecContext(ctx, `SELECT pg_advisory_xact_lock($1)`, keys[g%len(keys)])
		return err
	})}
}

func BenchmarkLockTx(b *testing.B) {
	for _, w := range []workload{{1, 1}, {8, 8}, {8, 1}} {
		run(b, w.String(), func(r rig) {
			db, locker := r.pool(), r.locker()
			names, keys := named("account", w.keys)
			race(r.B, w.goroutines, inTx(db, func(tx *sql.Tx, g int) error {
				return locker.LockTx(ctx, tx, advisory.Name(names[g%len(names)]))
			}), plainTx(db, keys))
		})
	}
}

func BenchmarkDoTx(b *testing.B) {
	for _, w := range []workload{{1, 1}, {8, 1}} {
		run(b, w.String(), func(r rig) {
			db, locker := r.pool(), r.locker()
			names, keys := named("account", w.keys)
			race(r.B, w.goroutines, func(g int) error {
				return locker.DoTx(ctx, db, advisory.Name(names[g%len(names)]), func(context.Context, *sql.Tx) error { return nil })
			}, plainTx(db, keys))
		})
	}
}
