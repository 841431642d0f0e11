package advisory_test

import (
	"context"
	"database/sql"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/lockkit/lockkit/advisory"
	"github.com/lockkit/lockkit/internal/sidekey"
	"github.com/lockkit/lockkit/keys"
)

// Waiters that only poll, and what the others give up for them.

func working(d time.Duration) func(context.Context) error {
	return func(context.Context) error {
		time.Sleep(d)
		return nil
	}
}

// poller is a process whose one link cannot wait, since it holds a lock.
func (w world) poller(roundTrip time.Duration) *advisory.Locker {
	net := w.network()
	net.poolSize = 2
	locker := w.processOn(net)
	w.lock(locker, advisory.Name("mine"))
	net.roundTrip.Store(int64(roundTrip))
	return locker
}

// repeat runs step until the test ends.
func (w world) repeat(step func()) {
	var group sync.WaitGroup
	w.Cleanup(group.Wait)
	group.Go(func() {
		for w.ctx.Err() == nil {
			step()
		}
	})
}

// keepBusyInTx has several processes take r in one transaction after another.
func (w world) keepBusyInTx(processes int, r advisory.Request) {
	db := w.db()
	for range processes {
		locker := w.process()
		w.repeat(func() { _ = around(w.ctx, locker, db, "DoTx", r, working(21*time.Millisecond)) })
	}
	time.Sleep(10 * time.Millisecond)
}

// Its polls are too far apart to meet the moment for which a busy key is left free.
func TestDistantPollerIsServedDespiteABusyProcess(t *testing.T) {
	inWorld(t, func(w world) {
		locker, other := w.poller(100*time.Millisecond), w.process()
		w.keepBusy(other, advisory.Name("job"), 20*time.Millisecond)
		w.keepBusy(other, advisory.Name("job"), 20*time.Millisecond)
		for range 10 {
			time.Sleep(5 * time.Second)
			w.servedWithin(4*time.Second, locker, "job")
		}
	})
}

// A connection that is slow to come looks like a full pooler, where waiters only poll.
func TestProcessesThatConnectSlowlyDoNotStarveEachOther(t *testing.T) {
	for _, roundTrip := range []time.Duration{time.Millisecond, 30 * time.Millisecond} {
		for _, poolSize := range []int{2, 20} {
			t.Run(fmt.Sprint(roundTrip, " pool=", poolSize), func(t *testing.T) {
				inWorld(t, func(w world) {
					longestWait, ends := 4*time.Second+200*roundTrip, time.Now().Add(20*time.Second)
					var callers sync.WaitGroup
					for range 2 {
						net := w.network()
						net.poolSize, net.connectTime = poolSize, 250*time.Millisecond
						net.roundTrip.Store(int64(roundTrip))
						locker := w.processOn(net)
						for i := range 16 {
							callers.Go(func() { w.takeUntil(ends, locker, advisory.Name(fmt.Sprint(i/2)).Within(longestWait)) })
						}
						time.Sleep(7 * time.Millisecond)
					}
					callers.Wait()
				})
			})
		}
	}
}

// The same holds for a transaction that is slow to reach the server, and busy transactions never leave a key free.
func TestSlowTransactionIsServedDespiteBusyOnes(t *testing.T) {
	inWorld(t, func(w world) {
		net, job := w.network(), advisory.Name("job")
		time.AfterFunc(3*time.Second, w.fake.Name("job").Hold())
		w.keepBusyInTx(2, job)
		net.txStall.Store(int64(time.Millisecond))
		time.AfterFunc(700*time.Millisecond, func() { net.txStall.Store(int64(300 * time.Millisecond)) })
		w.must(around(w.ctx, w.processOn(net), w.db(), "DoTx", job.Within(15*time.Second), nothing))
		if slice := time.Duration(net.lastTxWait.Load()); slice > 500*time.Millisecond {
			w.Errorf("it asked to wait %v, through what may be a full pooler", slice)
		}
	})
}

