package fault

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/lockkit/lockkit/advisory"
	"github.com/lockkit/lockkit/keys"
	"github.com/lockkit/lockkit/test/testenv"
)

// wantServedDespite has each of crowd take the contested key over and over,
// and checks that a waiter gets it meanwhile.
func (s *site) wantServedDespite(st style, crowd ...func() error) {
	stop := s.repeat(crowd...)
	s.eventually("the crowd to arrive", func() bool { return len(s.sessionsOn(contested, true)) > 0 })
	s.wantKept(s.take(s.client(s.dsn), st, key(contested)))
	stop()
}

func TestWaiterIsServedDespiteABusyProcess(t *testing.T) {
	t.Parallel()
	inEachStyle(t, allWaiters, func(s *site, st style) {
		busy := s.client(s.dsn)
		step := func() error {
			return viaLock.around(context.Background(), busy, key(contested), func() { time.Sleep(time.Millisecond) })
		}
		s.wantServedDespite(st, slices.Repeat([]func() error{step}, 8)...)
	})
}

// relayOfReaders is a process in which each reader arrives before the last one
// leaves, so that the key comes free only if a new reader is turned away.
func (s *site) relayOfReaders(reading time.Duration) (step func() error) {
	c := s.client(s.dsn)
	last, err := c.Lock(s.Context(), key(contested).Shared())
	s.must(err)
	return func() error {
		time.Sleep(reading)
		next, err := c.TryLock(context.Background(), key(contested).Shared())
		if errors.Is(err, advisory.ErrBusy) {
			err = nil
		}
		err = errors.Join(err, advisory.UnlockAll(last))
		last = next
		return err
	}
}

func TestWriterIsServedDespiteAStreamOfReaders(t *testing.T) {
	t.Parallel()
	// Holds that are longer than a slice of waiting, and ones that are shorter.
	for _, reading := range []time.Duration{20 * time.Millisecond, 1200 * time.Millisecond} {
		t.Run(reading.String(), func(t *testing.T) {
			t.Parallel()
			inEachStyle(t, waiters, func(s *site, st style) {
				s.wantServedDespite(st, s.relayOfReaders(reading), s.relayOfReaders(reading*2/3))
			})
		})
	}
}

func TestWaiterIsServedAmongPlainClientsThatHoldForASecond(t *testing.T) {
	t.Parallel()
	inEachStyle(t, append([]style{viaLead}, allWaiters...), func(s *site, st style) {
		// Each rejoins the queue as it releases, so one is always ahead of a newcomer.
		takeTurns := fmt.Sprintf(`DO $$BEGIN FOR turn IN 1..60 LOOP
			PERFORM pg_advisory_lock(%[1]d); PERFORM pg_sleep(1); PERFORM pg_advisory_unlock(%[1]d);
		END LOOP; END$$`, contested)
		ctx, leave := context.WithCancel(s.Context())
		defer leave()
		for range 2 {
			plain := s.plainConn()
			go func() { _, _ = plain.ExecContext(ctx, takeTurns) }() // it ends by being cancelled
		}
		s.awaitWaiter(contested)
		h := s.take(s.client(s.dsn), st, key(contested))
		s.awaitWaiter(contested) // the plain clients are still at it
		s.wantKept(h)
	})
}

func TestGoroutinesAreServedInOrder(t *testing.T) {
	t.Parallel()
	onEachDriver(t, func(s *site) {
		first := s.take(s.client(s.dsn), viaLock, key(contested))
		queued := make(chan struct{}, 1)
		c := s.client(s.dsn, advisory.WithObserver(func(_ context.Context, e advisory.Event) {
			if e.Kind == advisory.Waiting {
				queued <- struct{}{}
			}
		}))
		var waits []waiter
		for range 20 {
			waits = append(waits, s.start(s.Context(), c, viaLock, key(contested)))
			receive(s, "the caller to queue", queued, heartbeat)
		}
		s.terminate(s.awaitWaiter(contested)) // a new connection must not reorder them
		s.wantKept(first)
		for i, w := range waits {
			h := s.granted(w, 0)
			s.stillWaiting(0, waits[i+1:]...)
			s.wantKept(h)
		}
	})
}

func TestMoreWaitersThanConnectionsAreAllServed(t *testing.T) {
	t.Parallel()
	onEachDriver(t, func(s *site) {
		const waiting, defaultMaxConns = 16, 4
		ks := make([]keys.Key, waiting)
		for i := range ks {
			ks[i] = keys.Pair(0, int32(i))
		}
		locks, err := s.client(s.dsn).TryEach(s.Context(), advisory.Key(ks...))
		s.must(err)
		c := s.client(s.dsn)
		stop := s.repeat(func() error {
			time.Sleep(5 * time.Millisecond)
			if c.db.Stats().InUse > defaultMaxConns {
				return errors.New("the Locker uses more connections than it may")
			}
			return nil
		})
		var waits []waiter
		for _, k := range ks {
			waits = append(waits, s.start(s.Context(), c, viaLock, advisory.Key(k)))
		}
		s.stillWaiting(2*heartbeat, waits...)
		for i, lock := range slices.Backward(locks) {
			s.must(lock.Unlock())
			s.wantKept(s.granted(waits[i], testenv.Timeout))
		}
		stop()
		idle := time.Now()
		s.eventually("every connection to be returned", func() bool { return c.db.Stats().InUse == 0 })
		s.inTime("returning the connections", idle, 2*time.Second)
	})
}

// wantNoStarvation has two processes take each key over and over, until every
// caller has had its key several times. Each process has two callers for a key,
// so it always has a successor of its own.
func (s *site) wantNoStarvation(st style, poolSize, busyKeys int) {
	const turns, longestWait = 5, 2 * time.Second
	clients := []client{s.clientWithPool(poolSize), s.clientWithPool(poolSize)}
	callers := 2 * len(clients) * busyKeys
	var satisfied atomic.Int64
	s.together(callers, func(ctx context.Context, i int) error {
		r := key(int64(i / len(clients) % busyKeys)).Within(longestWait + slack)
		for turn := 1; satisfied.Load() < int64(callers); turn++ {
			if err := st.around(ctx, clients[i%len(clients)], r, func() { time.Sleep(20 * time.Millisecond) }); err != nil {
				return err
			}
			if turn == turns {
				satisfied.Add(1)
			}
		}
		return nil
	})
}

// It is not parallel, because it keeps a core busy.
func TestLoadOfBusyKeysStarvesNoProcess(t *testing.T) {
	for _, poolSize := range []int{2, 3, 20} {
		t.Run(fmt.Sprint("pool=", poolSize), func(t *testing.T) {
			inEachStyle(t, []style{viaDo, viaDoTx}, func(s *site, st style) { s.wantNoStarvation(st, poolSize, 8**scale) })
		})
	}
}
