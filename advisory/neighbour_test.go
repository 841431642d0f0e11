package advisory_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/lockkit/lockkit/advisory"
	"github.com/lockkit/lockkit/keys"
)

func TestNoProcessStarvesAnother(t *testing.T) {
	const ms = time.Millisecond
	for _, c := range []struct {
		pools           []int
		keys, callers   int
		hold, mostWaits time.Duration
	}{
		{[]int{0, 0}, 8, 2, 20 * ms, 2 * time.Second},
		{[]int{0, 0}, 8, 1, 20 * ms, 2 * time.Second},
		{[]int{0, 0}, 100, 2, 200 * ms, 3 * time.Second},
		{[]int{3, 3}, 8, 2, 20 * ms, 2 * time.Second},
		{[]int{3, 3}, 4, 1, 700 * ms, 4 * time.Second},
		{[]int{0, 0, 0, 0}, 16, 2, 20 * ms, 3 * time.Second},
		{[]int{0, 0, 2}, 2, 2, 300 * ms, 5 * time.Second},
		{[]int{0, 0, 0, 3, 3}, 3, 2, 50 * ms, 10 * time.Second},
		{slices.Repeat([]int{0}, 14), 1, 1, 20 * ms, 3 * time.Second},
	} {
		t.Run(fmt.Sprint(c), func(t *testing.T) {
			inWorld(t, func(w world) {
				ctx, stop := context.WithTimeout(w.ctx, c.mostWaits*3/2)
				defer stop()
				var (
					callers sync.WaitGroup
					mu      sync.Mutex
					longest time.Duration
				)
				for _, size := range c.pools {
					net := w.network()
					net.poolSize = size
					net.roundTrip.Store(int64(200 * time.Microsecond))
					locker := w.processOn(net)
					for i := range c.keys * c.callers {
						callers.Go(func() {
							for ctx.Err() == nil {
								began, waited := time.Now(), time.Duration(0)
								if err := locker.Do(ctx, advisory.Name(fmt.Sprint(i%c.keys)), func(context.Context) error {
									waited = time.Since(began)
									time.Sleep(c.hold)
									return nil
								}); err != nil {
									waited = time.Since(began)
								}
								mu.Lock()
								longest = max(longest, waited)
								mu.Unlock()
							}
						})
					}
				}
				callers.Wait()
				w.wantBetween("the longest wait", longest, 0, c.mostWaits)
			})
		})
	}
}

func TestCycleOfNestedCallsHasOneVictim(t *testing.T) {
	for _, kinds := range [][2]string{{"Do", "Do"}, {"DoTx", "Do"}, {"Do", "DoTx"}, {"DoTx", "DoTx"}, {"DoConn", "DoConn"}, {"Session", "Do"}, {"Do", "LockTx"}} {
		for _, shape := range []struct{ size, processes int }{{2, 1}, {2, 2}, {5, 3}} {
			t.Run(fmt.Sprint(kinds, shape), func(t *testing.T) {
				inWorld(t, func(w world) {
					db, lockers := w.db(), []*advisory.Locker{w.process(), w.process(), w.process()}
					var results []<-chan error
					for i := range shape.size {
						l := lockers[i%shape.processes]
						results = append(results, start(func() error {
							return around(w.ctx, l, db, kinds[0], advisory.Name(fmt.Sprint(i)), func(ctx context.Context) error {
								time.Sleep(time.Millisecond)
								return around(ctx, l, db, kinds[1], advisory.Name(fmt.Sprint((i+1)%shape.size)), nothing)
							})
						}))
					}
					w.wantOneVictim(results...)
				})
			})
		}
	}
}

func (w world) wantOneVictim(results ...<-chan error) {
	w.Helper()
	victims, began := 0, time.Now()
	for _, result := range results {
		if err := <-result; errors.Is(err, advisory.ErrDeadlock) {
			victims++
		} else {
			w.must(err)
		}
	}
	if victims != 1 || time.Since(began) > 4*time.Second {
		w.Errorf("%d victims after %v, want one within 4s", victims, time.Since(began))
	}
	w.fake.AssertFree(w)
}

func TestRequestForSeveralKeysCanBeInACycle(t *testing.T) {
	inWorld(t, func(w world) {
		tight := advisory.WithMaxLocks(2) // which the detector's own locks must not count against
		a, b, first, second := w.process(tight), w.process(tight), advisory.Key(keys.Int64(1)), advisory.Key(keys.Int64(2))
		w.wantOneVictim(start(func() error {
			return a.Do(w.ctx, second, func(ctx context.Context) error {
				time.Sleep(time.Millisecond)
				return a.Do(ctx, first, nothing)
			})
		}), start(func() error { return b.Do(w.ctx, advisory.All(first, second), nothing) }))
	})
}

