package advisory_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/lockkit/lockkit/advisory"
)

const (
	grace     = time.Second
	lease     = 15 * time.Second
	heartbeat = 250 * time.Millisecond
)

// successors are the session-level ways to wait for the lock "job#0".
var successors = map[string]func(w world, l *advisory.Locker, fn func(context.Context) error) error{
	"Do": func(w world, l *advisory.Locker, fn func(context.Context) error) error {
		return l.Do(w.ctx, advisory.Name("job#0"), fn)
	},
	"reader": func(w world, l *advisory.Locker, fn func(context.Context) error) error {
		return l.Do(w.ctx, advisory.Name("job#0", "other").Shared(), fn)
	},
	"Lead": func(w world, l *advisory.Locker, fn func(context.Context) error) error {
		return l.Lead(w.ctx, advisory.Name("job#0"), fn)
	},
	"Slot": func(w world, l *advisory.Locker, fn func(context.Context) error) error {
		return l.Do(w.ctx, advisory.Slot("job", 1), fn)
	},
	"Session": func(w world, l *advisory.Locker, fn func(context.Context) error) error {
		return around(w.ctx, l, nil, "Session", advisory.Name("job#0"), fn)
	},
}

// succession returns how long after event a call that was waiting starts.
func (w world) succession(kind string, l *advisory.Locker, after time.Duration, event func()) time.Duration {
	w.Helper()
	var started time.Time
	done := start(func() error {
		return successors[kind](w, l, func(context.Context) error {
			started = time.Now()
			return nil
		})
	})
	w.fake.Name("job#0").WaitQueued(w, 1)
	time.Sleep(after)
	began := time.Now()
	event()
	w.must(<-done)
	return started.Sub(began)
}

func (w world) wantBetween(what string, got, least, most time.Duration) {
	w.Helper()
	if got < least || got > most {
		w.Errorf("%s took %v, want %v to %v", what, got, least, most)
	}
}

func TestWaiterPausesAfterADeathAndNotAfterARelease(t *testing.T) {
	for kind := range successors {
		for _, local := range []bool{false, true} {
			t.Run(fmt.Sprint(kind, " local=", local), func(t *testing.T) {
				for _, after := range []time.Duration{0, 499 * time.Millisecond, time.Minute} {
					inWorld(t, func(w world) {
						waiter, holder := w.process(), w.process()
						if local {
							holder = waiter
						}
						lock := w.lock(holder, advisory.Name("job#0"))
						took := w.succession(kind, waiter, after, func() { w.must(lock.Unlock()) })
						w.wantBetween("a clean hand-over", took, 0, heartbeat)

						w.lock(holder, advisory.Name("job#0"))
						took = w.succession(kind, waiter, after, func() { w.fake.Name("job#0").Drop(w) })
						w.wantBetween("a hand-over after a death", took, grace, grace+2*heartbeat)
					})
				}
			})
		}
	}
}

func TestGraceSurvivesAnInterloperAndAnOutage(t *testing.T) {
	for name, also := range map[string]func(w world, net *network){
		"a caller that never saw the holder": func(w world, _ *network) { w.must(w.process().TryDo(w.ctx, advisory.Name("job#0"), nothing)) },
		"refused connections": func(_ world, net *network) {
			net.refusing.Store(true)
			time.AfterFunc(600*time.Millisecond, func() { net.refusing.Store(false) })
		},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w world) {
				net := w.network()
				w.fake.Name("job#0").Hold()
				took := w.succession("Lead", w.processOn(net), time.Millisecond, func() {
					w.fake.Name("job#0").Drop(w)
					also(w, net)
				})
				w.wantBetween("the hand-over", took, grace, 2*grace)
			})
		})
	}
}

func TestKeyIsKeptThroughTheGraceThoughItsCallerLeaves(t *testing.T) {
	for _, kind := range []string{"Do", "Session"} {
		inWorld(t, func(w world) {
			locker, job := w.process(), advisory.Name("job")
			take := func(r advisory.Request) error { return locker.Do(w.ctx, r, nothing) }
			if kind == "Session" {
				session, err := locker.Session(w.ctx)
				w.must(err)
				take = func(r advisory.Request) error { return session.Lock(w.ctx, r) }
			}
			w.fake.Name("job").Hold()
			done := start(func() error { return take(job.Within(grace / 2)) })
			w.fake.Name("job").Drop(w)
			w.wantIs(<-done, advisory.ErrBusy)
			w.wantIs(take(job.Within(0)), advisory.ErrBusy)
			w.wantIs(w.process().TryDo(w.ctx, job, nothing), advisory.ErrBusy)
			time.Sleep(grace)
			w.fake.AssertFree(w)
		})
	}
}

