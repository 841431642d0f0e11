package memory

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/lockkit/lockkit/backend"
	"github.com/lockkit/lockkit/keys"
)

func TestNothingIsKeptPerKey(t *testing.T) {
	for _, newFake := range []func() *Backend{New, Always, Never} {
		synctest.Test(t, func(t *testing.T) {
			b := newFake()
			db := b.OpenDB(nil)
			defer db.Close()
			check := func(_ bool, err error) {
				t.Helper()
				if err != nil {
					t.Fatal(err)
				}
			}
			c, err := b.Connect(t.Context(), time.Hour)
			check(true, err)
			defer c.Close()
			for i := range 100 {
				locks := []backend.Lock{{Key: keys.Int64(int64(i))}}
				tx, err := db.Begin()
				check(true, err)
				release := b.Key(locks[0].Key).Hold()
				check(c.Wait(locks[0], time.Minute, 0))
				check(b.LockTx(t.Context(), tx, locks, backend.TxOptions{Wait: time.Minute}))
				release()
				check(b.LockTx(t.Context(), tx, locks, backend.TxOptions{}))
				check(true, tx.Commit())
				check(true, c.Apply(nil, locks, []bool{false}))
				check(true, c.Apply(locks, nil, nil))
			}
			if n := len(b.primary().table.locks) + len(b.callers) + len(c.(*conn).session.locks); n != 0 || len(b.sessions) != 1 {
				t.Errorf("%d keys and %d sessions are kept, want 0 and 1", n, len(b.sessions))
			}
		})
	}
}
