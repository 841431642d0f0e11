package suite_test

import (
	"context"
	"database/sql"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/lockkit/lockkit/backend"
	"github.com/lockkit/lockkit/conformance"
	"github.com/lockkit/lockkit/keys"
)

// cutDownToMySQL leaves the fake with only what that server offers.
func cutDownToMySQL(a *altered) {
	withoutTxLocks(a)
	a.listsEveryKey = false
	a.limits = func(backend.Conn) backend.Limits { return backend.Limits{} }
	a.lease = func(d time.Duration) time.Duration { return (d + time.Second - 1).Truncate(time.Second) }
	a.SetDeadlockTimeout(time.Nanosecond)
	// A holder does not go ahead of a waiter, so each would wait for the other.
	a.wait = func(c backend.Conn, l backend.Lock, d, waited time.Duration) (bool, error) {
		pid, _ := c.PID()
		entries, _ := c.Inspect([]keys.Key{l.Key})
		if slices.ContainsFunc(entries, func(e backend.Entry) bool { return e.PID == pid }) &&
			slices.ContainsFunc(entries, func(e backend.Entry) bool { return !e.Granted }) {
			return false, backend.ErrDeadlock
		}
		return c.Wait(l, d, waited)
	}
}

func withoutTxLocks(a *altered) {
	a.traits.NoTxLocks = true
	a.lockTx = func(context.Context, backend.Tx, []backend.Lock, backend.TxOptions) (bool, error) {
		return false, backend.ErrUnsupported
	}
	a.guardTx = func(context.Context, backend.Tx, []backend.Lock, backend.ServerID, time.Duration) error {
		return backend.ErrUnsupported
	}
}

func TestSuitePassesWhatMySQLOffers(t *testing.T) {
	conformance.Run(t, alteredHarness(cutDownToMySQL))
}

func TestSuitePassesWithoutConnectionLocksOrAFailover(t *testing.T) {
	conformance.RunAsPostgres(t, alteredHarness(func(a *altered) {
		a.failover = nil
		a.lockConn = func(context.Context, *sql.Conn, []backend.Lock, backend.ConnOptions) (backend.Unlock, bool, error) {
			return nil, false, backend.ErrUnsupported
		}
	}))
}

func TestPostgresRulesFailWhatMySQLOffers(t *testing.T) {
	output := failureOf(t, "postgres", func(t *testing.T) { conformance.RunAsPostgres(t, alteredHarness(cutDownToMySQL)) })
	for _, name := range []string{"features", "arrival-order", "holder-goes-ahead"} {
		if want := "--- FAIL: " + t.Name() + "/postgres/" + name; !strings.Contains(output, want) {
			t.Errorf("want %q in:\n%s", want, output)
		}
	}
}

var featureFlaws = []flaw{
	{"LockTx is claimed and faked", "exclusion/try/LockTx", "only shared locks share", "success", func(a *altered) {
		a.lockTx = func(context.Context, backend.Tx, []backend.Lock, backend.TxOptions) (bool, error) { return true, nil }
	}},
	{"LockTx is claimed and refused", "transaction/commit", "a commit frees", "unusable database", func(a *altered) {
		withoutTxLocks(a)
		a.traits.NoTxLocks = false
	}},
	{"LockTx is refused but keeps the lock", "transaction/commit", "get ErrUnsupported and hold nothing", "is held", func(a *altered) {
		withoutTxLocks(a)
		a.lockTx = func(ctx context.Context, tx backend.Tx, locks []backend.Lock, opts backend.TxOptions) (bool, error) {
			_, _ = a.Backend.LockTx(ctx, tx, locks, opts)
			return false, backend.ErrUnsupported
		}
	}},
	{"GuardTx is faked without LockTx", "guard/holds", "get ErrUnsupported and hold nothing", "success", func(a *altered) {
		withoutTxLocks(a)
		a.guardTx = guardsNothing
	}},
	{"LockConn is refused but keeps the lock", "connection/killed", "always gets ErrUnsupported", "is held", func(a *altered) {
		a.lockConn = func(ctx context.Context, conn *sql.Conn, locks []backend.Lock, opts backend.ConnOptions) (backend.Unlock, bool, error) {
			_, _, _ = a.Backend.LockConn(ctx, conn, locks, opts)
			return nil, false, backend.ErrUnsupported
		}
	}},
	{"the listing is claimed and faked", "inspect/every-key", "lists every key", "[]", func(a *altered) {
		a.inspect = func(c backend.Conn, ks []keys.Key) ([]backend.Entry, error) {
			if len(ks) == 0 {
				return nil, nil
			}
			return c.Inspect(ks)
		}
	}},
}
