package advisory_test

import (
	"context"
	"database/sql"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lockkit/lockkit/advisory"
)

type recorder struct {
	mu     sync.Mutex
	events []string
}

func (r *recorder) observe(_ context.Context, e advisory.Event) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.events = append(r.events, fmt.Sprint(e.Op, " ", e.Kind, " ", e.Name, " ", e.Mode, " ", e.Waited, " ", e.Held))
}

func (r *recorder) want(w world, events ...string) {
	w.Helper()
	synctest.Wait()
	r.mu.Lock()
	defer r.mu.Unlock()
	if !slices.Equal(r.events, events) {
		w.Errorf("got events %q, want %q", r.events, events)
	}
	r.events = nil
}

func TestObserverSeesALocksLife(t *testing.T) {
	inWorld(t, func(w world) {
		var seen recorder
		locker, job := w.process(advisory.WithObserver(seen.observe)), advisory.Name("job").Shared()
		time.AfterFunc(3*time.Second, w.fake.Name("job").Hold())

		w.wantIs(locker.TryDo(w.ctx, job, nothing), advisory.ErrBusy)
		seen.want(w, "TryDo busy job shared 0s 0s")
		w.must(locker.Do(w.ctx, job, func(context.Context) error {
			time.Sleep(time.Second)
			return nil
		}))
		seen.want(w, "Do waiting job shared 0s 0s", "Do granted job shared 3s 0s", "Do released job shared 3s 1s")

		ended, cancel := context.WithCancel(w.ctx)
		cancel()
		w.wantIs(locker.Do(ended, job, nothing), context.Canceled)
		seen.want(w, "Do failed job shared 0s 0s")

		db := w.fake.OpenDB(nil)
		defer db.Close()
		w.must(locker.DoTx(w.ctx, db, job, func(context.Context, *sql.Tx) error { return nil }))
		seen.want(w, "DoTx granted job shared 0s 0s", "DoTx released job shared 0s 0s")
	})
}

func TestObserverHearsOfALossOnceAndWithoutAnUnlock(t *testing.T) {
	inWorld(t, func(w world) {
		var seen recorder
		locker := w.process(advisory.WithObserver(seen.observe))
		lock := w.lock(locker, advisory.Name("job"))
		w.fake.Name("job").Drop(w)
		<-lock.Context().Done()
		seen.want(w, "Lock granted job exclusive 0s 0s", "Lock lost job exclusive 0s 250ms")
		w.wantIs(lock.Unlock(), advisory.ErrLost)
		seen.want(w)
	})
}

func TestObserverPairsASessionsGrantsWithTheirEnds(t *testing.T) {
	inWorld(t, func(w world) {
		var seen recorder
		session, err := w.process(advisory.WithObserver(seen.observe)).Session(w.ctx)
		w.must(err)
		job := advisory.Name("job")
		w.must(session.Lock(w.ctx, job))
		time.Sleep(time.Second)
		w.must(session.TryLock(w.ctx, job))
		w.must(session.Unlock(job))
		w.fake.Name("job").Drop(w)
		<-session.Context().Done()
		w.wantIs(session.Close(), advisory.ErrLost)
		seen.want(w, "Session.Lock granted job exclusive 0s 0s", "Session.TryLock granted job exclusive 0s 0s",
			"Session.TryLock released job exclusive 0s 0s", "Session.Lock lost job exclusive 0s 1.25s")
	})
}

func TestObserverMayCallTheLocker(t *testing.T) {
	inWorld(t, func(w world) {
		var (
			locker *advisory.Locker
			kinds  []advisory.EventKind
		)
		locker = w.process(advisory.WithObserver(func(_ context.Context, e advisory.Event) {
			if e.Name == "job" {
				w.must(locker.Do(w.ctx, advisory.Name("audit"), nothing))
				kinds = append(kinds, e.Kind)
			}
		}))
		time.AfterFunc(time.Second, w.fake.Name("job").Hold())
		w.must(locker.Do(w.ctx, advisory.Name("job"), nothing))
		if !slices.Equal(kinds, []advisory.EventKind{advisory.Waiting, advisory.Granted, advisory.Released}) {
			w.Errorf("got %v", kinds)
		}
	})
}

func TestObserverMayUnlockWhatWasLost(t *testing.T) {
	inWorld(t, func(w world) {
		locks, unlocked := make(chan *advisory.Lock, 1), make(chan error)
		locks <- w.lock(w.process(advisory.WithObserver(func(_ context.Context, e advisory.Event) {
			if e.Kind == advisory.Lost {
				unlocked <- (<-locks).Unlock()
			}
		})), advisory.Name("job"))
		w.fake.Name("job").Drop(w)
		w.wantIs(<-unlocked, advisory.ErrLost)
	})
}

func TestObserverThatPanicsLeaksNothing(t *testing.T) {
	for _, kind := range []advisory.EventKind{advisory.Waiting, advisory.Granted} {
		inWorld(t, func(w world) {
			locker := w.process(advisory.WithObserver(func(_ context.Context, e advisory.Event) {
				if e.Kind == kind {
					panic(kind)
				}
			}))
			time.AfterFunc(time.Second, w.fake.Name("b").Hold())
			defer func() {
				if p := recover(); p != kind {
					w.Errorf("recovered %v, want %v", p, kind)
				}
				time.Sleep(time.Second)
				w.fake.AssertFree(w)
			}()
			w.lock(locker, advisory.Name("a", "b", "c"))
		})
	}
}

func TestLogObserver(t *testing.T) {
	inWorld(t, func(w world) {
		var out strings.Builder
		locker := w.process(advisory.WithObserver(advisory.LogObserver(slog.New(slog.NewTextHandler(&out, nil)))))
		w.must(locker.Do(w.ctx, advisory.Name("quiet"), nothing))
		defer w.fake.Name("job").Hold()()
		w.wantIs(locker.TryDo(w.ctx, advisory.Name("job"), nothing), advisory.ErrBusy)
		if text := out.String(); strings.Count(text, "\n") != 1 || !strings.Contains(text, `level=INFO msg="lock busy" op=TryDo name=job key=`) {
			w.Errorf("logged %q", text)
		}
	})
}
