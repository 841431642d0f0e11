package suite_test

import (
	"context"
	"database/sql/driver"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/lockkit/lockkit/backend"
	"github.com/lockkit/lockkit/backend/memory"
	"github.com/lockkit/lockkit/keys"
)

// flaw is a wrong backend, a case that must catch it, and parts of that case's report.
type flaw struct {
	name, caughtBy string
	rule, got      string
	alter          func(*altered)
}

var flaws = slices.Concat(lockFlaws, waitFlaws, sessionFlaws, transactionFlaws, inspectionFlaws,
	featureFlaws, deathFlaws, failoverFlaws, fencingFlaws, connectionFlaws)

var lockFlaws = []flaw{
	{"shared is exclusive", "exclusion/try/Conn", "only shared locks share", "an exclusive holder", lockedAs(func(l *backend.Lock) {
		l.Mode = backend.Exclusive
	})},
	{"exclusive is shared", "stress/lockers", "conflicting owners never hold", "while goroutine", lockedAs(func(l *backend.Lock) {
		l.Mode = backend.Shared
	})},
	{"a pair is an int64", "keys/distinct/Conn", "differ in form", "held by another owner", lockedAs(func(l *backend.Lock) {
		if class, id, ok := l.Key.Pair(); ok {
			l.Key = keys.Int64(int64(class)<<32 | int64(uint32(id)))
		}
	})},
	{"keys have 32 bits", "keys/distinct/Backend.LockTx", "in any bit", "held by another owner", lockedAs(func(l *backend.Lock) {
		if v, ok := l.Key.Int64(); ok {
			l.Key = keys.Int64(int64(int32(v)))
		}
	})},
	{"the zero key is skipped", "keys/extremes/Conn", "and zero", "success", func(a *altered) {
		a.apply = func(c backend.Conn, release, try []backend.Lock, granted []bool) error {
			if len(try) == 1 && try[0].Key == (keys.Key{}) {
				granted[0] = true
				return nil
			}
			return c.Apply(release, try, granted)
		}
	}},
	{"Apply tries before it frees", "conn/batch", "then tries", "is free", func(a *altered) {
		a.apply = func(c backend.Conn, release, try []backend.Lock, granted []bool) error {
			err := c.Apply(nil, try, granted)
			for _, l := range release {
				if slices.Contains(try, l) { // as in a server that keeps a set of locks
					release = append(release, l)
				}
			}
			return errors.Join(err, c.Apply(release, nil, nil))
		}
	}},
	{"readers pass a queued writer", "queue/reader-yields/Conn", "yields to a queued writer", "success", func(a *altered) {
		a.apply = func(c backend.Conn, release, try []backend.Lock, granted []bool) error {
			err := c.Apply(release, try, granted)
			for i, l := range try {
				entries, _ := c.Inspect([]keys.Key{l.Key})
				granted[i] = granted[i] || !slices.ContainsFunc(entries, func(e backend.Entry) bool { return e.Granted && e.Mode.Conflicts(l.Mode) })
			}
			return err
		}
	}},
	{"the stub Always", "limits/reported", "is no stub", "true", func(a *altered) { a.Backend = memory.Always() }},
	{"the stub Never", "exclusion/goroutines", "an owner of its own", "held by another owner", func(a *altered) { a.Backend = memory.Never() }},
}

func lockedAs(change func(*backend.Lock)) func(*altered) {
	return func(a *altered) {
		a.lock = func(l backend.Lock) backend.Lock {
			change(&l)
			return l
		}
	}
}

func waitingFor(change func(time.Duration) time.Duration) func(*altered) {
	return func(a *altered) {
		a.wait = func(c backend.Conn, l backend.Lock, d, _ time.Duration) (bool, error) { return c.Wait(l, change(d), 0) }
	}
}

