package memory_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lockkit/lockkit/advisory"
	"github.com/lockkit/lockkit/backend/memory"
	"github.com/lockkit/lockkit/keys/crc"
)

var job = advisory.Name("job")

func (f fixture) locker(opts ...advisory.Option) *advisory.Locker {
	f.Helper()
	locker, err := advisory.New(f.Backend, opts...)
	f.must(err)
	f.Cleanup(func() { locker.Close() })
	return locker
}

func (f fixture) lock(locker *advisory.Locker, r advisory.Request) *advisory.Lock {
	f.Helper()
	lock, err := locker.Lock(f.Context(), r)
	f.must(err)
	return lock
}

func (f fixture) wantFailure(r *recorder, parts ...string) {
	f.Helper()
	for _, part := range parts {
		if !strings.Contains(r.failure, part) {
			f.Errorf("failure %q lacks %q", r.failure, part)
		}
	}
}

func nothing(context.Context) error { return nil }

// eachCall runs test for each way to take a lock. take runs work under r.
func eachCall(t *testing.T, newFake func() *memory.Backend, test func(f fixture, take func(r advisory.Request, work func()) error)) {
	for _, name := range []string{"Do", "DoTx", "Session"} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				f := fixture{t, newFake()}
				ctx, locker, db := t.Context(), f.locker(), f.openDB()
				test(f, func(r advisory.Request, work func()) error {
					switch name {
					case "Do":
						return locker.Do(ctx, r, func(context.Context) error { work(); return nil })
					case "DoTx":
						return locker.DoTx(ctx, db, r, func(context.Context, *sql.Tx) error { work(); return nil })
					}
					session, err := locker.Session(ctx)
					if err != nil {
						return err
					}
					defer session.Close()
					if err := session.Lock(ctx, r); err != nil {
						return err
					}
					work()
					return session.Unlock(r)
				})
				f.AssertFree(t)
			})
		})
	}
}

func noWork() {}

func TestHoldForAnHour(t *testing.T) {
	eachCall(t, memory.New, func(f fixture, take func(advisory.Request, func()) error) {
		start := time.Now()
		time.AfterFunc(time.Hour, f.Name("job").HoldShared())
		f.must(take(job.Shared().Within(0), noWork))
		f.wantErr(take(job.Within(0), noWork), advisory.ErrBusy)
		f.must(take(job, noWork))
		if took := time.Since(start); took < time.Hour || took > time.Hour+time.Second {
			f.Errorf("granted after %v, want an hour", took)
		}
	})
}

func TestHoldQueuesAndTakesOver(t *testing.T) {
	inBubble(t, func(f fixture) {
		locker := f.locker(advisory.WithDeriver(crc.Unsigned))
		lock, control := f.lock(locker, job), f.Key(crc.Unsigned("job"))
		release := control.Hold()
		control.Drop(f)
		start := time.Now()
		<-lock.Context().Done()
		if took := time.Since(start); took > time.Second {
			f.Errorf("told after %v", took)
		}
		f.wantErr(context.Cause(lock.Context()), advisory.ErrLost)
		f.wantErr(lock.Unlock(), advisory.ErrLost)
		f.wantErr(locker.TryDo(f.Context(), job, nothing), advisory.ErrBusy)
		release()
		release()
		f.must(locker.TryDo(f.Context(), job, nothing))
	})
}

func TestDropFailsTheHolder(t *testing.T) {
	eachCall(t, memory.New, func(f fixture, take func(advisory.Request, func()) error) {
		err := take(job, func() { f.Name("job").Drop(f) })
		f.wantState(err, "57P01")
		if !strings.HasSuffix(f.T.Name(), "DoTx") {
			f.wantErr(err, advisory.ErrLost)
		}
		f.must(take(job, noWork))

		var r recorder
		f.Name("job").Drop(&r)
		f.wantFailure(&r, "nobody holds", `"job"`)
	})
}

func TestFailNextHitsTheNextCallAlone(t *testing.T) {
	for _, failure := range []error{errors.New("outage"), advisory.ErrLost, advisory.ErrDeadlock, context.Canceled} {
		t.Run(failure.Error(), func(t *testing.T) {
			eachCall(t, memory.New, func(f fixture, take func(advisory.Request, func()) error) {
				release := f.Name("job").Hold()
				older := make(chan error, 8)
				go func() { older <- take(job, noWork) }()
				f.Name("job").WaitQueued(f, 1)
				f.must(take(advisory.Name("other"), func() {
					second := errors.New("second")
					f.FailNext(failure)
					f.FailNext(second)
					time.Sleep(time.Minute) // of heartbeats, and of the older call's slices
					f.wantErr(take(job.Within(time.Second), noWork), failure)
					f.wantErr(take(advisory.Name("free"), noWork), second)
				}))
				release()
				f.must(<-older)
				f.must(take(job, noWork))
			})
		})
	}
}

func TestWaitQueuedCountsEachCallOnce(t *testing.T) {
	eachCall(t, memory.New, func(f fixture, take func(advisory.Request, func()) error) {
		const n = 20
		release := f.Name("job").Hold()
		results := make(chan error, n)
		for range n {
			go func() { results <- take(job, noWork) }()
		}
		f.Name("job").WaitQueued(f, n)
		var r recorder
		f.Name("job").WaitQueued(&r, n+1)
		f.wantFailure(&r, fmt.Sprint(n, " calls wait"), `"job"`)

		release()
		for range n {
			f.must(<-results)
		}
		f.Name("job").WaitQueued(&r, 1)
		f.wantFailure(&r, " 0 calls wait")
	})
}

func TestAssertFreeListsLeaks(t *testing.T) {
	inBubble(t, func(f fixture) {
		f.Name("not a leak").Hold()
		lock := f.lock(f.locker(), advisory.Key(exclusive(1).Key))
		tx := f.begin(f.openDB(), shared(2))
		var r recorder
		f.AssertFree(&r)
		f.wantFailure(&r, "key 1, exclusive, by a Lock", "key 2, shared, by an open transaction")
		f.must(errors.Join(lock.Unlock(), tx.Rollback()))
		f.AssertFree(f)
	})
}

// untouchable is a transaction that panics when used.
type untouchable struct{ advisory.Tx }

func TestAlways(t *testing.T) {
	eachCall(t, memory.Always, func(f fixture, take func(advisory.Request, func()) error) {
		f.must(take(job, func() { f.must(take(job.Within(0), noWork)) }))
		locker := f.locker()
		f.must(locker.LockTx(f.Context(), untouchable{}, job))
		if held, err := locker.Held(f.Context(), job); held || err != nil {
			f.Errorf("Held = %v, %v", held, err)
		}
	})
}

func TestNever(t *testing.T) {
	eachCall(t, memory.Never, func(f fixture, take func(advisory.Request, func()) error) {
		start := time.Now()
		f.wantErr(take(job.Shared().Within(0), noWork), advisory.ErrBusy)
		f.wantErr(take(job.Within(time.Minute), noWork), advisory.ErrBusy)
		if took := time.Since(start); took < time.Minute || took > time.Minute+time.Second {
			f.Errorf("refused after %v, want a minute", took)
		}
		locker := f.locker()
		f.wantErr(locker.TryLockTx(f.Context(), untouchable{}, job), advisory.ErrBusy)
		held, err := locker.Held(f.Context(), job)
		f.must(err)
		entries, err := locker.Inspect(f.Context(), job)
		if !held || len(entries) != 1 || !entries[0].Granted || err != nil {
			f.Errorf("Held = %v; Inspect = %v, %v", held, entries, err)
		}
	})
}
