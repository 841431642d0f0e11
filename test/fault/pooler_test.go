package fault

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/lockkit/lockkit/advisory"
	"github.com/lockkit/lockkit/test/testenv"
)

// throughPgBouncer runs test in both of the modes that can be safe.
func throughPgBouncer(t *testing.T, test func(s *site, dsn string)) {
	for _, mode := range []testenv.PoolMode{testenv.SessionMode, testenv.TransactionMode} {
		t.Run(mode+" pooling", func(t *testing.T) {
			t.Parallel()
			// Round robin moves a client to another server connection whenever it may.
			onEachDriver(t, func(s *site) { test(s, testenv.StartPgBouncer(s.T, s.dsn, mode, "server_round_robin=1")) })
		})
	}
}

// onEachRoute adds a direct connection to throughPgBouncer.
func onEachRoute(t *testing.T, test func(s *site, dsn string)) {
	t.Run("direct", func(t *testing.T) {
		t.Parallel()
		onEachDriver(t, func(s *site) { test(s, s.dsn) })
	})
	throughPgBouncer(t, test)
}

func TestPoolerNeverGivesTwoHolders(t *testing.T) {
	t.Parallel()
	throughPgBouncer(t, func(s *site, dsn string) {
		clients := []client{s.client(dsn), s.client(dsn)}
		var inside atomic.Int32
		work := func() {
			if n := inside.Add(1); n != 1 {
				s.Errorf("%d holders at once", n)
			}
			time.Sleep(time.Millisecond)
			inside.Add(-1)
		}
		for range 2 { // the second round pins anew
			var callers sync.WaitGroup
			for _, c := range clients {
				for i, st := range allStyles {
					callers.Go(func() {
						for round := range 8 {
							r := key(contested)
							if round%2 == 1 {
								r = advisory.All(r, key(spare+int64(i)))
							}
							_, queryErr := c.db.Exec(`SELECT 1`)
							if err := errors.Join(queryErr, st.around(s.timeout(testenv.Timeout), c, r, work)); err != nil {
								s.Errorf("%s: %v", st.name, err)
								return
							}
						}
					})
				}
			}
			callers.Wait()
			s.wantHeld()
			s.awaitNothingLeft()
		}
	})
}

func TestHolderKeepsItsServerSessionBehindAPooler(t *testing.T) {
	t.Parallel()
	throughPgBouncer(t, func(s *site, dsn string) {
		c, rival := s.client(dsn), s.client(dsn)
		for _, st := range waiters {
			h := s.take(c, st, key(contested))
			pid := s.holderOf(contested)
			for end := time.Now().Add(2 * heartbeat); time.Now().Before(end); time.Sleep(200 * time.Millisecond) {
				for _, st := range allWaiters {
					s.wantError("a rival's "+st.name, st.once(s.Context(), rival, key(contested).Within(0)), advisory.ErrBusy)
				}
			}
			if now := s.holderOf(contested); now != pid {
				s.Errorf("the lock moved from session %d to %d", pid, now)
			}
			s.wantKept(h)
			s.wantHeld()
		}
	})
}

func TestLossIsReportedThroughAPooler(t *testing.T) {
	t.Parallel()
	throughPgBouncer(t, func(s *site, dsn string) {
		proxy := s.proxy(dsn)
		c := s.client(proxy.DSN(), withShortLease)
		h := s.take(c, viaLock, key(contested))
		s.terminate(s.holderOf(contested))
		s.wantLoss(h, heartbeat)

		s.cutOff(proxy, s.take(c, viaLock, key(contested)), shortLease)
		s.wantWorking(c, viaLock)
		s.awaitNothingLeft()
	})
}

func TestInspectionWorksThroughAPooler(t *testing.T) {
	t.Parallel()
	throughPgBouncer(t, func(s *site, dsn string) {
		s.take(s.client(dsn), viaDoTx, key(contested))
		pid := s.holderOf(contested)
		inspect := func(ctx context.Context, c client) error {
			entries, inspectErr := c.Inspect(ctx, key(contested))
			held, heldErr := c.Held(ctx, key(contested))
			spareHeld, spareErr := c.Held(ctx, key(spare))
			if err := errors.Join(inspectErr, heldErr, spareErr); err != nil {
				return err
			}
			if len(entries) != 1 || entries[0].PID != pid || !entries[0].Granted || !held || spareHeld {
				return fmt.Errorf("entries %+v, held %t, a free key held %t; want only session %d's lock", entries, held, spareHeld, pid)
			}
			return nil
		}
		// Several clients, whose statements of one name meet on the same server connections.
		clients := []client{s.client(dsn), s.client(dsn), s.client(dsn)}
		for range 5 {
			for _, c := range clients {
				s.must(inspect(s.Context(), c))
			}
		}
	})
}

// throughPoolOfTwenty has each process take each of its keys once, all at the
// same time, through PgBouncer's default pool. Holders query that pool too.
func (s *site) throughPoolOfTwenty(st style, processes, keysEach int) {
	dsn := testenv.StartPgBouncer(s.T, s.dsn, testenv.TransactionMode, "max_client_conn=5000")
	clients, users := make([]client, processes), make([]poolUser, keysEach)
	for i := range clients {
		clients[i] = s.client(dsn)
	}
	s.together(processes*keysEach, func(ctx context.Context, i int) error {
		c, k := clients[i/keysEach], i%keysEach
		h, err := st.take(ctx, c, key(int64(k)))
		if err != nil {
			return err
		}
		return errors.Join(users[k].work(ctx, s, c), h.end())
	})
	s.awaitNothingLeft()
}

func TestLoadOfTwiceAsManyProcessesAsAPoolerHasConnections(t *testing.T) {
	inEachStyle(t, []style{viaDo, viaDoTx}, func(s *site, st style) { s.throughPoolOfTwenty(st, 40**scale, 1) })
}

func TestLoadOfProcessesOnFourKeysBehindAPooler(t *testing.T) {
	inEachStyle(t, []style{viaDo, viaDoTx}, func(s *site, st style) { s.throughPoolOfTwenty(st, 6**scale, 4) })
}