func TestWaiterOutlastsAPoolerThatDoesNotAnswer(t *testing.T) {
	inWorld(t, func(w world) {
		net := w.network()
		release := w.fake.Name("job#0").Hold()
		took := w.succession("Do", w.processOn(net), 0, func() {
			net.poolFull.Store(true)
			time.Sleep(10 * lease)
			release()
			net.poolFull.Store(false)
		})
		w.wantBetween("the wait", took, 10*lease, 12*lease)
	})
}

func TestWaiterGivesUpOnAServerThatKeepsRefusing(t *testing.T) {
	inWorld(t, func(w world) {
		net := w.network()
		locker := w.processOn(net)
		w.fake.Name("job").Hold()
		done := start(func() error { return locker.Do(w.ctx, advisory.Name("job"), nothing) })
		net.refusing.Store(true)
		w.takesAtMost(3*time.Second, func() error {
			w.wantIs(<-done, errRefused)
			return nil
		})
	})
}

func TestHolderOnTheOldPrimaryIsToldBeforeTheNewOneGrants(t *testing.T) {
	for kind := range successors {
		if kind == "Session" {
			continue // it is lost with the old primary
		}
		t.Run(kind, func(t *testing.T) {
			inWorld(t, func(w world) {
				lock := w.lock(w.process(), advisory.Name("job#0"))
				var told time.Duration
				took := w.succession(kind, w.process(), time.Minute, func() {
					moved := time.Now()
					w.fake.Failover()
					<-lock.Context().Done()
					told = time.Since(moved)
				})
				w.wantIs(lock.Unlock(), advisory.ErrLost)
				w.wantBetween("telling the holder", told, 0, lease/4)
				w.wantBetween("the hand-over", took, lease, lease+2*grace)
			})
		})
	}
}

func TestNoTryIsBusyOrGrantedDuringThePause(t *testing.T) {
	inWorld(t, func(w world) {
		promoted := time.Now()
		w.fake.Failover()
		locker, db, job := w.process(), w.db(), advisory.Name("job")
		_, each := locker.TryEach(w.ctx, job)
		for i, err := range []error{
			each,
			locker.TryDo(w.ctx, job, nothing),
			locker.TryDo(w.ctx, advisory.Slot("pool", 3), nothing),
			locker.Do(w.ctx, job.Within(time.Second), nothing),
			locker.Do(w.ctx, advisory.Name("a", "b").Within(time.Second), nothing),
			locker.Do(w.ctx, advisory.Slot("pool", 3).Within(time.Second), nothing),
			around(w.ctx, locker, db, "Session", job.Within(0), nothing),
			around(w.ctx, locker, db, "Session", job.Within(time.Second), nothing),
		} {
			if err == nil || errors.Is(err, advisory.ErrBusy) {
				w.Errorf("call %d got %v", i, err)
			}
		}
		w.takesAtMost(0, func() error {
			return errors.Join(
				around(w.ctx, locker, db, "DoTx", job, nothing),
				around(w.ctx, locker, db, "DoConn", job, nothing),
				w.process(advisory.WithGrace(0)).TryDo(w.ctx, job, nothing))
		})
		w.must(around(w.ctx, locker, db, "Session", job, nothing))
		w.wantBetween("the pause", time.Since(promoted), lease, lease)
	})
}

func TestWriterBehindALocalReaderPausesForOneThatDiedElsewhere(t *testing.T) {
	inWorld(t, func(w world) {
		locker, job := w.process(), advisory.Name("job#0")
		w.lock(w.process(), job.Shared())
		remote, err := locker.Inspect(w.ctx, job)
		w.must(err)
		local := w.lock(locker, job.Shared())
		took := w.succession("Do", locker, time.Minute, func() {
			w.fake.Terminate(remote[0].PID)
			w.must(local.Unlock())
		})
		w.wantBetween("the hand-over", took, grace, grace+heartbeat)
	})
}

func TestCallersInLineForASlotDoNotMakeThePauseLookBusy(t *testing.T) {
	inWorld(t, func(w world) {
		w.fake.Failover()
		locker, slot := w.process(), advisory.Slot("pool", 3)
		wait := func() error { return locker.Do(w.ctx, slot, nothing) }
		first, second := start(wait), start(wait)
		if err := locker.TryDo(w.ctx, slot, nothing); err == nil || errors.Is(err, advisory.ErrBusy) {
			w.Errorf("a try got %v", err)
		}
		w.must(errors.Join(<-first, <-second))
	})
}
