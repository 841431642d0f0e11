package fault

import (
	"database/sql"
	"errors"
	"testing"

	"github.com/lockkit/lockkit/advisory"
	"github.com/lockkit/lockkit/test/testenv"
)

func TestTerminatedHolderIsToldWithinAHeartbeat(t *testing.T) {
	t.Parallel()
	onEachProductInEachStyle(t, holders, func(s *site, st style) {
		c := s.client(s.dsn)
		h := s.take(c, st, key(contested))
		s.terminate(s.holderOf(contested))
		s.wantLoss(h, heartbeat)
		s.wantWorking(c, st)
	})
}

func TestReleaseReportsALossThatNoHeartbeatHasSeen(t *testing.T) {
	t.Parallel()
	onEachProduct(t, func(s *site) {
		c := s.client(s.dsn)
		for _, st := range holders {
			h := s.take(c, st, key(contested))
			s.terminate(s.holderOf(contested))
			s.wantError("the release after "+st.name, h.end(), advisory.ErrLost)
		}

		// This release frees nothing on the server, and must still ask it.
		leaving, staying := s.take(c, viaLock, key(contested).Shared()), s.take(c, viaLock, key(contested).Shared())
		s.terminate(s.holderOf(contested))
		s.wantError("the release of one reader of two", leaving.end(), advisory.ErrLost)
		s.wantLoss(staying, heartbeat)

		h := s.take(c, viaDoTx, key(contested))
		s.terminate(s.holderOf(contested))
		if h.end() == nil {
			s.Error("DoTx returned nil for a terminated transaction")
		}
	})
}

func TestTerminatedWaiterWaitsOn(t *testing.T) {
	t.Parallel()
	onEachProduct(t, func(s *site) {
		h := s.take(s.client(s.dsn), viaLock, key(contested))
		w := s.start(s.Context(), s.client(s.dsn), viaLock, key(contested))
		for range 8 {
			s.terminate(s.awaitWaiter(contested))
		}
		s.stillWaiting(heartbeat, w)
		s.wantKept(h)
		s.wantKept(s.granted(w, 0))
	})
}

func TestTerminatedSessionStopsWaiting(t *testing.T) {
	t.Parallel()
	onEachProduct(t, func(s *site) {
		h := s.take(s.client(s.dsn), viaLock, key(contested))
		w := s.start(s.Context(), s.client(s.dsn), viaSession, key(contested))
		s.terminate(s.awaitWaiter(contested))
		s.wantError("Session.Lock", s.refused(w, heartbeat), advisory.ErrLost)
		s.wantKept(h)
	})
}

func TestDeadConnectionsInThePoolFailNoCall(t *testing.T) {
	t.Parallel()
	onEachProduct(t, func(s *site) {
		const idle = 4 // more than database/sql's own retries
		for name := range (client{}).calls(key(contested)) {
			c := s.client(s.dsn)
			c.db.SetMaxIdleConns(idle)
			s.fillPool(c.db, idle)
			s.terminateAll()
			if err := c.calls(key(contested))[name](s.Context()); err != nil {
				s.Errorf("%s: %v", name, err)
			}
			s.must(c.Close())
		}
	})
}

// fillPool leaves n connections idle in db, if it may keep that many.
func (s *site) fillPool(db *sql.DB, n int) {
	s.Helper()
	for _, conn := range s.borrow(db, n) {
		s.must(conn.Close())
	}
}

// borrow takes n distinct connections from db.
func (s *site) borrow(db *sql.DB, n int) []*sql.Conn {
	s.Helper()
	conns := make([]*sql.Conn, n)
	for i := range conns {
		conn, err := db.Conn(s.timeout(testenv.Timeout))
		s.must(err)
		s.Cleanup(func() { conn.Close() })
		conns[i] = conn
	}
	return conns
}

func TestLockerOutlivesAServerCrash(t *testing.T) {
	t.Parallel()
	onOwnServerOfEachProduct(t, func(s *site, server restartable) {
		c := s.client(s.dsn)
		var holds []hold
		for i, st := range holders {
			holds = append(holds, s.take(c, st, key(contested+int64(i))))
		}
		tx := s.take(c, viaDoTx, advisory.Name("in a transaction"))
		w := s.start(s.Context(), s.client(s.dsn), viaLock, key(contested))
		s.awaitWaiter(contested)

		server.Crash()
		for _, h := range holds {
			s.wantLoss(h, heartbeat)
		}
		if tx.end() == nil {
			s.Error("DoTx returned nil for a transaction that the crash ended")
		}
		if err := s.refused(w, heartbeat); errors.Is(err, advisory.ErrBusy) {
			s.Errorf("the waiter got %v", err)
		}
		calls := c.calls(key(contested))
		calls["DoTx"] = c.txCall(key(contested))
		for name, call := range calls {
			ctx := s.timeout(defaultLease)
			err := call(ctx)
			if err == nil || ctx.Err() != nil || errors.Is(err, advisory.ErrBusy) || errors.Is(err, advisory.ErrUnsupported) {
				s.Errorf("%s with the server down = %v, want a prompt failure to connect", name, err)
			}
		}

		server.Start()
		for name, call := range calls {
			if err := call(s.Context()); err != nil {
				s.Errorf("%s after the restart: %v", name, err)
			}
		}
	})
}
