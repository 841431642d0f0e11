package fault

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/lockkit/lockkit/advisory"
	"github.com/lockkit/lockkit/test/testenv"
)

const patience = 300 * time.Millisecond

// cutOff silences the holder of the contested key, and checks that it is told
// before a rival is granted the key, and that the rival is within the lease.
func (s *site) cutOff(proxy *testenv.Proxy, h hold, lease time.Duration) {
	s.Helper()
	rival := s.start(s.Context(), s.client(s.dsn), viaLock, key(contested))
	s.awaitWaiter(contested)
	proxy.Silence()
	successor := s.granted(rival, lease+defaultGrace)
	if h.ctx.Err() == nil {
		s.Error("the successor started before the holder was told")
	}
	s.wantLoss(h, 0)
	proxy.Restore()
	s.wantKept(successor)
}

func TestCutOffHolderIsToldInTimeUnderTheDefaultLease(t *testing.T) {
	t.Parallel()
	onEachProduct(t, func(s *site) {
		proxy := s.proxy(s.dsn)
		c := s.client(proxy.DSN())
		s.cutOff(proxy, s.take(c, viaLock, key(contested)), defaultLease)
		s.wantWorking(c, viaLock)
	})
}

func TestCutOffHolderIsToldBeforeItsSuccessorStarts(t *testing.T) {
	t.Parallel()
	onEachProductInEachStyle(t, holders, func(s *site, st style) {
		proxy := s.proxy(s.dsn)
		c := s.client(proxy.DSN(), withShortLease)
		s.cutOff(proxy, s.take(c, st, key(contested)), shortLease)
		s.wantWorking(c, st)
		s.awaitNothingLeft()
	})
}

func TestLockWonAfterALongWaitHasALease(t *testing.T) {
	t.Parallel()
	onEachProductInEachStyle(t, waiters, func(s *site, st style) {
		first := s.take(s.client(s.dsn), viaLock, key(contested))
		proxy := s.proxy(s.dsn)
		w := s.start(s.Context(), s.client(proxy.DSN(), withShortLease), st, key(contested))
		s.stillWaiting(shortLease+heartbeat, w)
		s.wantKept(first)
		s.cutOff(proxy, s.granted(w, 0), shortLease)
	})
}

func TestCutOffSessionLetsGoWhileItWaits(t *testing.T) {
	t.Parallel()
	onEachProduct(t, func(s *site) {
		s.take(s.client(s.dsn), viaLock, key(bystander))
		proxy := s.proxy(s.dsn)
		const lease = 2 * shortLease // half of it goes on each slice of waiting
		h := s.take(s.client(proxy.DSN(), advisory.WithLease(lease)), viaSession, key(contested))
		second := async(func() error { return h.session.Lock(s.Context(), key(bystander)) })
		s.awaitWaiter(bystander)
		s.cutOff(proxy, h, lease+lease/2)
		s.wantError("the wait", receive(s, "the end of the wait", second, 0), advisory.ErrLost)
	})
}

func TestBriefSilenceLosesNothing(t *testing.T) {
	t.Parallel()
	onEachProduct(t, func(s *site) {
		proxy := s.proxy(s.dsn)
		c := s.client(proxy.DSN())
		lock, session := s.take(c, viaLock, key(contested)), s.take(c, viaSession, key(bystander))
		proxy.Silence()
		time.Sleep(4 * heartbeat)
		proxy.Restore()
		s.wantHeld(contested, bystander)
		s.wantKept(lock)
		s.wantKept(session)
	})
}

func TestCallsReturnWithTheirContextOnASilentNetwork(t *testing.T) {
	t.Parallel()
	onEachProduct(t, func(s *site) {
		for _, connected := range []bool{false, true} {
			proxy := s.proxy(s.dsn)
			c := s.client(proxy.DSN())
			calls := c.calls(key(contested))
			calls["Lead"] = c.leadCall(key(contested))
			if connected {
				c.db.SetMaxIdleConns(len(calls))
				s.fillPool(c.db, len(calls))
				s.wantWorking(c, viaLock)
			}
			proxy.Silence()
			for name, call := range calls {
				ctx := s.timeout(patience)
				s.wantError(name, receive(s, name, async(func() error { return call(ctx) }), patience), context.DeadlineExceeded)
			}
			proxy.Restore()
			s.wantWorking(c, viaLock)
			s.awaitNothingLeft()
		}
	})
}

