package api

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/lockkit/lockkit/advisory"
	sqlbackend "github.com/lockkit/lockkit/backend/sql"
	"github.com/lockkit/lockkit/keys"
	"github.com/lockkit/lockkit/keys/crc"
	"github.com/lockkit/lockkit/test/testenv"
)

// The three jobs of examples/tour.

func TestJobDoesNotRunTwice(t *testing.T) {
	onBothDrivers(t, func(d *database) {
		locker, db := d.process()
		other, _ := d.process()
		d.exec(`CREATE TABLE runs (n int)`)
		job, failure := advisory.Name("test lock"), errors.New("the job failed")

		err := locker.TryDo(d.ctx, job, func(ctx context.Context) error {
			for _, second := range []*advisory.Locker{locker, other} {
				refusal := second.TryDo(d.ctx, job, nothing)
				wantIs(d, refusal, advisory.ErrBusy)
				if !strings.Contains(refusal.Error(), `"test lock"`) {
					d.Errorf("%q does not name the lock", refusal)
				}
				must(d, second.TryDo(d.ctx, advisory.Name("another lock"), nothing))
			}
			_, err := db.ExecContext(ctx, `INSERT INTO runs VALUES (1)`)
			must(d, err)
			return failure
		})
		if err != failure {
			d.Fatalf("got %v, want the callback's own error", err)
		}
		must(d, other.TryDo(d.ctx, job, nothing))
		var rows int
		must(d, db.QueryRowContext(d.ctx, `SELECT count(*) FROM runs`).Scan(&rows))
		if rows != 1 {
			d.Errorf("%d rows are left of the one that the callback wrote", rows)
		}
	})
}

var scheduler = advisory.Name("lock-1")

func init() {
	testenv.Role("scheduler", func(args []string) error {
		db, err := sql.Open(args[0], args[1])
		if err != nil {
			return err
		}
		locker, err := advisory.New(sqlbackend.New(db), advisory.WithDeriver(crc.Unsigned))
		if err != nil {
			return err
		}
		if _, err := becomeScheduler(context.Background(), locker); err != nil {
			return err
		}
		fmt.Println("scheduling")
		_, err = io.Copy(io.Discard, os.Stdin)
		return err
	})
}

func becomeScheduler(ctx context.Context, locker *advisory.Locker) (*advisory.Session, error) {
	session, err := locker.Session(ctx)
	if err != nil {
		return nil, err
	}
	return session, errors.Join(session.TryLock(ctx, scheduler), session.TryLock(ctx, scheduler))
}

func TestOneSchedulerAmongReplicas(t *testing.T) {
	onBothDrivers(t, func(d *database) {
		locker, _ := d.process(advisory.WithDeriver(crc.Unsigned))
		other, _ := d.process(advisory.WithDeriver(crc.Unsigned))
		held := func() bool {
			held, err := other.Held(d.ctx, scheduler)
			must(d, err)
			return held
		}

		for name, free := range map[string]func(*advisory.Session) error{
			"UnlockAll": (*advisory.Session).UnlockAll, "Close": (*advisory.Session).Close,
		} {
			session, err := becomeScheduler(d.ctx, locker)
			must(d, err)
			if locks := d.locks(); len(locks) != 1 || locks[0].Key != keys.Int64(3379800295) || !held() {
				d.Fatalf("pg_locks has %v, and Held is %t", locks, held())
			}
			if must(d, free(session)); held() {
				d.Errorf("still held after %s", name)
			}
		}

		child := testenv.StartChild(d, "scheduler", d.driver, d.dsn)
		if child.Expect("scheduling"); !held() {
			d.Error("another process's lock is not seen")
		}
		child.Kill()
		testenv.Eventually(d, "the killed process's lock to be free", func() bool { return !held() })
	})
}

func TestSerialQueuePerTask(t *testing.T) {
	onBothDrivers(t, func(d *database) {
		d.exec(`CREATE TABLE steps (task int, position int, UNIQUE (task, position))`)
		locker, db := d.process()
		appendStep := func(task int) error {
			return locker.DoTx(d.ctx, db, advisory.Name(fmt.Sprint("task:", task)), func(ctx context.Context, tx *sql.Tx) error {
				_, err := tx.ExecContext(ctx, `INSERT INTO steps SELECT $1::int, count(*) FROM steps WHERE task = $1`, task)
				return err
			})
		}

		const workers = 8
		var group errgroup.Group
		must(d, locker.DoTx(d.ctx, db, advisory.Name("task:1"), func(context.Context, *sql.Tx) error {
			for range workers {
				group.Go(func() error { return appendStep(1) })
			}
			d.awaitLocks(1, 1) // the rest queue in the process, though the task has no rows
			return appendStep(2)
		}))
		must(d, group.Wait())
		var last int
		must(d, db.QueryRowContext(d.ctx, `SELECT max(position) FROM steps WHERE task = 1`).Scan(&last))
		if last != workers-1 {
			d.Errorf("the last position is %d, want %d", last, workers-1)
		}
	})
}
