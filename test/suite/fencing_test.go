package suite_test

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"time"

	"github.com/lockkit/lockkit/backend"
	"github.com/lockkit/lockkit/keys"
)

var deathFlaws = []flaw{
	{"nobody dies", "died/terminated/Conn", "Died reports a session", "[]", nobodyDies},
	{"an expired lease is no death", "died/expired", "Died reports a session", "[]", nobodyDies},
	{"everybody dies", "died/released", "no session that released", "[", everybodyDies},
	{"a death costs no grace", "grace/after-death/Lock", "only after the grace", "it started after", nobodyDies},
	{"an heir starts before the holder is told", "grace/holder-is-told", "is told before", "success", nobodyDies},
	{"a release costs the grace", "grace/after-release", "without the grace", "nothing for", everybodyDies},
	{"only holders die", "died/successor", "seen only as a waiter", "[]", func(a *altered) {
		a.died = func(c backend.Conn, seen []backend.Entry) ([]int, error) {
			var holders []backend.Entry
			for _, e := range seen {
				if e.Granted {
					holders = append(holders, e)
				}
			}
			return c.Died(holders)
		}
	}},
}

func nobodyDies(a *altered) {
	a.died = func(backend.Conn, []backend.Entry) ([]int, error) { return nil, nil }
}

func everybodyDies(a *altered) {
	a.died = func(_ backend.Conn, seen []backend.Entry) (pids []int, _ error) {
		for _, e := range seen {
			pids = append(pids, e.PID)
		}
		return pids, nil
	}
}

var failoverFlaws = []flaw{
	{"a new server is just promoted", "primary/stays", "not just promoted", "ago", func(a *altered) {
		a.origin = func(o backend.Origin) backend.Origin { return backend.Origin{Server: o.Server, Promoted: time.Now()} }
	}},
	{"Primary names a stranger", "primary/stays", "Primary names no other", "a stranger", func(a *altered) {
		a.primary = func(context.Context) (backend.ServerID, error) { return "a stranger", nil }
	}},
	{"Dial always fails", "primary/stays", "takes connections", "bad connection", func(a *altered) {
		a.dial = func(context.Context) error { return driver.ErrBadConn }
	}},
	{"a promotion goes unseen", "failover/Primary", "learn of the promotion", "0001-01-01", neverPromoted},
	{"Primary knows nothing", "failover/Primary", "Primary names the new server", `it names ""`, neverMoves},
	{"a promotion costs no pause", "failover/pause", "for one lease", "success", neverPromoted},
	{"a holder stays on the old primary", "failover/moved", "of the address moving", "nothing for", neverMoves},
}

func neverPromoted(a *altered) {
	a.origin = func(o backend.Origin) backend.Origin { return backend.Origin{Server: o.Server} }
}

func neverMoves(a *altered) {
	a.primary = func(context.Context) (backend.ServerID, error) { return "", nil }
}

