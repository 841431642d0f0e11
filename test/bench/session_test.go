package bench

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/lockkit/lockkit/backend"
	sqlbackend "github.com/lockkit/lockkit/backend/sql"
	"github.com/lockkit/lockkit/keys"
)

// These leave the Locker out, to show what the backend's statements cost.

func locksOf(ids []int64) (locks []backend.Lock) {
	for _, id := range ids {
		locks = append(locks, backend.Lock{Key: keys.Int64(id)})
	}
	return locks
}

// A call that is made now and then pins a connection, locks, and unpins. The pin
// reads the server's lock table, so it depends on what others hold.
func BenchmarkPinLockUnpin(b *testing.B) {
	run(b, "keys=1", func(r rig) {
		_, ids := named("job", 1)
		server, locks, granted := sqlbackend.New(r.pool()), locksOf(ids), []bool{false}
		race(r.B, 1, func(int) error {
			c, err := server.Connect(ctx, time.Minute)
			if err != nil {
				return err
			}
			return errors.Join(c.Apply(nil, locks, granted), c.Close())
		}, usual(r.dedicated(1), ids, lockSQL, unlockSQL))
	})
}

func BenchmarkApply(b *testing.B) {
	for _, size := range []int{1, 1000} {
		run(b, fmt.Sprint("keys=", size), func(r rig) {
			_, ids := named("row", size)
			locks, granted := locksOf(ids), make([]bool, size)
			c, err := sqlbackend.New(r.pool()).Connect(ctx, time.Hour)
			r.must(err)
			defer c.Close()
			baseline := tuned(r, r.dedicated(1), ids, lockSQL, unlockSQL)
			if size > 1 {
				baseline = tuned(r, r.dedicated(1), arrayOf(ids), `SELECT array_agg(k) FROM unnest($1::int8[]) AS k WHERE pg_try_advisory_lock(k)`,
					`SELECT count(pg_advisory_unlock(k)) FROM unnest($1::int8[]) AS k`)
			}
			race(r.B, 1, func(int) error { return errors.Join(c.Apply(nil, locks, granted), c.Apply(locks, nil, nil)) }, baseline)
		})
	}
}