func TestGrantWhoseAnswerIsLostIsGivenBack(t *testing.T) {
	t.Parallel()
	onEachProductInEachStyle(t, waiters, func(s *site, st style) {
		proxy := s.proxy(s.dsn)
		c := s.client(proxy.DSN(), withShortLease)
		neighbour := s.take(c, viaLock, key(bystander)) // keeps the connection, whose end would free the key anyway
		abandon := func() {
			sent := proxy.SilenceAfter(s.product().trying(contested))
			ctx, cancel := context.WithCancel(s.Context())
			w := s.start(ctx, c, st, key(contested))
			s.awaitSent("the try", sent, w)
			s.eventually("the server's grant", func() bool { return len(s.sessionsOn(contested, true)) == 1 })
			cancel()
			s.wantError("the call", s.refused(w, 0), context.Canceled)
		}
		rival := s.client(s.dsn)

		abandon()
		proxy.Restore()
		s.wantKept(s.granted(s.start(s.Context(), rival, viaLock, key(contested)), 0))
		s.wantKept(neighbour)

		abandon()
		s.wantKept(s.granted(s.start(s.Context(), rival, viaLock, key(contested)), shortLease+defaultGrace))
		proxy.Restore()
		s.wantWorking(c, st)
	})
}

func TestCutOffWaiterDoesNotTrustAStaleGrant(t *testing.T) {
	t.Parallel()
	onEachProductInEachStyle(t, waiters, func(s *site, st style) {
		direct := s.client(s.dsn)
		first := s.take(direct, viaLock, key(contested))
		proxy := s.proxy(s.dsn)
		c := s.client(proxy.DSN(), withShortLease)
		sent := proxy.SilenceAfter(s.product().waitingFor(contested))
		w := s.start(s.Context(), c, st, key(contested))
		s.awaitSent("the wait", sent, w)
		s.wantKept(first)
		// Unless its slice ran out first, the server now holds the key for the waiter.
		successor := s.granted(s.start(s.Context(), direct, viaLock, key(contested)), shortLease+heartbeat)

		proxy.Restore()
		select {
		case got := <-w:
			if got.err == nil {
				s.Fatal("the waiter was granted a key that another holds")
			}
			s.wantKept(successor)
		case <-time.After(2 * heartbeat):
			s.wantKept(successor)
			s.wantKept(s.granted(w, heartbeat))
		}
		s.wantWorking(c, st)
	})
}

func TestCutOffWaiterReturnsWithItsContext(t *testing.T) {
	t.Parallel()
	onEachProductInEachStyle(t, waiters, func(s *site, st style) {
		h := s.take(s.client(s.dsn), viaLock, key(contested))
		proxy := s.proxy(s.dsn)
		ctx, cancel := context.WithCancel(s.Context())
		w := s.start(ctx, s.client(proxy.DSN()), st, key(contested))
		s.awaitWaiter(contested)
		proxy.Silence()
		cancel()
		s.wantError("the wait", s.refused(w, 0), context.Canceled)
		s.awaitEmptyQueue(contested, 2*time.Second) // though no cancel can reach the server
		s.wantKept(h)
		s.wantHeld()
	})
}

func TestHandOverOnASilentNetworkIsNeverConfirmed(t *testing.T) {
	t.Parallel()
	onEachProduct(t, func(s *site) {
		proxy := s.proxy(s.dsn)
		c := s.client(proxy.DSN(), withShortLease)
		var (
			grants  atomic.Int32
			silent  atomic.Bool
			cut     = make(chan struct{})
			current atomic.Pointer[context.Context]
		)
		ctx, cancel := context.WithCancel(s.Context())
		var callers sync.WaitGroup
		defer callers.Wait()
		defer cancel()
		for range 8 {
			callers.Go(func() {
				for ctx.Err() == nil && !silent.Load() {
					lock, err := c.Lock(ctx, key(contested))
					if err != nil {
						return
					}
					held := lock.Context()
					current.Store(&held)
					if silent.Load() {
						<-held.Done()
					} else if grants.Add(1) == 50 {
						proxy.Silence()
						silent.Store(true)
						close(cut)
					}
					unconfirmable := silent.Load()
					if err := lock.Unlock(); unconfirmable && !errors.Is(err, advisory.ErrLost) {
						s.Errorf("Unlock on a silent network = %v, want ErrLost", err)
					}
				}
			})
		}
		receive(s, "the silence", cut, testenv.Timeout)
		successor := s.granted(s.start(s.Context(), s.client(s.dsn), viaLock, key(contested)), shortLease)
		if (*current.Load()).Err() == nil {
			s.Error("the successor started before the last local holder was told")
		}
		cancel()
		callers.Wait()
		proxy.Restore()
		s.wantKept(successor)
		s.wantWorking(c, viaLock)
	})
}

