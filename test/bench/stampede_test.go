package bench

import (
	"context"
	"database/sql"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/lockkit/lockkit/advisory"
	"github.com/lockkit/lockkit/test/testenv"
)

// BenchmarkStampede starts processes together behind a PgBouncer with 20 server
// connections. Each takes the same key once, and queries the pool for 20 ms.
func BenchmarkStampede(b *testing.B) {
	for _, processes := range []int{40, 400} {
		onEachDriver(b, fmt.Sprint("processes=", processes), func(r rig) {
			r.dsn = testenv.StartPgBouncer(r, r.dsn, testenv.TransactionMode, "max_client_conn=5000")
			ours := r.stampede("lockkit", processes, func(db *sql.DB) guarded {
				locker := r.lockerOn(db)
				return func(ctx context.Context, work func(context.Context) error) error {
					return locker.Do(ctx, advisory.Name("start-up"), work)
				}
			})
			report(r.B, r.stampede("polling", processes, pollingLoop)/ours, "x-polling")
		})
	}
}

// guarded runs work under the lock.
type guarded func(ctx context.Context, work func(context.Context) error) error

// pollingLoop holds its lock in a transaction, as it must behind this pooler.
func pollingLoop(db *sql.DB) guarded {
	return func(ctx context.Context, work func(context.Context) error) error {
		for ; ; time.Sleep(100 * time.Millisecond) {
			won := false
			err := inTx(ctx, db, func(ctx context.Context, tx *sql.Tx) error {
				result, err := tx.ExecContext(ctx, `SELECT WHERE pg_try_advisory_xact_lock(1)`)
				if err != nil {
					return err
				}
				rows, err := result.RowsAffected()
				if won = rows == 1; !won {
					return err
				}
				return work(ctx)
			})
			if won || err != nil {
				return err
			}
		}
	}
}

// stampede reports how many processes get through, and returns the seconds that they took.
func (r rig) stampede(name string, processes int, way func(*sql.DB) guarded) float64 {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	var (
		through atomic.Int64
		group   sync.WaitGroup
	)
	began := time.Now()
	for range processes {
		db := r.pool()
		locked := way(db)
		group.Go(func() {
			err := locked(ctx, func(ctx context.Context) error {
				_, err := db.ExecContext(ctx, `SELECT pg_sleep(0.02)`)
				return err
			})
			if err == nil {
				through.Add(1)
			}
		})
	}
	group.Wait()
	took := time.Since(began).Seconds()
	report(r.B, float64(through.Load()), name+"-through")
	report(r.B, took, name+"-s")
	return took
}
