//go:build unix

package fault

import (
	"bufio"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"os"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/lockkit/lockkit/advisory"
	"github.com/lockkit/lockkit/test/testenv"
)

func init() { testenv.Role("holder", playHolder) }

// childClient reads a driver, a DSN and a lease from a child's first arguments.
func childClient(args []string, opts ...advisory.Option) (client, error) {
	lease, err := time.ParseDuration(args[2])
	if err != nil {
		return client{}, err
	}
	db, err := sql.Open(args[0], args[1])
	if err != nil {
		return client{}, err
	}
	return newClient(db, append(opts, advisory.WithLease(lease))...)
}

// playHolder takes the contested key, and at each line of input says what
// became of it and takes it anew.
func playHolder(args []string) error {
	c, err := childClient(args)
	if err != nil {
		return err
	}
	st := allStyles[slices.IndexFunc(allStyles, func(st style) bool { return st.name == args[3] })]
	for input := bufio.NewScanner(os.Stdin); ; {
		h, err := st.take(context.Background(), c, key(contested))
		if err != nil {
			return err
		}
		fmt.Println("holding")
		if !input.Scan() {
			return h.end()
		}
		<-h.ctx.Done()
		fmt.Println("context lost:", errors.Is(context.Cause(h.ctx), advisory.ErrLost))
		fmt.Println("release lost:", errors.Is(h.end(), advisory.ErrLost))
	}
}

func (s *site) startHolder(dsn string, lease time.Duration, st style) *testenv.Child {
	return s.startChild("holder", dsn, lease, st.name)
}

// startChild starts a role that calls childClient.
func (s *site) startChild(role, dsn string, lease time.Duration, args ...string) *testenv.Child {
	return testenv.StartChild(s.T, role, append([]string{s.driver, dsn, lease.String()}, args...)...)
}

// sayAndWait prints a child's line, and waits for the test's answer.
func sayAndWait(line string) error {
	fmt.Println(line)
	_, err := fmt.Scanln()
	return err
}

func TestKilledHolderIsFreedAtOnce(t *testing.T) {
	t.Parallel()
	test := func(s *site, dsn string) {
		rival := s.client(s.dsn)
		for _, st := range allWaiters {
			child := s.startHolder(dsn, defaultLease, st)
			child.Expect("holding")
			w := s.start(s.Context(), rival, viaLock, key(contested))
			s.awaitWaiter(contested)
			child.Kill()
			s.wantKept(s.granted(w, defaultGrace))
		}
	}
	onEachProduct(t, func(s *site) { test(s, s.dsn) })
	throughPgBouncer(t, test)
}

func TestKilledWaiterLeavesTheQueue(t *testing.T) {
	t.Parallel()
	onEachProductInEachStyle(t, waiters, func(s *site, st style) {
		h := s.take(s.client(s.dsn), viaLock, key(contested))
		child := s.startHolder(s.dsn, defaultLease, st)
		s.awaitWaiter(contested)
		child.Kill()
		s.awaitEmptyQueue(contested, 2*time.Second)
		s.wantKept(h)
		s.wantHeld()
	})
}

func TestFrozenHolderIsFreedWithinTheLeaseAndToldOnThawing(t *testing.T) {
	t.Parallel()
	onEachProductInEachStyle(t, holders, func(s *site, st style) {
		child := s.startHolder(s.dsn, shortLease, st)
		child.Expect("holding")
		w := s.start(s.Context(), s.client(s.dsn), viaLock, key(contested))
		s.awaitWaiter(contested)
		child.Signal(syscall.SIGSTOP)
		successor := s.granted(w, shortLease)

		child.Signal(syscall.SIGCONT)
		thawed := time.Now()
		child.Send("report")
		child.Expect("context lost: true")
		child.Expect("release lost: true")
		s.inTime("telling the thawed holder", thawed, 0)
		s.wantKept(successor)
		child.Expect("holding")
		child.CloseInput()
		s.must(child.Wait())
	})
}

// Stopping the waiter's server process lets its grant and its timeout arrive
// together, which otherwise takes luck.
func TestGrantThatMeetsATimeoutLeavesNoExtraHold(t *testing.T) {
	t.Parallel()
	onOwnServer(t, func(s *site, _ *testenv.Server) {
		c, plain := s.client(s.dsn), s.plainConn()
		for _, st := range waiters {
			s.exec(plain, `SELECT pg_advisory_lock($1)`, contested)
			w := s.start(s.Context(), c, st, key(contested))
			pid := s.awaitWaiter(contested)
			s.must(syscall.Kill(pid, syscall.SIGSTOP))
			thawed := async(func() error {
				time.Sleep(2 * heartbeat)
				return syscall.Kill(pid, syscall.SIGCONT)
			})
			s.exec(plain, `SELECT pg_advisory_unlock($1)`, contested)
			s.must(<-thawed)

			h := s.granted(w, heartbeat)
			s.must(h.release())
			s.wantHeld()
		}
	})
}
