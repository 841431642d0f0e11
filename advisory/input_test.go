package advisory_test

import (
	"context"
	"database/sql"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/lockkit/lockkit/advisory"
	"github.com/lockkit/lockkit/backend"
	"github.com/lockkit/lockkit/backend/memory"
	"github.com/lockkit/lockkit/keys"
	"github.com/lockkit/lockkit/keys/crc"
)

func wantInvalid(t *testing.T, err error, cause string) {
	t.Helper()
	if own := new(advisory.Error); !errors.As(err, &own) || !errors.Is(err, advisory.ErrInvalid) || !strings.Contains(err.Error(), cause) {
		t.Errorf("got %v, want an ErrInvalid that says %q", err, cause)
	}
}

func TestBadOptions(t *testing.T) {
	for cause, opt := range map[string]advisory.Option{
		"WithLease(999ms)":   advisory.WithLease(999 * time.Millisecond),
		"WithLease(1000h":    advisory.WithLease(1000 * time.Hour),
		"WithMaxConns(0)":    advisory.WithMaxConns(0),
		"WithMaxLocks(-1)":   advisory.WithMaxLocks(-1),
		"the deriver is nil": advisory.WithDeriver(nil),
		"observer is nil":    advisory.WithObserver(nil),
		"an option is nil":   nil,
	} {
		_, err := advisory.New(memory.New(), opt)
		wantInvalid(t, err, cause)
	}
	for _, b := range []backend.Backend{nil, (*memory.Backend)(nil)} {
		_, err := advisory.New(b)
		wantInvalid(t, err, "the backend is nil")
	}
}

func TestBadCalls(t *testing.T) {
	inWorld(t, func(w world) {
		locker, job := w.process(), advisory.Name("job")
		db := w.fake.OpenDB(nil)
		defer db.Close()
		session, err := locker.Session(w.ctx)
		w.must(err)
		noTx := func(context.Context, *sql.Tx) error { return nil }

		for cause, err := range map[string]error{
			"the request is empty": locker.Do(w.ctx, advisory.Request{}, nothing),
			"it names no lock":     locker.Do(w.ctx, advisory.All(advisory.Name(), advisory.Key()), nothing),
			"number of slots":      locker.Do(w.ctx, advisory.Slot("job", 0), nothing),
			"cannot be combined":   locker.Do(w.ctx, advisory.All(job, advisory.Slot("job", 2)), nothing),
			"cannot be shared":     locker.Do(w.ctx, advisory.Slot("job", 2).Shared(), nothing),
			"DerivedBy":            locker.Do(w.ctx, job.DerivedBy(nil), nothing),
			"callback is nil":      locker.Do(w.ctx, job, nil),
			"Lead: invalid":        locker.Lead(w.ctx, advisory.Name(), nothing),
			"not Session.Lock":     session.Lock(w.ctx, advisory.Slot("job", 2)),
			"not DoTx":             locker.DoTx(w.ctx, db, job.HoldAtLeast(time.Second), noTx),
			"database is nil":      locker.DoTx(w.ctx, (*sql.DB)(nil), job, noTx),
			"transaction is nil":   locker.LockTx(w.ctx, (*sql.Tx)(nil), job),
			"the lock is nil":      (*advisory.Lock)(nil).Unlock(),
		} {
			wantInvalid(w.T, err, cause)
		}
		w.fake.AssertFree(w)
	})
}

func TestRequestIsAValue(t *testing.T) {
	inWorld(t, func(w world) {
		locker, names := w.process(), []string{"a", "b"}
		r := advisory.Name(names...)
		names[1] = "changed"
		_, _ = r.Shared(), r.DerivedBy(crc.Unsigned)
		w.lock(locker, r)
		w.wantIs(w.process().TryDo(w.ctx, advisory.Name("b").Shared(), nothing), advisory.ErrBusy)
	})
}

func TestDerivedBySharesAnotherToolsKeyAndKeepsTheName(t *testing.T) {
	inWorld(t, func(w world) {
		locker, r := w.process(), advisory.Name("lock-1").DerivedBy(crc.Unsigned)
		defer w.fake.Key(keys.Int64(3379800295)).Hold()()
		var refusal *advisory.Error
		if err := locker.TryDo(w.ctx, r, nothing); !errors.As(err, &refusal) || refusal.Name != "lock-1" || refusal.Key != keys.Int64(3379800295) {
			w.Errorf("got %v", err)
		}
		w.must(locker.TryDo(w.ctx, advisory.Name("lock-1"), nothing))
	})
}

func TestCallbackErrorIsJoinedWithALossOnOneLine(t *testing.T) {
	inWorld(t, func(w world) {
		failure := errors.New("the job failed")
		err := w.process().Do(w.ctx, advisory.Name("job"), func(ctx context.Context) error {
			w.fake.Name("job").Drop(w)
			<-ctx.Done()
			return failure
		})
		w.wantIs(err, failure)
		w.wantIs(err, advisory.ErrLost)
		if !strings.HasPrefix(err.Error(), `the job failed; lockkit: Do "job"`) || strings.Contains(err.Error(), "\n") {
			w.Errorf("the message is %q", err)
		}
	})
}

func TestRefusalDoesNotBlameALockThatIsFree(t *testing.T) {
	inWorld(t, func(w world) {
		locker, db := w.process(), w.fake.OpenDB(nil)
		defer db.Close()
		w.fake.Name("account:1").Hold()
		w.lock(locker, advisory.Slot("pool", 2))
		w.lock(locker, advisory.Slot("pool", 2))
		both := advisory.Name("account:1", "account:2")
		for want, err := range map[string]error{
			`TryDo "account:1"`:                        locker.TryDo(w.ctx, both, nothing),
			"this or another of the request's 2 locks": locker.TryDoTx(w.ctx, db, both, func(context.Context, *sql.Tx) error { return nil }),
			"each of the 2 slots is held":              locker.TryDo(w.ctx, advisory.Slot("pool", 2), nothing),
		} {
			if w.wantIs(err, advisory.ErrBusy); !strings.Contains(err.Error(), want) {
				w.Errorf("%q does not say %q", err, want)
			}
		}
	})
}

// cancellingBackend grants a transaction's lock just as its context ends.
type cancellingBackend struct {
	backend.Backend
	cancel context.CancelFunc
}

func (b cancellingBackend) LockTx(ctx context.Context, tx backend.Tx, locks []backend.Lock, opts backend.TxOptions) (bool, error) {
	defer b.cancel()
	return b.Backend.LockTx(ctx, tx, locks, opts)
}

func TestTransactionGrantThatRacesACancelIsNotUsed(t *testing.T) {
	inWorld(t, func(w world) {
		ctx, cancel := context.WithCancel(w.ctx)
		locker, err := advisory.New(cancellingBackend{w.fake, cancel})
		w.must(err)
		db := w.fake.OpenDB(nil)
		defer db.Close()
		w.wantIs(locker.DoTx(ctx, db, advisory.Name("job"), func(context.Context, *sql.Tx) error {
			return errors.New("the callback ran, on a connection that the driver may be closing")
		}), context.Canceled)
		w.fake.AssertFree(w)
	})
}
