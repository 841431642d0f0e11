package advisory_test

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/lockkit/lockkit/advisory"
)

// keepBusy has a goroutine take r again and again until the test ends.
func (w world) keepBusy(locker *advisory.Locker, r advisory.Request, hold time.Duration) {
	var group sync.WaitGroup
	w.Cleanup(group.Wait)
	group.Go(func() {
		for w.ctx.Err() == nil {
			_ = locker.Do(w.ctx, r, func(context.Context) error {
				time.Sleep(hold)
				return nil
			})
		}
	})
}

func (w world) servedWithin(d time.Duration, locker *advisory.Locker, name string) {
	w.Helper()
	w.must(locker.Do(w.ctx, advisory.Name(name).Within(d), nothing))
}

// Its goroutines share a connection, so the server shows one holder throughout.
func TestBusyProcessThatLooksSteadyStarvesNobody(t *testing.T) {
	for name, occupy := range map[string]func(w world, net *network) *advisory.Locker{
		"every connection free": func(w world, net *network) *advisory.Locker { return w.processOn(net) },
		"one of two free": func(w world, net *network) *advisory.Locker {
			net.poolSize = 4
			locker := w.processOn(net)
			w.lock(locker, advisory.Name("mine"))
			return locker
		},
		"one of four free": func(w world, net *network) *advisory.Locker {
			locker := w.processOn(net)
			for _, name := range []string{"x", "y", "z"} {
				time.AfterFunc(100*time.Millisecond, w.fake.Name(name).Hold())
				w.lock(locker, advisory.Name(name))
			}
			return locker
		},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w world) {
				locker, other := occupy(w, w.network()), w.process()
				w.keepBusy(other, advisory.Name("job"), 1700*time.Millisecond)
				w.keepBusy(other, advisory.Name("job"), 1700*time.Millisecond)
				time.Sleep(100 * time.Millisecond)
				w.servedWithin(10*time.Second, locker, "job")
			})
		})
	}
}

// Its polls are too far apart to meet the moment for which a busy key is left free.
func TestDistantPollerIsServedDespiteABusyProcess(t *testing.T) {
	inWorld(t, func(w world) {
		net := w.network()
		net.poolSize = 2 // one link, which cannot wait while it holds a lock
		net.roundTrip.Store(int64(100 * time.Millisecond))
		locker, other := w.processOn(net), w.process()
		w.lock(locker, advisory.Name("mine"))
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
		net, db, job := w.network(), w.fake.OpenDB(nil), advisory.Name("job")
		defer db.Close()
		slow, busy := w.processOn(net), w.process()
		time.AfterFunc(3*time.Second, w.fake.Name("job").Hold())
		ctx, stop := context.WithCancel(w.ctx)
		var callers sync.WaitGroup
		for range 2 {
			callers.Go(func() {
				for ctx.Err() == nil {
					_ = around(ctx, busy, db, "DoTx", job, func(context.Context) error {
						time.Sleep(20 * time.Millisecond)
						return nil
					})
				}
			})
		}
		net.txStall.Store(int64(time.Millisecond))
		time.AfterFunc(700*time.Millisecond, func() { net.txStall.Store(int64(300 * time.Millisecond)) })
		err := around(w.ctx, slow, db, "DoTx", job.Within(15*time.Second), nothing)
		stop()
		callers.Wait()
		w.must(err)
	})
}

func (w world) takeUntil(ends time.Time, locker *advisory.Locker, r advisory.Request) {
	for time.Now().Before(ends) {
		err := locker.Do(w.ctx, r, func(context.Context) error {
			time.Sleep(20 * time.Millisecond)
			return nil
		})
		if err != nil {
			w.Error(err)
			return
		}
	}
}

// lead returns when locker leads role, which it does until the test ends.
func (w world) lead(locker *advisory.Locker, role string) {
	leading := make(chan struct{})
	done := start(func() error {
		return locker.Lead(w.ctx, advisory.Name(role), func(ctx context.Context) error {
			close(leading)
			<-ctx.Done()
			return nil
		})
	})
	w.Cleanup(func() { <-done })
	<-leading
}