func (w world) takeUntil(ends time.Time, locker *advisory.Locker, r advisory.Request) {
	for time.Now().Before(ends) {
		if err := locker.Do(w.ctx, r, working(20*time.Millisecond)); err != nil {
			w.Error(err)
			return
		}
	}
}

func TestOneSlowTryDoesNotLeaveATransactionPolling(t *testing.T) {
	inWorld(t, func(w world) {
		net, job := w.network(), advisory.Name("job")
		w.keepBusyInTx(7, job)
		net.txStall.Store(int64(250 * time.Millisecond))
		time.AfterFunc(100*time.Millisecond, func() { net.txStall.Store(int64(time.Millisecond)) })
		w.must(around(w.ctx, w.processOn(net), w.db(), "DoTx", job.Within(time.Second), nothing))
	})
}

func TestWaitForTheApplicationsOwnPoolIsNoSignOfAPooler(t *testing.T) {
	inWorld(t, func(w world) {
		const query = 300 * time.Millisecond
		net, db, job := w.network(), w.db(), advisory.Name("job")
		db.SetMaxOpenConns(4)
		for range 4 {
			w.repeat(func() {
				if conn, err := db.Conn(w.ctx); err == nil {
					time.Sleep(time.Until(time.Now().Truncate(query).Add(query)))
					_ = conn.Close()
					time.Sleep(time.Millisecond)
				}
			})
		}
		w.keepBusyInTx(2, job)
		net.txStall.Store(int64(2 * time.Millisecond))
		w.must(w.processOn(net).DoTx(w.ctx, db, job.Within(2*time.Second), func(context.Context, *sql.Tx) error { return nil }))
	})
}

func TestCallsInAHurryDoNotSitOutALongRest(t *testing.T) {
	job := advisory.Name("job")
	for name, r := range map[string]advisory.Request{"try": job.Within(0), "short wait": job.Within(10 * time.Millisecond)} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w world) {
				busy := w.process()
				w.keepBusy(busy, job, 20*time.Millisecond)
				w.keepBusy(busy, job, 20*time.Millisecond)
				w.keepBusy(w.poller(200*time.Millisecond), job, 0)
				for range 1000 {
					time.Sleep(7 * time.Millisecond)
					w.takesAtMost(100*time.Millisecond, func() error {
						_ = busy.Do(w.ctx, r, nothing) // granted or busy
						return nil
					})
				}
			})
		})
	}
}

// The plea is that of a process that has frozen.
func TestDeadlineDoesNotPassWhileAKeyRests(t *testing.T) {
	inWorld(t, func(w world) {
		locker, job := w.process(), keys.Int64(1)
		w.lock(w.process(), advisory.Key(sidekey.Plea(job)).Shared())
		for range 500 {
			ctx, cancel := context.WithTimeout(w.ctx, 400*time.Millisecond)
			w.must(locker.Do(ctx, advisory.Key(job), working(20*time.Millisecond)))
			cancel()
		}
	})
}

func TestBusyReadersDoNotYieldToEachOther(t *testing.T) {
	inWorld(t, func(w world) {
		for range 16 {
			net := w.network()
			net.roundTrip.Store(int64(time.Millisecond))
			locker := w.processOn(net)
			w.repeat(func() {
				w.takesAtMost(100*time.Millisecond, func() error {
					_ = locker.Do(w.ctx, advisory.Name("job").Shared(), working(50*time.Millisecond)) // it ends with the test
					return nil
				})
			})
		}
		time.Sleep(10 * time.Second)
	})
}

func TestReaderThatPollsRefusesNoOtherReader(t *testing.T) {
	inWorld(t, func(w world) {
		far, near, read := w.poller(20*time.Millisecond), w.process(), advisory.Name("job").Shared()
		release := w.fake.Name("job").Hold()
		done := start(func() error { return far.Do(w.ctx, read, nothing) })
		time.Sleep(2 * time.Second)
		release()
		w.lock(near, read)
		time.Sleep(3 * time.Millisecond)
		w.must(near.TryDo(w.ctx, read, nothing))
		w.must(<-done)
	})
}