func TestUnconfirmedReleaseIsALoss(t *testing.T) {
	t.Parallel()
	onEachProductInEachStyle(t, holders, func(s *site, st style) {
		for name, silence := range map[string]func(*testenv.Proxy, func([]byte) bool) <-chan struct{}{
			"request lost": (*testenv.Proxy).SilenceBefore,
			"answer lost":  (*testenv.Proxy).SilenceAfter,
		} {
			parallelSite(s.T, name, s.driver, func(s *site) {
				proxy := s.proxy(s.dsn)
				c := s.client(proxy.DSN(), withShortLease)
				h := s.take(c, st, key(contested))
				rival := s.start(s.Context(), s.client(s.dsn), viaLock, key(contested))
				sent := silence(proxy, s.product().releasing(contested))
				released := async(h.end)
				receive(s, "the release on the wire", sent, 0)
				s.wantError("the release", receive(s, "the release", released, shortLease), advisory.ErrLost)
				s.wantKept(s.granted(rival, heartbeat))
				proxy.Restore()
				s.wantWorking(c, st)
			})
		}
	})
}

func TestCloseReturnsOnASilentNetwork(t *testing.T) {
	t.Parallel()
	onEachProduct(t, func(s *site) {
		proxy := s.proxy(s.dsn)
		c := s.client(proxy.DSN(), withShortLease)
		s.take(c, viaLock, key(contested))
		s.take(c, viaSession, key(bystander))
		proxy.Silence()
		s.wantError("Close", receive(s, "Close", async(c.Close), shortLease), advisory.ErrLost)
		s.awaitNothingLeft()
	})
}

// movingAddress opens each connection to whichever DSN is current.
type movingAddress struct {
	driver driver.Driver
	dsn    atomic.Pointer[string]
}

func (m *movingAddress) Connect(context.Context) (driver.Conn, error) {
	return m.driver.Open(*m.dsn.Load())
}
func (m *movingAddress) Driver() driver.Driver { return m.driver }

func TestStuckConnectionStopsCounting(t *testing.T) {
	t.Parallel()
	onEachProduct(t, func(s *site) {
		proxy := s.proxy(s.dsn)
		address := &movingAddress{driver: s.open(s.dsn).Driver()}
		address.dsn.Store(new(proxy.DSN()))
		db := sql.OpenDB(address)
		s.Cleanup(func() { db.Close() })
		c := s.clientOn(db, withShortLease, advisory.WithMaxConns(1))

		h := s.take(c, viaLock, key(contested))
		proxy.Silence() // for good, as after a failover
		address.dsn.Store(&s.dsn)
		s.wantLoss(h, shortLease)
		s.wantKept(s.granted(s.start(s.Context(), c, viaLock, key(contested)), shortLease))
	})
}

// This test counts the process's goroutines, so it is not parallel.
func TestCallsOnASilentNetworkLeaveLittleBehind(t *testing.T) {
	const (
		outage  = 5 * time.Second
		drivers = 3
		// Far below the number of calls, and above what is let stick: a few connections for each kind of call.
		maxConns          = 30
		goroutinesPerConn = 4 // the library's, the driver's and database/sql's
	)
	before := goroutines()
	onEachProduct(t, func(s *site) {
		proxy := s.proxy(s.dsn)
		c := s.client(proxy.DSN(), advisory.WithLease(time.Second))
		s.must(c.db.Ping())
		proxy.Silence()
		var (
			steps []func() error
			made  atomic.Int32
		)
		for name, call := range c.calls(key(contested)) {
			steps = append(steps, func() error {
				ctx, cancel := context.WithTimeout(s.Context(), 10*time.Millisecond)
				defer cancel()
				if made.Add(1); call(ctx) == nil {
					return errors.New(name + " succeeded on a silent network")
				}
				<-ctx.Done()
				return nil
			})
		}
		stop := s.repeat(slices.Concat(steps, steps)...)
		time.Sleep(outage)
		stop()
		conns, extra := proxy.Conns(), goroutines()-before
		s.Logf("%d calls left %d connections; all drivers together left %d goroutines", made.Load(), conns, extra)
		if conns > maxConns || extra > drivers*maxConns*goroutinesPerConn {
			s.Error("that is too many")
		}

		proxy.Restore()
		s.eventually("the Locker to work again", func() bool { return viaLock.once(s.Context(), c, key(contested)) == nil })
		s.eventually("every connection to be returned", func() bool { return c.db.Stats().InUse == 0 })
		s.awaitNothingLeft()
	})
}
