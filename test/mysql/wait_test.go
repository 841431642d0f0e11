package mysql_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/lockkit/lockkit/backend"
	"github.com/lockkit/lockkit/keys"
	"github.com/lockkit/lockkit/test/testenv"
)

// MySQL alone would round these to no wait at all, or to a whole second.
func TestWaitsLastAFractionOfASecond(t *testing.T) {
	c := newClient(t)
	c.session().takes(exclusive(k)).takes(shared(k2))
	s := c.session()
	for _, l := range []backend.Lock{exclusive(k), shared(k), exclusive(k2)} {
		const d = 50 * time.Millisecond
		testenv.Eventually(t, "a wait that is well under a second", func() bool {
			began := time.Now()
			wantErr(t, result(t, s.waits(l, d)), backend.ErrBusy)
			equal(t, "the wait lasted", time.Since(began) >= d, true)
			return time.Since(began) < 900*time.Millisecond
		})
	}
	c.sees(k2, "shared")
}

func TestKilledWaitLeavesNothing(t *testing.T) {
	c := newClient(t)
	c.session().takes(shared(k))
	s := c.session().takes(exclusive(k2))
	waiting := s.waits(exclusive(k), backend.Forever)
	c.awaits(k, "exclusive-waiter shared")
	c.exec(fmt.Sprint("KILL QUERY ", s.pid))
	wantErr(t, result(t, waiting), backend.ErrBusy)
	c.session().takes(shared(k))
	c.sees(k2, "exclusive")
}

// Each interrupt races with the end of a wait, after which the connection runs other code's statement.
func TestInterruptHitsNoOtherStatement(t *testing.T) {
	c := newClient(t)
	other, waiter := c.session().takes(exclusive(k)), c.another()
	waiter.db.SetMaxOpenConns(1)
	for range 100 {
		s := waiter.session()
		interrupting := background(func() error {
			time.Sleep(rand.N(3 * time.Millisecond))
			return other.Interrupt(s.pid, k)
		})
		wantErr(t, outcome(s.Wait(exclusive(k), time.Millisecond, 0)), backend.ErrBusy)
		check(t, s.end())
		equal(t, "SLEEP was interrupted", scalar[int](t, waiter.db, "SELECT SLEEP(0.002)"), 0)
		check(t, result(t, interrupting))
	}
}

func TestInspectGivesAddressAndWaitAge(t *testing.T) {
	c := newClient(t)
	holder, s := c.session().takes(exclusive(k)), c.session()
	waiting := background(func() error { return outcome(s.Wait(shared(k), backend.Forever, time.Hour)) })
	c.awaits(k, "exclusive shared-waiter")
	entries, err := c.Inspect(t.Context(), []keys.Key{k, k})
	check(t, err)
	equal(t, "entries", len(entries), 2)
	for _, e := range entries {
		equal(t, "Address", e.Address, scalar[string](t, c.db, "SELECT host FROM information_schema.processlist WHERE id = ?", e.PID))
		if !e.Granted {
			equal(t, "the wait's age", time.Since(e.WaitingSince).Round(10*time.Minute), time.Hour)
		}
	}
	check(t, holder.end())
	check(t, result(t, waiting))
}

func TestCancelledLockConnKeepsItsConnection(t *testing.T) {
	c := newClient(t)
	c.session().takes(shared(k2))
	conn := c.conn()
	ctx, cancel := context.WithCancel(t.Context())
	waiting := background(func() error {
		_, granted, err := c.LockConn(ctx, conn, []backend.Lock{exclusive(k), exclusive(k2)}, backend.ConnOptions{Wait: time.Hour, Lease: lease})
		return outcome(granted, err)
	})
	c.awaits(k2, "exclusive-waiter shared")
	c.sees(k, "exclusive")
	cancel()
	wantErr(t, result(t, waiting), context.Canceled)
	equal(t, "locks left on the connection", scalar[int](t, conn, "SELECT RELEASE_ALL_LOCKS()"), 0)
}

func TestLockConnDeadlockKeepsEarlierLocks(t *testing.T) {
	c := newClient(t)
	var calls [2]func() error
	for i, ks := range [][2]keys.Key{{k, k2}, {k2, k}} {
		conn := c.conn()
		unlock, granted, err := c.lockConn(conn, 0, exclusive(ks[0]))
		check(t, outcome(granted, err))
		calls[i] = func() error {
			_, granted, err := c.lockConn(conn, testenv.Timeout, exclusive(ks[1]))
			if unlockErr := unlock(t.Context()); unlockErr != nil {
				return unlockErr
			}
			return outcome(granted, err)
		}
	}
	first := background(calls[0])
	c.awaits(k2, "exclusive exclusive-waiter")
	victim, survivor := calls[1](), result(t, first)
	if victim == nil {
		victim, survivor = survivor, victim
	}
	wantErr(t, victim, backend.ErrDeadlock)
	check(t, survivor)
}

