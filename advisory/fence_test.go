package advisory_test

import (
	"context"
	"database/sql"
	"testing"
	"time"

	"github.com/lockkit/lockkit/advisory"
	"github.com/lockkit/lockkit/keys"
)

func (w world) begin(db *sql.DB) *sql.Tx {
	w.Helper()
	tx, err := db.BeginTx(w.ctx, nil)
	w.must(err)
	return tx
}

func (w world) token(ctx context.Context) int64 {
	w.Helper()
	token, err := advisory.Token(ctx)
	w.must(err)
	return token
}

// The values come from a second implementation of the formula in the manual.
func TestGuardKeysNeverChange(t *testing.T) {
	for k, want := range map[keys.Key]int64{
		keys.Int64(0):                    -3018409698945007264,
		keys.Int64(42):                   5269743150326083293,
		keys.Int64(-9223372036854775808): -3798448068940252923,
		keys.Pair(0, 42):                 6078628033917170749,
		keys.Pair(7, -1):                 1436761752943113601,
	} {
		inWorld(t, func(w world) {
			locker := w.process()
			tx := w.begin(w.db())
			lock := w.lock(locker, advisory.Key(k))
			w.must(advisory.Guard(lock.Context(), tx))
			w.must(lock.Unlock())
			if entries, err := locker.Inspect(w.ctx); err != nil || len(entries) != 1 ||
				entries[0].Key != keys.Int64(want) || entries[0].Mode != advisory.Shared {
				w.Errorf("the guard of key %v is %+v, %v; want key %d shared", k, entries, err, want)
			}
			w.must(tx.Commit())
		})
	}
}

func TestLaterGuardWaitsForAnEarlierHoldersTransaction(t *testing.T) {
	for _, local := range []bool{false, true} {
		inWorld(t, func(w world) {
			first, second, db, job := w.process(), w.process(), w.db(), advisory.Name("job", "other")
			stale, early, late := w.lock(first, job), w.begin(db), w.begin(db)
			w.must(advisory.Guard(stale.Context(), early))
			if local {
				second = first
				w.must(stale.Unlock())
			} else {
				w.fake.Name("job").Drop(w)
			}
			next, tx := w.lock(second, advisory.Name("job")), w.begin(db)
			guarding := start(func() error { return advisory.Guard(next.Context(), tx) })
			if time.Sleep(time.Second); len(guarding) > 0 {
				w.Fatal("Guard returned while an earlier holder's transaction was open")
			}
			w.must(early.Commit())
			w.must(<-guarding)

			w.wantIs(advisory.Guard(context.WithoutCancel(stale.Context()), late), advisory.ErrLost)
			w.wantIs(late.Commit(), sql.ErrTxDone)
			w.must(tx.Commit())
		})
	}
}

func TestGuardAndTokenFindALossThatNoHeartbeatHasSeen(t *testing.T) {
	inWorld(t, func(w world) {
		db, job := w.db(), advisory.Name("job")
		lock, tx := w.lock(w.process(), job), w.begin(db)
		w.must(advisory.Guard(lock.Context(), tx))
		w.must(tx.Commit())
		w.fake.Name("job").Drop(w)
		tx = w.begin(db)
		w.wantIs(advisory.Guard(lock.Context(), tx), advisory.ErrLost)
		w.wantIs(tx.Commit(), sql.ErrTxDone)

		lock = w.lock(w.process(), job)
		w.fake.Name("job").Drop(w)
		_, err := advisory.Token(lock.Context())
		w.wantIs(err, advisory.ErrLost)
	})
}

func TestTokensRiseAndBelongToTheInnermostExclusiveLock(t *testing.T) {
	inWorld(t, func(w world) {
		lockers, last := []*advisory.Locker{w.process(), w.process()}, int64(0)
		for i := range 6 {
			locker := lockers[i/2%2]
			w.must(locker.Do(w.ctx, advisory.Name("job"), func(ctx context.Context) error {
				token := w.token(ctx)
				if token <= last {
					w.Errorf("token %d follows %d", token, last)
				}
				last = token
				return locker.Do(ctx, advisory.Name("schema").Shared(), func(ctx context.Context) error {
					if got := w.token(ctx); got != token {
						w.Errorf("the token went from %d to %d within one hold", token, got)
					}
					return nil
				})
			}))
		}
	})
}

func TestGuardAndTokenNeedAnExclusiveSessionLevelLock(t *testing.T) {
	inWorld(t, func(w world) {
		locker, db, job := w.process(), w.db(), advisory.Name("job")
		refused := func(ctx context.Context) error {
			tx := w.begin(db)
			_, err := advisory.Token(ctx)
			w.wantIs(err, advisory.ErrInvalid)
			w.wantIs(advisory.Guard(ctx, tx), advisory.ErrInvalid)
			return tx.Commit()
		}
		w.must(refused(w.ctx))
		w.must(locker.Do(w.ctx, job.Shared(), refused))
		for _, kind := range []string{"DoTx", "DoConn", "Session"} {
			w.must(around(w.ctx, locker, db, kind, job, refused))
		}
	})
}

func TestHoldsFollowsTheLockersOwnLocks(t *testing.T) {
	inWorld(t, func(w world) {
		locker, job := w.process(), advisory.Name("job#1")
		want := func(r advisory.Request, want bool) {
			if w.Helper(); locker.Holds(r) != want {
				w.Errorf("Holds is %t", !want)
			}
		}
		w.must(locker.Ping(w.ctx))
		release := w.fake.Name("job#1").Hold()
		want(job, false)
		release()
		lock := w.lock(locker, job)
		want(job, true)
		want(advisory.Slot("job", 2), true)
		want(job.Shared(), false)
		want(advisory.Name("job#1", "other"), false)
		want(advisory.Name(), false)
		w.fake.Name("job#1").Drop(w)
		<-lock.Context().Done()
		want(job, false)
		w.must(around(w.ctx, locker, nil, "Session", job, func(context.Context) error {
			want(job, true)
			return nil
		}))
		want(job, false)
	})
}
