package advisory_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/lockkit/lockkit/advisory"
)

// keepBusy has a goroutine take r again and again until the test ends.
func (w world) keepBusy(locker *advisory.Locker, r advisory.Request, hold time.Duration) {
	w.repeat(func() { _ = locker.Do(w.ctx, r, working(hold)) })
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