var waitFlaws = []flaw{
	{"a ghost waiter", "exclusion/timeout/Conn", "leaves the queue", "an exclusive waiter", func(a *altered) {
		a.wait = func(c backend.Conn, l backend.Lock, d, _ time.Duration) (bool, error) {
			granted, err := c.Wait(l, d, 0)
			if !granted {
				a.Key(l.Key).Hold()
			}
			return granted, err
		}
	}},
	{"a timed-out wait still holds", "exclusion/timeout-race/Conn", "reports the grant or holds nothing", "is held", func(a *altered) {
		a.wait = func(c backend.Conn, l backend.Lock, d, _ time.Duration) (bool, error) {
			began := time.Now()
			granted, err := c.Wait(l, d, 0)
			return granted && time.Since(began) < d/2, err
		}
	}},
	{"a wait gives up early", "exclusion/timeout/Conn", "lasts its time", "gave up after", waitingFor(func(d time.Duration) time.Duration {
		return d / 2
	})},
	{"zero milliseconds is for ever", "exclusion/wait-extremes/Conn", "a nanosecond's wait ends", "nothing for", waitingFor(func(d time.Duration) time.Duration {
		if d < time.Millisecond {
			return backend.Forever
		}
		return d
	})},
	{"waiters poll", "postgres/arrival-order", "in order of arrival", "has an exclusive holder, still", func(a *altered) {
		a.wait = func(c backend.Conn, l backend.Lock, d, _ time.Duration) (_ bool, err error) {
			granted := []bool{false}
			for began := time.Now(); !granted[0] && err == nil && time.Since(began) < d; time.Sleep(10 * time.Millisecond) {
				err = c.Apply(nil, []backend.Lock{l}, granted)
			}
			return granted[0], err
		}
	}},
	{"no deadlock is found", "deadlock/cycle/Conn", "has one victim", "neither has", blindToCycles},
	{"no queue is reordered", "postgres/reordering", "is reordered", "nothing for", blindToCycles},
	{"a deadlock is a timeout", "postgres/second-upgrade", "the second fails at once", "held by another owner", func(a *altered) {
		a.wait = func(c backend.Conn, l backend.Lock, d, _ time.Duration) (bool, error) {
			granted, _ := c.Wait(l, d, 0)
			return granted, nil
		}
	}},
	{"a victim loses its locks", "deadlock/cycle/Conn", "keeps its session locks", "has an exclusive holder, still", func(a *altered) {
		a.wait = func(c backend.Conn, l backend.Lock, d, _ time.Duration) (bool, error) {
			granted, err := c.Wait(l, d, 0)
			if err != nil {
				c.Close()
			}
			return granted, err
		}
	}},
	{"Interrupt does nothing", "cancel/interrupt", "Interrupt ends a session's wait", "nothing for", func(a *altered) {
		a.interrupt = func(backend.Conn, int, keys.Key) error { return nil }
	}},
	{"Interrupt ignores its key", "cancel/interrupt-misses", "queued for that key", "held by another owner", func(a *altered) {
		a.interrupt = func(c backend.Conn, pid int, _ keys.Key) error {
			entries, err := a.Backend.Inspect(context.Background(), nil)
			for _, e := range entries {
				err = errors.Join(err, c.Interrupt(pid, e.Key))
			}
			return err
		}
	}},
}

func blindToCycles(a *altered) {
	a.SetDeadlockTimeout(time.Hour)
	a.limits = func(c backend.Conn) backend.Limits {
		return backend.Limits{LockTable: c.Limits().LockTable, DeadlockTimeout: time.Second}
	}
}

var sessionFlaws = []flaw{
	{"locks survive Close", "close/Conn", "Close frees every lock", "is held", leakOnClose},
	{"locks survive a case that passes", "conn/both-modes", "nothing stays held", "Granted:true", leakOnClose},
	{"no lease", "lease/expires/after-Apply", "silent for its lease", "is held", func(a *altered) {
		a.lease = func(time.Duration) time.Duration { return time.Hour }
	}},
	{"a short lease", "lease/expires/after-Renew", "and no sooner", "it was free after", func(a *altered) {
		a.lease = func(d time.Duration) time.Duration { return d * 9 / 10 }
	}},
	{"a holder is told too late", "lease/cut-off-holder", "told before the server frees", "success", func(a *altered) {
		a.lease = func(d time.Duration) time.Duration { return d / 2 }
	}},
	{"Renew stays in the client", "lease/renewed", "starts the lease anew", "lock lost", func(a *altered) {
		a.renew = func(backend.Conn) error { return nil }
	}},
	{"an empty Apply stays in the client", "loss/calls", "fails with ErrLost", "success", func(a *altered) {
		a.apply = func(c backend.Conn, release, try []backend.Lock, granted []bool) error {
			if len(release)+len(try) == 0 {
				return nil
			}
			return c.Apply(release, try, granted)
		}
	}},
	{"a release hides a loss", "loss/release/Do", "a lock that was lost", "success", func(a *altered) {
		a.apply = func(c backend.Conn, release, try []backend.Lock, granted []bool) error {
			_ = c.Apply(release, try, granted)
			return nil
		}
		a.close = func(c backend.Conn) error {
			_ = c.Close()
			return nil
		}
	}},
	{"a loss is a plain error", "loss/waiter", "gets ErrLost", "bad connection", func(a *altered) {
		a.wait = func(c backend.Conn, l backend.Lock, d, _ time.Duration) (bool, error) {
			granted, err := c.Wait(l, d, 0)
			if errors.Is(err, backend.ErrLost) {
				err = errors.New("bad connection")
			}
			return granted, err
		}
	}},
	{"Renew hangs", "conn/keeps-locks", "outlast heartbeats", "it hangs", func(a *altered) {
		a.renew = func(backend.Conn) error { select {} }
	}},
	{"a goroutine outlives Close", "close/Conn", "no goroutine outlives", "blocked goroutines remain", func(*altered) {
		go func() { select {} }()
	}},
}

