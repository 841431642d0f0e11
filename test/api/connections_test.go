package api

import (
	"context"
	"database/sql"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/lockkit/lockkit/advisory"
	"github.com/lockkit/lockkit/test/testenv"
)

func names(prefix string, n int) []string {
	all := make([]string, n)
	for i := range all {
		all[i] = fmt.Sprint(prefix, i)
	}
	return all
}

// peakInUse samples db until the returned function is called.
func peakInUse(db *sql.DB) (stop func() int) {
	var stopped atomic.Bool
	peak := make(chan int)
	go func() {
		most := 0
		for !stopped.Load() {
			most = max(most, db.Stats().InUse)
			time.Sleep(100 * time.Microsecond)
		}
		peak <- most
	}()
	return func() int {
		stopped.Store(true)
		return <-peak
	}
}

func TestThousandsOfHoldersAndWaitersShareFourConnections(t *testing.T) {
	onBothDrivers(t, func(d *database) {
		var waiting atomic.Int32
		locker, db := d.process(advisory.WithObserver(func(_ context.Context, e advisory.Event) {
			if e.Kind == advisory.Waiting {
				waiting.Add(1)
			}
		}))
		other, _ := d.process()
		stop := peakInUse(db)

		var holders, waiters errgroup.Group
		locks := make([]*advisory.Lock, 2000)
		for i, name := range names("held", len(locks)) {
			holders.Go(func() (err error) {
				locks[i], err = locker.Lock(d.ctx, advisory.Name(name))
				return err
			})
		}
		must(d, holders.Wait())
		busy := names("busy", 500)
		blocker := d.lock(other, advisory.Name(busy...))
		for _, name := range busy {
			waiters.Go(func() error { return locker.Do(d.ctx, advisory.Name(name), nothing) })
		}
		testenv.Eventually(d, "500 waiters", func() bool { return waiting.Load() == 500 })
		must(d, blocker.Unlock())
		must(d, waiters.Wait())
		d.awaitLocks(len(locks), 0)
		must(d, advisory.UnlockAll(locks...))

		if peak := stop(); peak < 1 || peak > 4 {
			d.Errorf("%d connections were in use, want 1 to 4", peak)
		}
		testenv.Eventually(d, "the idle Locker to give its connections back", func() bool { return db.Stats().InUse == 0 })
	})
}

func TestLockerLeavesHalfOfThePool(t *testing.T) {
	onBothDrivers(t, func(d *database) {
		for _, poolSize := range []int{2, 5} {
			locker, db := d.process()
			db.SetMaxOpenConns(poolSize) // after New: the bound is the current one
			other, _ := d.process()
			stop := peakInUse(db)
			var group errgroup.Group
			for i := range 16 {
				group.Go(func() (err error) {
					for round := 0; round < 50 && err == nil; round++ {
						err = []*advisory.Locker{locker, other}[i%2].Do(d.ctx, advisory.Name(fmt.Sprint(i/4)), nothing)
					}
					return err
				})
			}
			must(d, group.Wait())
			if peak := stop(); peak > poolSize/2 {
				d.Errorf("%d connections of a pool of %d were in use", peak, poolSize)
			}
		}
	})
}

func TestUncontendedRequestIsOneRoundTripWhateverItsSize(t *testing.T) {
	onBothDrivers(t, func(d *database) {
		proxy := testenv.StartProxy(d, d.dsn)
		db := testenv.Open(d, d.driver, proxy.DSN())
		locker := newLocker(d.T, db)
		// The fewest of several, since a heartbeat or a first prepare may fall into one.
		wantOne := func(what string, take func() (release func() error)) {
			fewest := 1 << 30
			for try := 0; try < 50 && fewest > 1; try++ {
				before := proxy.RoundTrips()
				release := take()
				fewest = min(fewest, proxy.RoundTrips()-before)
				must(d, release())
			}
			if fewest != 1 {
				d.Errorf("%s took %d round trips", what, fewest)
			}
		}
		defer d.lock(locker, advisory.Name("keeps the connection pinned")).Unlock() //nolint:errcheck // only a prop
		session, err := locker.Session(d.ctx)
		must(d, err)
		tx, err := db.BeginTx(d.ctx, nil)
		must(d, err)
		defer tx.Rollback()

		for _, size := range []int{1, 10, 1000} {
			r := advisory.Name(names("key", size)...)
			wantOne(fmt.Sprint("Lock of ", size), func() func() error { return d.lock(locker, r).Unlock })
			wantOne(fmt.Sprint("Session.Lock of ", size), func() func() error {
				must(d, session.Lock(d.ctx, r))
				return session.UnlockAll
			})
			wantOne(fmt.Sprint("TryEach of ", size), func() func() error {
				locks, err := locker.TryEach(d.ctx, r)
				if must(d, err); len(locks) != size {
					d.Errorf("TryEach kept %d of %d free locks", len(locks), size)
				}
				return func() error { return advisory.UnlockAll(locks...) }
			})
			wantOne(fmt.Sprint("LockTx of ", size), func() func() error {
				must(d, locker.LockTx(d.ctx, tx, advisory.Name(names("tx", size)...)))
				return func() error { return nil }
			})
		}
	})
}

func TestLockConnectionsAreRecognisable(t *testing.T) {
	onBothDrivers(t, func(d *database) {
		for application, want := range map[string]string{"": "lockkit", "billing": "billing"} {
			locker := newLocker(d.T, testenv.Open(d, d.driver, testenv.WithParam(d.dsn, "application_name", application)))
			lock := d.lock(locker, advisory.Name("job"))
			entries, err := locker.Inspect(d.ctx)
			if must(d, err); len(entries) != 1 || !strings.HasPrefix(entries[0].Application, want+" ") || entries[0].Name != "job" {
				d.Fatalf("got %+v, want the lock \"job\" held by %q", entries, want)
			}
			var query string
			must(d, d.admin.QueryRowContext(d.ctx, `SELECT query FROM pg_stat_activity WHERE pid = $1`, entries[0].PID).Scan(&query))
			if !strings.HasPrefix(query, "/* lockkit") {
				d.Errorf("the last statement, %q, is not marked", query)
			}
			must(d, lock.Unlock())
		}
	})
}

func TestInspectDatesAWaitFromItsFirstSlice(t *testing.T) {
	onBothDrivers(t, func(d *database) {
		holder, _ := d.process()
		waiter, _ := d.process()
		lock := d.lock(holder, advisory.Name("job"))
		var group errgroup.Group
		group.Go(func() error { return waiter.Do(d.ctx, advisory.Name("job"), nothing) })
		testenv.Eventually(d, "a wait older than two slices", func() bool {
			entries, err := holder.Inspect(d.ctx, advisory.Name("job"))
			must(d, err)
			return len(entries) == 2 && entries[0].Granted && time.Since(entries[1].WaitingSince) > 1200*time.Millisecond
		})
		must(d, lock.Unlock())
		must(d, group.Wait())
	})
}