func TestStandbysThatWinLeaveAConnectionToWaitOn(t *testing.T) {
	inWorld(t, func(w world) {
		locker, other := w.process(), w.process()
		for i := range 6 {
			role := fmt.Sprint("role", i)
			time.AfterFunc(time.Minute+time.Millisecond, w.fake.Name(role).Hold())
			w.lead(locker, role)
		}
		w.keepBusy(other, advisory.Name("job"), 10*time.Millisecond)
		w.keepBusy(other, advisory.Name("job"), 10*time.Millisecond)
		time.Sleep(time.Millisecond)
		w.servedWithin(50*time.Millisecond, locker, "job")
	})
}

func TestReadersDoNotSlipBetweenAWritersSlices(t *testing.T) {
	inWorld(t, func(w world) {
		const hold = 20 * time.Second
		net := w.network()
		net.roundTrip.Store(int64(2 * time.Millisecond))
		writer, readers := w.processOn(net), w.processOn(net)
		for range 4 {
			w.keepBusy(readers, advisory.Name("job").Shared(), hold)
			time.Sleep(hold / 4)
		}
		w.servedWithin(2*hold, writer, "job")
	})
}

func TestSessionsWaitersDoNotDelayItsOtherCalls(t *testing.T) {
	inWorld(t, func(w world) {
		session, err := w.process().Session(w.ctx)
		w.must(err)
		mine, busy := advisory.Name("mine"), advisory.Name("busy")
		w.must(session.Lock(w.ctx, mine))
		w.fake.Name("busy").Hold()
		for range 16 {
			start(func() error { return session.Lock(w.ctx, busy) })
		}
		time.Sleep(time.Minute)
		w.takesAtMost(time.Second, func() error { return session.Unlock(mine) })
		w.takesAtMost(time.Second, func() error {
			w.wantIs(session.Lock(w.ctx, busy.Within(50*time.Millisecond)), advisory.ErrBusy)
			return nil
		})
	})
}

func TestNestedReaderBehindAWriterNeverHangs(t *testing.T) {
	for _, test := range []struct {
		outer, writer, inner string
		second               bool // the inner request has a free key too
		want                 error
	}{
		{"Do", "Do", "Do", false, nil},
		{"Do", "DoTx", "Do", false, nil},
		{"DoTx", "Do", "Do", false, nil},
		{"Session", "Do", "Do", true, nil},
		{"Do", "Session", "DoTx", false, nil},
		{"DoTx", "DoTx", "Do", false, nil},
		{"DoTx", "DoTx", "DoTx", true, nil},
		{"DoTx", "LockTx", "Do", false, advisory.ErrDeadlock},
		{"Do", "LockTx", "Session", false, advisory.ErrDeadlock},
		{"Do", "LockTx", "DoTx", false, advisory.ErrDeadlock},
		{"Do", "LockTx", "LockTx", false, advisory.ErrDeadlock},
		{"DoTx", "LockTx", "DoTx", true, advisory.ErrDeadlock},
	} {
		t.Run(fmt.Sprint(test.inner, " in ", test.outer, " behind ", test.writer), func(t *testing.T) {
			inWorld(t, func(w world) {
				locker, db := w.process(), w.fake.OpenDB(nil)
				defer db.Close()
				guard := func(ctx context.Context, kind string, r advisory.Request, fn func(context.Context) error) error {
					return around(ctx, locker, db, kind, r, fn)
				}
				job, nested := advisory.Name("job"), advisory.Name("job")
				if test.second {
					nested = advisory.Name("job", "other")
				}
				var writer <-chan error
				w.must(guard(w.ctx, test.outer, job.Shared(), func(ctx context.Context) error {
					writer = start(func() error { return guard(w.ctx, test.writer, job, nothing) })
					time.Sleep(100 * time.Millisecond)
					w.wantIs(guard(ctx, test.inner, nested.Shared().Within(time.Minute), nothing), test.want)
					return nil
				}))
				w.must(<-writer)
			})
		})
	}
}