var fencingFlaws = []flaw{
	{"the clock stands still", "token/Clock", "exceeds every earlier one", "which is not", clockStandsStill},
	{"tokens repeat", "token/Token", "greater than any earlier holder's", "which is not", clockStandsStill},
	{"a stale commit follows a later Guard", "guard/fences", "commits before a later holder's Guard", "success", func(a *altered) {
		a.guardTx = guardsNothing
	}},
	{"Guard's round trip stays in the client", "guard/after-loss", "Guard gets ErrLost", "success", func(a *altered) {
		a.renew = func(backend.Conn) error { return nil }
		a.apply = func(c backend.Conn, release, try []backend.Lock, granted []bool) error {
			if len(release)+len(try) == 0 {
				return nil
			}
			return c.Apply(release, try, granted)
		}
	}},
	{"a token takes a lock", "limits/one-entry", "one entry of the lock table", "a shared holder of key 1", func(a *altered) {
		a.clock = func(c backend.Conn) (int64, error) {
			_ = c.Apply(nil, []backend.Lock{{Key: keys.Int64(1), Mode: backend.Shared}}, []bool{false})
			return c.Clock()
		}
	}},
	{"the clock counts milliseconds", "token/Clock", "counts microseconds", "1970", func(a *altered) {
		a.clock = func(c backend.Conn) (int64, error) {
			micros, err := c.Clock()
			return micros / 1000, err
		}
	}},
	{"GuardTx takes no lock", "guard/holds", "waits for its locks", "success", func(a *altered) { a.guardTx = guardsNothing }},
	{"GuardTx sets no lease", "guard/silent", "silent for the lease", "is held", func(a *altered) {
		a.guardTx = func(ctx context.Context, tx backend.Tx, guards []backend.Lock, server backend.ServerID, _ time.Duration) error {
			return a.Backend.GuardTx(ctx, tx, guards, server, time.Hour)
		}
	}},
	{"GuardTx takes any server", "guard/other-server", "on another server", "success", func(a *altered) {
		a.guardTx = func(ctx context.Context, tx backend.Tx, guards []backend.Lock, _ backend.ServerID, lease time.Duration) error {
			server, _ := a.Backend.Primary(ctx)
			return a.Backend.GuardTx(ctx, tx, guards, server, lease)
		}
	}},
}

func clockStandsStill(a *altered) {
	now := time.Now().UnixMicro()
	a.clock = func(backend.Conn) (int64, error) { return now, nil }
}

func guardsNothing(context.Context, backend.Tx, []backend.Lock, backend.ServerID, time.Duration) error {
	return nil
}

var connectionFlaws = []flaw{
	{"a connection's locks are on another", "connection/killed", "runs no statement", "success", lockElsewhere},
	{"a killed DoConn runs on", "connection/killed-DoConn", "beside its successor", "success", lockElsewhere},
	{"a connection re-enters", "connection/own-lock", "holds already is busy", "success", func(a *altered) {
		a.lockConn = func(ctx context.Context, conn *sql.Conn, locks []backend.Lock, opts backend.ConnOptions) (backend.Unlock, bool, error) {
			unlock, granted, err := a.Backend.LockConn(ctx, conn, locks, opts)
			return unlock, granted || opts.Pooled, err
		}
	}},
	{"an idle connection loses its locks", "connection/outlasts", "while idle", "is free", afterLockConn(func(unlock backend.Unlock, opts backend.ConnOptions) backend.Unlock {
		expiry := time.AfterFunc(opts.Lease, func() { _ = unlock(context.Background()) })
		return func(ctx context.Context) error {
			expiry.Stop()
			return unlock(ctx)
		}
	})},
	{"an unlock hides a loss", "loss/release/Backend.LockConn", "a lock that was lost", "success", afterLockConn(func(unlock backend.Unlock, _ backend.ConnOptions) backend.Unlock {
		return func(ctx context.Context) error {
			_ = unlock(ctx)
			return nil
		}
	})},
}

func afterLockConn(change func(backend.Unlock, backend.ConnOptions) backend.Unlock) func(*altered) {
	return func(a *altered) {
		a.lockConn = func(ctx context.Context, conn *sql.Conn, locks []backend.Lock, opts backend.ConnOptions) (backend.Unlock, bool, error) {
			unlock, granted, err := a.Backend.LockConn(ctx, conn, locks, opts)
			if granted {
				unlock = change(unlock, opts)
			}
			return unlock, granted, err
		}
	}
}

// lockElsewhere holds one lock on a session of its own, so that the work can outlive it.
func lockElsewhere(a *altered) {
	a.lockConn = func(_ context.Context, _ *sql.Conn, locks []backend.Lock, _ backend.ConnOptions) (backend.Unlock, bool, error) {
		c, _ := a.Backend.Connect(context.Background(), time.Hour)
		granted := []bool{false}
		if err := c.Apply(nil, locks[:1], granted); !granted[0] {
			_ = c.Close()
			return nil, false, err
		}
		return func(context.Context) error { return c.Close() }, true, nil
	}
}
