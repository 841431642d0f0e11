package advisory_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lockkit/lockkit/advisory"
	"github.com/lockkit/lockkit/keys"
)

func TestBusyMeansThatTheCallbackDidNotRun(t *testing.T) {
	for _, kind := range []string{"Do", "DoTx", "DoConn", "Lead"} {
		t.Run(kind, func(t *testing.T) {
			inWorld(t, func(w world) {
				locker, mine := w.process(), &fs.PathError{Op: "open", Err: fs.ErrNotExist}
				w.fake.Name("b").Hold()
				err := around(w.ctx, locker, w.db(), kind, advisory.Name("a"), func(ctx context.Context) error {
					return fmt.Errorf("step two: %w, %w", locker.TryDo(ctx, advisory.Name("b"), nothing), mine)
				})
				if errors.Is(err, advisory.ErrBusy) {
					w.Errorf("a job that was half done looks skipped: %v", err)
				}
				w.wantIs(err, fs.ErrNotExist)
				if got, ok := errors.AsType[*fs.PathError](err); !ok || got != mine || !strings.Contains(err.Error(), "step two") {
					w.Errorf("the rest of the callback's error is lost: %v", err)
				}
			})
		})
	}
}

func TestSessionsRequestStaysWholeThroughAnotherGoroutinesRelease(t *testing.T) {
	first, second := keys.Int64(1), keys.Int64(2)
	for name, release := range map[string]func(*advisory.Session) error{
		"UnlockAll": (*advisory.Session).UnlockAll,
		"Unlock":    func(s *advisory.Session) error { return s.Unlock(advisory.Key(first)) },
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w world) {
				session, err := w.process().Session(w.ctx)
				w.must(err)
				free := w.fake.Key(second).Hold()
				locking := start(func() error { return session.Lock(w.ctx, advisory.Key(first, second)) })
				if err := release(session); name == "Unlock" {
					w.wantIs(err, advisory.ErrNotHeld)
				}
				free()
				w.must(<-locking)
				w.wantIs(w.process().TryDo(w.ctx, advisory.Key(first), nothing), advisory.ErrBusy)
				w.must(session.Unlock(advisory.Key(first, second)))
				w.fake.AssertFree(w)
			})
		})
	}
}

func TestObserverThatPanicsLeaksNothingInAnyCall(t *testing.T) {
	for _, on := range []advisory.EventKind{advisory.Waiting, advisory.Granted} {
		for _, kind := range []string{"Do", "DoTx", "DoConn", "open Session"} {
			t.Run(fmt.Sprint(kind, " ", on), func(t *testing.T) {
				inWorld(t, func(w world) {
					db, r := w.db(), advisory.Key(keys.Int64(1), keys.Int64(2))
					locker := w.process(advisory.WithObserver(func(_ context.Context, e advisory.Event) {
						if e.Kind == on {
							panic("observer")
						}
					}))
					session, err := locker.Session(w.ctx)
					w.must(err)
					time.AfterFunc(time.Second, w.fake.Key(keys.Int64(2)).Hold())
					defer func() {
						if recover() != "observer" {
							w.Error("the panic did not reach the caller")
						}
						w.fake.AssertFree(w)
						if n := db.Stats().InUse; n > 0 {
							w.Errorf("%d connections are in use", n)
						}
						w.takesAtMost(time.Second, locker.Close)
					}()
					if kind == "open Session" {
						_ = session.Lock(w.ctx, r)
					} else {
						_ = around(w.ctx, locker, db, kind, r, nothing)
					}
				})
			})
		}
	}
}

func TestLeadersErrorStandsOnlyIfTheLockOutlivesIt(t *testing.T) {
	inWorld(t, func(w world) {
		terms, failure := 0, errors.New("the database system is shutting down")
		err := w.process().Lead(w.ctx, advisory.Name("leader"), func(context.Context) error {
			if terms++; terms == 1 {
				time.AfterFunc(200*time.Millisecond, func() { w.fake.Name("leader").Drop(w) })
			}
			return failure
		})
		if err != failure || terms != 2 {
			w.Errorf("Lead ended with %v after %d terms, want its error after 2", err, terms)
		}
	})
}

func TestCloseSaysAtOnceThatItCannotKeepAMinimumHold(t *testing.T) {
	for _, released := range []bool{true, false} {
		inWorld(t, func(w world) {
			locker, err := advisory.New(w.fake)
			w.must(err)
			if lock := w.lock(locker, advisory.Name("cron").HoldAtLeast(14*time.Minute)); released {
				w.must(lock.Unlock())
			}
			w.takesAtMost(0, func() error {
				err = locker.Close()
				return nil
			})
			if err == nil || !strings.Contains(err.Error(), `"cron"`) || !strings.Contains(err.Error(), "14m0s of its HoldAtLeast") {
				w.Errorf("Close returned %v", err)
			}
			w.fake.AssertFree(w)
		})
	}
}

func TestNestedReaderBehindAWriterEndsThoughConnectingIsSlow(t *testing.T) {
	inWorld(t, func(w world) {
		net, db, job := w.network(), w.db(), advisory.Name("job")
		net.connectTime = 3 * time.Second
		locker := w.processOn(net)
		var writer <-chan error
		w.must(around(w.ctx, locker, db, "DoTx", job.Shared(), func(ctx context.Context) error {
			writer = start(func() error { return around(w.ctx, locker, db, "LockTx", job, nothing) })
			w.wantIs(locker.Do(ctx, job.Shared().Within(time.Minute), nothing), advisory.ErrDeadlock)
			return nil
		}))
		w.must(<-writer)
		synctest.Wait()
	})
}

func TestTryEachOfNoNamesTakesNothing(t *testing.T) {
	inWorld(t, func(w world) {
		locker := w.process()
		for _, r := range []advisory.Request{advisory.Name(), advisory.Key(), advisory.All(), advisory.Name().Shared()} {
			if locks, err := locker.TryEach(w.ctx, r); len(locks) != 0 || err != nil {
				w.Errorf("got %v, %v", locks, err)
			}
		}
	})
}
