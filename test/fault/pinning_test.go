package fault

import (
	"context"
	"database/sql"
	"errors"
	"testing"
	"time"

	"github.com/lockkit/lockkit/advisory"
	"github.com/lockkit/lockkit/test/testenv"
)

// waitSlice is how long a waiter behind a steady holder keeps a connection.
const waitSlice = 500 * time.Millisecond

// occasionalWait is how long an occasional call waits for a busy key.
const occasionalWait = 50 * time.Millisecond

func (c client) occasionalCalls() map[string]call {
	r := key(contested)
	calls := c.calls(r)
	delete(calls, "Session") // which keeps its connection until it is closed
	within := func(st style, r advisory.Request) call {
		return func(ctx context.Context) error { return st.once(ctx, c, r.Within(occasionalWait)) }
	}
	calls["Lock"] = within(viaLock, r)
	calls["two keys"] = within(viaDo, advisory.All(key(contested-1), r))
	calls["Slot"] = within(viaDo, advisory.Slot("exports", 1))
	calls["DoTx"] = within(viaDoTx, r)
	calls["TryDoTx"] = c.txCall(r.Within(0))
	return calls
}

func TestOccasionalCallLeavesNothingPinned(t *testing.T) {
	t.Parallel()
	// A call stops waiting for a server that takes this long to unpin, as a loaded one may.
	const slowServer = 100 * time.Millisecond
	onEachDriver(t, func(s *site) {
		db := s.open(s.dsn)
		check := func(state string) {
			for name := range (client{}).occasionalCalls() {
				c := s.clientOn(db) // a new Locker, or these calls would be a stream
				for range 3 {
					began := time.Now()
					err := c.occasionalCalls()[name](s.Context())
					if inUse := db.Stats().InUse; inUse != 0 && time.Since(began) < slowServer {
						s.Errorf("%s of a %s key returned %v with %d connections in use", name, state, err, inUse)
					}
					if state == "free" || !errors.Is(err, advisory.ErrBusy) {
						s.must(err)
					}
					s.eventually("the connections to return", func() bool { return db.Stats().InUse == 0 })
				}
				s.must(c.Close())
			}
		}
		check("free")
		s.awaitNothingLeft()
		s.take(s.client(s.dsn), viaLock, advisory.All(key(contested), advisory.Name("exports#0")))
		check("busy")
	})
}

func TestStreamOfCallsKeepsItsConnectionOnlyWhileItLasts(t *testing.T) {
	onEachDriver(t, func(s *site) {
		c := s.client(s.dsn)
		s.eventually("a connection to stay pinned between calls", func() bool {
			for range 20 {
				s.must(viaLock.once(s.Context(), c, key(contested)))
			}
			return c.db.Stats().InUse > 0
		})
		ended := time.Now()
		s.awaitNothingLeft()
		s.inTime("unpinning", ended, time.Second)
	})
}

func TestWaitersLetAPoolerPauseAndOutlastIt(t *testing.T) {
	t.Parallel()
	// Longer than the lease, and than the five seconds that a new call waits for a connection.
	const pause = 2 * shortLease
	onEachDriver(t, func(s *site) {
		pooler := testenv.NewPgBouncer(s.T, s.dsn, testenv.TransactionMode)
		// A PAUSE that meets one of PgBouncer's own logins counts as a failed
		// login, after which it turns every client away for 15 s.
		var warm []*sql.Tx
		for db := s.open(pooler.DSN); len(warm) < 10; {
			tx, err := db.Begin()
			s.must(err)
			warm = append(warm, tx)
		}
		for _, tx := range warm {
			s.must(tx.Rollback())
		}
		holder := s.client(s.dsn)
		freedDuring := s.take(holder, viaLock, key(bystander))
		freedAfter := s.take(holder, viaLock, advisory.All(key(contested), key(spare), advisory.Name("exports#0", "exports#1")))

		var waiting waitCount
		start := func(st style, r advisory.Request) waiter {
			return s.start(s.Context(), s.client(pooler.DSN, withShortLease, waiting.option()), st, r)
		}
		waits := []waiter{
			start(viaLock, key(bystander)), start(viaDo, key(contested)), start(viaLead, key(spare)), start(viaDo, advisory.Slot("exports", 2)),
		}
		s.awaitWaiting(&waiting, len(waits))
		s.awaitWaiter(contested)

		s.must(pooler.Admin(s.timeout(waitSlice+slack), "PAUSE"))
		s.wantKept(freedDuring)
		s.stillWaiting(pause, waits...)
		s.must(pooler.Admin(s.Context(), "RESUME"))

		s.wantKept(s.granted(waits[0], time.Second))
		s.stillWaiting(0, waits[1:]...)
		s.wantKept(freedAfter)
		for _, w := range waits[1:] {
			s.wantKept(s.granted(w, time.Second))
		}
	})
}