func TestLongNestedWaitsAreNoDeadlock(t *testing.T) {
	inWorld(t, func(w world) {
		db := w.db()
		time.AfterFunc(time.Minute, w.fake.Name("0").Hold())
		var results []<-chan error
		for i := range 5 {
			l := w.process()
			results = append(results, start(func() error {
				return l.Do(w.ctx, advisory.Name(fmt.Sprint(i+1)), func(ctx context.Context) error {
					return around(ctx, l, db, []string{"Do", "DoTx"}[i%2], advisory.Name(fmt.Sprint(i)), nothing)
				})
			}))
		}
		for _, result := range results {
			w.must(<-result)
		}
		w.fake.AssertFree(w)
	})
}

// The callers of both keys fill the line of the first while they wait for the second.
func TestCallersOfSeveralKeysDoNotShutOutANestedOne(t *testing.T) {
	inWorld(t, func(w world) {
		locker, db, first, second := w.process(), w.db(), advisory.Key(keys.Int64(1)), advisory.Key(keys.Int64(2))
		var both []<-chan error
		w.must(locker.Do(w.ctx, second, func(ctx context.Context) error {
			for range 4 {
				both = append(both, start(func() error { return around(w.ctx, locker, db, "DoTx", advisory.All(first, second), nothing) }))
			}
			return around(ctx, locker, db, "DoTx", first.Within(10*time.Second), nothing)
		}))
		for _, result := range both {
			w.must(<-result)
		}
	})
}

func TestWaitersLeaveThePoolToTheHolder(t *testing.T) {
	for _, kind := range []string{"DoTx", "DoConn"} {
		for _, keys := range []int{1, 15} {
			t.Run(fmt.Sprint(kind, " on ", keys), func(t *testing.T) {
				inWorld(t, func(w world) {
					locker, db := w.process(), w.db()
					db.SetMaxOpenConns(10)
					var results []<-chan error
					for i := range 60 {
						name := fmt.Sprint(i % keys)
						if i < keys {
							time.AfterFunc(time.Duration(i+5)*time.Second, w.fake.Name(name).Hold())
						}
						results = append(results, start(func() error { return around(w.ctx, locker, db, kind, advisory.Name(name), db.PingContext) }))
					}
					if time.Sleep(time.Second + time.Microsecond); db.Stats().InUse > 2 {
						w.Errorf("waiters have %d connections of 10", db.Stats().InUse)
					}
					w.fake.Name("0").WaitQueued(w, 60/keys)
					for _, result := range results {
						w.must(<-result)
					}
				})
			})
		}
	}
}

func TestWaitForAConnectionIsBoundedAndEndsAtClose(t *testing.T) {
	for _, kind := range []string{"DoTx", "DoConn"} {
		inWorld(t, func(w world) {
			locker, db := w.process(), w.db()
			db.SetMaxOpenConns(2)
			defer w.begin(db).Rollback()
			defer w.begin(db).Rollback()
			call := func() error { return around(w.ctx, locker, db, kind, advisory.Name("job"), nothing) }
			began := time.Now()
			if err := call(); err == nil || errors.Is(err, advisory.ErrBusy) || time.Since(began) != lease {
				w.Errorf("%s got %v after %v", kind, err, time.Since(began))
			}
			done := start(call)
			w.takesAtMost(0, locker.Close)
			w.wantIs(<-done, advisory.ErrClosed)
		})
	}
}

func TestOnlyAStreamOfCallsKeepsAConnection(t *testing.T) {
	inWorld(t, func(w world) {
		net := w.network()
		net.roundTrip.Store(int64(time.Millisecond))
		locker := w.processOn(net)
		w.fake.Name("busy").Hold()
		for _, r := range []advisory.Request{
			advisory.Name("job"), advisory.Name("busy").Within(0), advisory.Name("busy", "job").Within(0),
			advisory.Name("busy").Within(time.Second), advisory.Slot("pool", 3),
		} {
			if err := locker.Do(w.ctx, r, nothing); net.open.Load() != 0 {
				w.Errorf("a call that ended with %v left %d connections pinned", err, net.open.Load())
			}
		}
		before := net.connects.Load()
		for range 1000 {
			w.must(locker.Do(w.ctx, advisory.Name("job"), nothing))
		}
		if time.Sleep(time.Second); net.connects.Load()-before > 16 || net.open.Load() != 0 {
			w.Errorf("a stream made %d connections and left %d", net.connects.Load()-before, net.open.Load())
		}
	})
}

