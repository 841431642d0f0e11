package fault

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/lockkit/lockkit/advisory"
	"github.com/lockkit/lockkit/keys"
	"github.com/lockkit/lockkit/test/testenv"
)

func TestLoadOfTransactionsWhoseHoldersQueryThePool(t *testing.T) {
	for _, size := range []struct{ pool, keys int }{{10, 1}, {10, 4}, {3, 1}, {2, 1}} {
		t.Run(fmt.Sprintf("pool=%d,keys=%d", size.pool, size.keys), func(t *testing.T) {
			t.Parallel()
			onEachDriver(t, func(s *site) {
				c, users := s.clientWithPool(size.pool), make([]poolUser, size.keys)
				s.together(20**scale, func(ctx context.Context, i int) error {
					return c.DoTx(ctx, c.db, key(int64(i%size.keys)), func(ctx context.Context, _ *sql.Tx) error {
						return users[i%size.keys].work(ctx, s, c)
					})
				})
				s.awaitNothingLeft()
			})
		})
	}
}

func TestLoadOfTransactionsThatWaitForManyKeysLeavesThePoolFree(t *testing.T) {
	t.Parallel()
	onEachDriver(t, func(s *site) {
		const poolSize = 10
		ks := make([]keys.Key, 30**scale)
		for i := range ks {
			ks[i] = keys.Int64(int64(i))
		}
		h := s.take(s.client(s.dsn), viaLock, advisory.Key(ks...))
		var waiting waitCount
		c := s.clientWithPool(poolSize, waiting.option())
		var waits []waiter
		for _, k := range ks {
			waits = append(waits, s.start(s.Context(), c, viaDoTx, advisory.Key(k)))
		}
		s.awaitWaiting(&waiting, len(waits))
		s.eventually("a transaction in the server's queue", func() bool { return len(s.locks()) > len(ks) })
		for range 10 {
			if queued := len(s.locks()) - len(ks); queued > poolSize/4 {
				s.Fatalf("%d connections of %d wait on the server", queued, poolSize)
			}
			s.stillWaiting(waitSlice/5, waits...)
		}
		// The application can have most of the pool at once.
		var conns []*sql.Conn
		for range poolSize - poolSize/4 - 1 {
			conn, err := c.db.Conn(s.timeout(slack))
			s.must(err)
			conns = append(conns, conn)
		}
		for _, conn := range conns {
			s.must(conn.Close())
		}
		s.wantKept(h)
		s.together(len(waits), func(_ context.Context, i int) error {
			got := <-waits[i]
			if got.err != nil {
				return got.err
			}
			return got.end()
		})
	})
}

func TestTransactionsThatWaitedToReadShare(t *testing.T) {
	t.Parallel()
	onEachDriver(t, func(s *site) {
		const readers = 6
		var waiting waitCount
		c := s.clientWithPool(10, waiting.option())
		writer := s.take(c, viaDoTx, key(contested))
		var waits []waiter
		for range readers {
			waits = append(waits, s.start(s.Context(), c, viaDoTx, key(contested).Shared()))
		}
		s.awaitWaiting(&waiting, readers)
		s.wantKept(writer)
		for _, w := range waits {
			s.granted(w, time.Second)
		}
		s.take(c, viaDoTx, key(contested).Shared())
		if holders := s.sessionsOn(contested, true); len(holders) != readers+1 {
			s.Errorf("sessions %v share the key, want %d", holders, readers+1)
		}
	})
}

// starved starts a call of each kind on a client whose pool is all in use.
func (s *site) starved() (client, []waiter) {
	c := s.clientWithPool(2, withShortLease)
	for range 2 {
		conn, err := c.db.Conn(s.Context())
		s.must(err)
		s.Cleanup(func() { conn.Close() })
	}
	waits := []waiter{s.start(s.Context(), c, viaDo, key(bystander)), s.start(s.Context(), c, viaDoTx, key(spare).Within(0))}
	for range 5 { // more than are let through to the pool at a time
		waits = append(waits, s.start(s.Context(), c, viaDoTx, key(contested)))
	}
	s.eventually("calls to wait for a connection", func() bool { return c.db.Stats().WaitCount >= 3 })
	return c, waits
}

func TestWaitForAConnectionIsBounded(t *testing.T) {
	t.Parallel()
	const bound = 5 * time.Second // or the lease, if that is longer
	onEachDriver(t, func(s *site) {
		_, waits := s.starved()
		began := time.Now()
		for i, w := range waits {
			if err := s.refused(w, bound); errors.Is(err, advisory.ErrBusy) {
				s.Errorf("call %d = %v, though nobody has the lock", i, err)
			}
		}
		s.inTime("giving up", began, bound)
	})
}

func TestCloseEndsTransactionsWaits(t *testing.T) {
	t.Parallel()
	onEachDriver(t, func(s *site) {
		wantClosed := func(c client, waits []waiter) {
			s.must(receive(s, "Close", async(c.Close), 0))
			for _, w := range waits {
				s.wantError("a waiting call", s.refused(w, 0), advisory.ErrClosed)
			}
		}
		wantClosed(s.starved())

		// These wait in the Locker's line, in the server's queue, and by polling.
		s.take(s.client(s.dsn), viaLock, advisory.All(key(contested), key(bystander)))
		var waiting waitCount
		c := s.clientWithPool(4, waiting.option())
		var waits []waiter
		for range 3 {
			waits = append(waits, s.start(s.Context(), c, viaDoTx, key(contested)), s.start(s.Context(), c, viaDoTx, key(bystander)))
		}
		s.awaitWaiting(&waiting, len(waits))
		wantClosed(c, waits)
		s.eventually("the connections to return", func() bool { return c.db.Stats().InUse == 0 })
	})
}

// A driver honours a cancel by closing the connection, or with a request on a
// new one. pgx before 5.12 can even leave a timeout for the connection's next user.
func TestWaiterCancelsNoStatementOnThePool(t *testing.T) {
	t.Parallel()
	onEachDriver(t, func(s *site) {
		const poolSize = 4
		h := s.take(s.client(s.dsn), viaLock, key(contested))
		proxy := s.proxy(s.dsn)
		c := s.client(proxy.DSN())
		s.fillPool(c.db, poolSize)
		sent := proxy.SilenceAfter(testenv.Containing("waitstart"))
		w := s.start(s.Context(), c, viaDoTx, key(contested))
		s.awaitSent("the look at the key", sent, w)
		s.stillWaiting(heartbeat, w)
		proxy.Restore()
		s.wantKept(h)
		s.wantKept(s.granted(w, testenv.Timeout))
		s.eventually("the connections to return", func() bool { return c.db.Stats().InUse == 0 })
		if idle, opened := c.db.Stats().Idle, proxy.Accepted(); idle != poolSize || opened != poolSize {
			s.Errorf("%d connections are left of the %d that were opened, want the first %d and no others", idle, opened, poolSize)
		}
	})
}