func leakOnClose(a *altered) { a.close = func(backend.Conn) error { return nil } }

func withOptions(change func(*backend.TxOptions)) func(*altered) {
	return func(a *altered) {
		a.lockTx = func(ctx context.Context, tx backend.Tx, locks []backend.Lock, opts backend.TxOptions) (bool, error) {
			change(&opts)
			return a.Backend.LockTx(ctx, tx, locks, opts)
		}
	}
}

var transactionFlaws = []flaw{
	{"locks survive a rollback", "transaction/rollback", "a rollback frees", "is held", func(a *altered) {
		a.rollback = func(driver.Tx) error { return nil }
	}},
	{"locks survive a commit", "transaction/commit", "a commit frees", "is held", func(a *altered) {
		a.commit = func(driver.Tx) error { return nil }
	}},
	{"savepoints are ignored", "transaction/savepoints", "rolling back to a savepoint", "is held", func(a *altered) {
		a.statement = func(s string) string { return strings.ReplaceAll(s, "ROLLBACK TO", "SELECT") }
	}},
	{"any isolation will do", "transaction/isolation", "get ErrIsolation", "success", withOptions(func(o *backend.TxOptions) {
		o.AnyIsolation = true
	})},
	{"any size will do", "limits/transaction", "gets ErrLimit", "held by another owner", withOptions(func(o *backend.TxOptions) {
		o.MaxLocks = 1 << 30
	})},
	{"each call has a limit of its own", "limits/across-calls", "calls together", "success", withOptions(func(o *backend.TxOptions) {
		o.MaxLocks = 0
	})},
	{"a failed request keeps a part", "several/all-or-nothing/LockTx", "all of them or none", "is held", func(a *altered) {
		a.lockTx = func(ctx context.Context, tx backend.Tx, locks []backend.Lock, opts backend.TxOptions) (bool, error) {
			for _, l := range locks {
				if granted, err := a.Backend.LockTx(ctx, tx, []backend.Lock{l}, opts); !granted {
					return false, err
				}
			}
			return true, nil
		}
	}},
	{"keys are taken backwards", "several/order/Backend.LockTx", "taken in order", "deadlock", func(a *altered) {
		a.lockTx = func(ctx context.Context, tx backend.Tx, locks []backend.Lock, opts backend.TxOptions) (bool, error) {
			slices.Reverse(locks)
			return a.Backend.LockTx(ctx, tx, locks, opts)
		}
	}},
	{"a refusal aborts the transaction", "transaction/survives-busy/LockTx", "a transaction is usable", "already been committed or rolled back", func(a *altered) {
		a.lockTx = func(ctx context.Context, tx backend.Tx, locks []backend.Lock, opts backend.TxOptions) (bool, error) {
			granted, err := a.Backend.LockTx(ctx, tx, locks, opts)
			if !granted {
				_ = tx.Rollback()
			}
			return granted, err
		}
	}},
	{"a wait ignores its context", "cancel/waiting/LockTx", "ends with its context", "nothing for", func(a *altered) {
		a.lockTx = func(ctx context.Context, tx backend.Tx, locks []backend.Lock, opts backend.TxOptions) (bool, error) {
			return a.Backend.LockTx(context.WithoutCancel(ctx), tx, locks, opts)
		}
	}},
}

var inspectionFlaws = []flaw{
	{"Inspect ignores its keys", "inspect/entries", "of the keys asked for", "an exclusive holder, an exclusive holder", func(a *altered) {
		a.inspect = func(_ backend.Conn, ks []keys.Key) ([]backend.Entry, error) {
			return a.Backend.Inspect(context.Background(), nil)
		}
	}},
	{"Inspect has no PIDs", "inspect/entries", "with its PID", "session 0", func(a *altered) {
		a.entries = eachEntry(func(e *backend.Entry) { e.PID = 0 })
	}},
	{"Inspect has no times", "inspect/waiting-since/Conn", "since when", "WaitingSince:0001", func(a *altered) {
		a.entries = eachEntry(func(e *backend.Entry) { e.WaitingSince = time.Time{} })
	}},
	{"earlier waits do not count", "inspect/waiting-since/Conn", "earlier waits included", "WaitingSince:2000", waitingFor(same)},
	{"Held looks at one key", "inspect/held/Conn", "any of the keys", "false", func(a *altered) {
		a.held = func(ctx context.Context, ks []keys.Key) (bool, error) { return a.Backend.Held(ctx, ks[:1]) }
	}},
}

func eachEntry(change func(*backend.Entry)) func([]backend.Entry) []backend.Entry {
	return func(entries []backend.Entry) []backend.Entry {
		for i := range entries {
			change(&entries[i])
		}
		return entries
	}
}
