package main

import (
	"context"
	"database/sql"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/lockkit/lockkit/advisory"
)

func (t tour) serialQueue(ctx context.Context) error {
	t.say("\n3. A serial queue per task: a lock that ends with its transaction")
	locker, err := advisory.New(t.backend)
	if err != nil {
		return err
	}
	defer locker.Close()

	const workers = 4
	var (
		group  sync.WaitGroup
		errs   [workers]error
		inside atomic.Int32
	)
	for worker := range workers {
		group.Go(func() {
			// The lock is on the task's name, so the task needs no row to lock.
			errs[worker] = locker.DoTx(ctx, t.db, advisory.Name("task:1"), func(ctx context.Context, _ *sql.Tx) error {
				defer inside.Add(-1)
				t.say("   workers inside task 1: %d", inside.Add(1))
				return locker.TryDoTx(ctx, t.db, advisory.Name("task:2"), func(context.Context, *sql.Tx) error {
					t.say("     task 2 runs alongside")
					return nil
				})
			})
		})
	}
	group.Wait()
	return errors.Join(errs[:]...)
}