func TestWaiterThatOnlyPollsIsServed(t *testing.T) {
	job := advisory.Name("job")
	for rivals, keepBusy := range map[string]func(world){
		"readers in one process": func(w world) {
			readers := w.process()
			for range 2 {
				w.keepBusy(readers, job.Shared(), 100*time.Millisecond)
				time.Sleep(50 * time.Millisecond)
			}
		},
		"three processes in the queue": func(w world) {
			for range 3 {
				w.keepBusy(w.process(), job, 50*time.Millisecond)
			}
		},
	} {
		for _, kind := range []string{"Lead", "Do", "DoConn"} {
			t.Run(kind+" behind "+rivals, func(t *testing.T) {
				inWorld(t, func(w world) {
					net := w.network()
					if kind == "Do" {
						net.poolSize = 3
					}
					locker := w.processOn(net)
					w.lock(locker, advisory.Name("takes the only connection"))
					keepBusy(w)
					time.Sleep(time.Second)
					ctx, cancel := context.WithTimeout(w.ctx, 10*time.Second)
					defer cancel()
					w.must(around(ctx, locker, w.db(), kind, job, nothing))
				})
			})
		}
	}
}

func TestCallerInLineForItsKeyKeepsNoSeatOnTheServer(t *testing.T) {
	inWorld(t, func(w world) {
		locker, db, job, one := w.process(), w.db(), advisory.Name("job"), advisory.Key(keys.Int64(1))
		db.SetMaxOpenConns(6) // one seat
		w.fake.Key(keys.Int64(1)).Hold()
		for _, r := range []advisory.Request{one, advisory.Key(keys.Int64(1), keys.Int64(2)), one} {
			done := start(func() error { return around(w.ctx, locker, db, "DoTx", r, nothing) })
			w.Cleanup(func() { <-done })
		}
		for range 3 {
			w.keepBusy(w.process(), job, 50*time.Millisecond)
		}
		time.Sleep(2 * time.Second)
		w.must(around(w.ctx, locker, db, "DoTx", job.Within(10*time.Second), nothing))
	})
}

func TestReadersThatWaitForSomethingElseAreNoDeadlock(t *testing.T) {
	job := advisory.Name("job")
	inWorld(t, func(w world) { // the pause after a promotion
		w.fake.Failover()
		locker := w.process()
		w.must(around(w.ctx, locker, w.db(), "DoTx", job.Shared(), func(ctx context.Context) error { return locker.Do(ctx, job.Shared(), nothing) }))
	})
	inWorld(t, func(w world) { // a writer, after the ancestor has left
		locker := w.process()
		outer := w.lock(locker, job.Shared())
		time.AfterFunc(5*time.Second, w.fake.Name("job").Hold())
		done := start(func() error {
			return around(context.WithoutCancel(outer.Context()), locker, w.db(), "DoTx", job.Shared(), nothing)
		})
		w.must(errors.Join(outer.Unlock(), <-done))
	})
	for _, ends := range [][2]int64{{1, 3}, {3, 1}} {
		inWorld(t, func(w world) { // another of their keys
			x, y, z := keys.Int64(ends[0]), keys.Int64(2), keys.Int64(ends[1])
			a, b := w.process(), w.process()
			time.AfterFunc(5*time.Second, w.fake.Key(y).Hold())
			first := start(func() error {
				return a.Do(w.ctx, advisory.Key(x), func(ctx context.Context) error {
					return around(ctx, a, w.db(), "DoTx", advisory.Key(y, z).Shared(), nothing)
				})
			})
			w.must(b.Do(w.ctx, advisory.Key(z).Shared(), func(ctx context.Context) error { return b.Do(ctx, advisory.Key(x), nothing) }))
			w.must(<-first)
		})
	}
}

// fillingPooler has room for the first transaction, and keeps each later one for a second.
type fillingPooler struct {
	advisory.Beginner
	queue time.Duration
}

func (p *fillingPooler) BeginTx(ctx context.Context, opts *sql.TxOptions) (*sql.Tx, error) {
	time.Sleep(p.queue + time.Millisecond)
	p.queue = time.Second
	return p.Beginner.BeginTx(ctx, opts)
}

func TestTransactionThatQueuedAtAPoolerSeldomWaitsThere(t *testing.T) {
	inWorld(t, func(w world) {
		net, db := w.network(), w.db()
		locker, release := w.processOn(net), w.fake.Name("job").Hold()
		done := start(func() error {
			return locker.DoTx(w.ctx, &fillingPooler{Beginner: db}, advisory.Name("job"), func(context.Context, *sql.Tx) error { return nil })
		})
		time.Sleep(2 * time.Second)
		early := net.txWaits.Load()
		time.Sleep(time.Minute)
		if late := net.txWaits.Load(); early != 0 || late == 0 || late > 6 {
			w.Errorf("it waited on the server %d times at first and %d in a minute, want never and a few", early, late)
		}
		release()
		w.must(<-done)
	})
}