// A reader and a writer each take a name and then look at the other's. Here one
// is held up just before it takes its name, while the other gets the key.
func TestTheLoserOfARaceSeesTheWinner(t *testing.T) {
	c := newClient(t)
	pause := configOf(t, c.dsn).DBName
	slow := c.rewriting(func(statement string) string {
		if strings.Contains(statement, "probe") {
			return statement
		}
		return strings.ReplaceAll(statement, "WHEN GET_LOCK(", "WHEN GET_LOCK('"+pause+"',60)+RELEASE_LOCK('"+pause+"')=0 THEN 0 WHEN GET_LOCK(")
	})
	pauser := c.conn()
	race := func(t *testing.T, loser *session, try []backend.Lock, winning backend.Lock) {
		granted := make([]bool, len(try))
		scalar[int](t, pauser, "SELECT GET_LOCK(?, 60)", pause)
		trying := background(func() error { return loser.Apply(nil, try, granted) })
		testenv.Eventually(t, "the try to be held up", func() bool {
			return scalar[bool](t, c.db, "SELECT state <=> 'User lock' FROM information_schema.processlist WHERE id = ?", loser.pid)
		})
		winner := c.session().takes(winning)
		scalar[int](t, pauser, "SELECT RELEASE_LOCK(?)", pause)
		check(t, result(t, trying))
		check(t, errors.Join(winner.end(), loser.end()))
		equal(t, "the loser was granted", granted[0], false)
		c.sees(k, "")
	}
	for _, locks := range [][2]backend.Lock{{exclusive(k), shared(k)}, {shared(k), exclusive(k)}} {
		for form, shape := range map[string]struct{ warmUp, size int }{"text": {0, 1}, "prepared": {10, 1}, "table": {10, 3}} {
			t.Run(fmt.Sprint(locks[0].Mode, "/", form), func(t *testing.T) {
				loser := slow.session()
				for range shape.warmUp {
					loser.takes(locks[0]).releases(locks[0])
				}
				race(t, loser, []backend.Lock{locks[0], exclusive(k2), exclusive(keys.Int64(3))}[:shape.size], locks[1])
			})
		}
	}
	t.Run("upgrade", func(t *testing.T) { race(t, slow.session().takes(shared(k)), []backend.Lock{exclusive(k)}, shared(k)) })
}

// The batches go as plain text, as prepared select lists and as tables.
func TestReadersAndWritersNeverOverlap(t *testing.T) {
	c := newClient(t)
	var (
		inside  [3]atomic.Int64 // readers count 1 and writers 100
		grants  [2]atomic.Int64
		running sync.WaitGroup
	)
	for i := range 4 {
		s, mode := c.session(), backend.Mode(i%2)
		weight := map[backend.Mode]int64{backend.Exclusive: 100, backend.Shared: 1}[mode]
		locks := []backend.Lock{{Key: keys.Int64(0), Mode: mode}, {Key: keys.Int64(1), Mode: mode}, {Key: keys.Int64(2), Mode: mode}}
		running.Go(func() {
			for round := range 1000 {
				try, granted := locks[:1+round%3], make([]bool, 3)
				err := s.Apply(nil, try, granted[:len(try)])
				var held []backend.Lock
				for j, l := range try {
					if granted[j] {
						held = append(held, l)
						grants[mode].Add(1)
						if n := inside[j].Add(weight); n > 100 {
							t.Errorf("%d writers and %d readers hold one key", n/100, n%100)
						}
					}
				}
				if err == nil {
					_, err = s.Clock() // stays inside for a round trip
				}
				for j := range try {
					if granted[j] {
						inside[j].Add(-weight)
					}
				}
				if err == nil {
					err = s.Apply(held, nil, nil)
				}
				if err != nil {
					t.Error(err)
					return
				}
			}
		})
	}
	running.Wait()
	equal(t, "both modes were granted", grants[0].Load() > 0 && grants[1].Load() > 0, true)
	c.sees(keys.Int64(0), "")
}
