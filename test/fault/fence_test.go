//go:build unix

package fault

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/lockkit/lockkit/advisory"
	"github.com/lockkit/lockkit/test/testenv"
)

func (s *site) token(h hold) int64 {
	s.Helper()
	token, err := advisory.Token(h.ctx)
	s.must(err)
	return token
}

func (s *site) wantTokenAbove(h hold, last int64) int64 {
	s.Helper()
	token := s.token(h)
	if again := s.token(h); token <= last || again != token {
		s.Fatalf("one hold has tokens %d and %d, after %d", token, again, last)
	}
	return token
}

func TestTokensRiseFromHolderToHolder(t *testing.T) {
	t.Parallel()
	onEachProduct(t, func(s *site) {
		clients := []client{s.client(s.dsn), s.client(s.dsn)}
		var last int64
		for _, st := range []style{viaLock, viaDo, viaOneTerm} {
			for _, c := range []client{clients[0], clients[0], clients[1]} {
				h := s.take(c, st, key(contested))
				last = s.wantTokenAbove(h, last)
				s.wantKept(h)
			}
		}

		// A holder that asks late, and has not heard of its loss, must not outbid its successor.
		stale := s.take(clients[0], viaLock, key(contested))
		s.terminate(s.holderOf(contested))
		s.wantTokenAbove(s.take(clients[1], viaLock, key(contested)), last)
		_, err := advisory.Token(context.WithoutCancel(stale.ctx))
		s.wantError("the stale holder's Token", err, advisory.ErrLost)
	})
}

const (
	createJournal = `CREATE TABLE scratch.journal (author text)`
	signJournal   = `INSERT INTO scratch.journal VALUES ('the old holder')`
	countJournal  = `SELECT count(*) FROM scratch.journal`
)

// guardedCount is what a holder finds in the journal once its Guard has returned.
func (s *site) guardedCount(c client, h hold) <-chan int {
	tx := s.begin(c, sql.LevelDefault)
	return async(func() (n int) {
		err := advisory.Guard(h.ctx, tx)
		if err == nil {
			err = errors.Join(tx.QueryRow(countJournal).Scan(&n), tx.Commit())
		}
		if err != nil && s.Context().Err() == nil {
			s.Errorf("the successor's transaction: %v", err)
		}
		return n
	})
}

func TestGuardOrdersAHolderThatIgnoresItsContext(t *testing.T) {
	t.Parallel()
	onEachRoute(t, func(s *site, dsn string) {
		s.create(createJournal)
		old, next := s.client(dsn), s.client(dsn)
		h := s.take(old, viaDo, key(contested))
		deaf := context.WithoutCancel(h.ctx)
		early, late := s.begin(old, sql.LevelDefault), s.begin(old, sql.LevelDefault)
		s.must(advisory.Guard(deaf, early))
		s.exec(late, signJournal)

		s.terminate(s.holderOf(contested))
		s.wantError("Guard just after the loss", advisory.Guard(deaf, late), advisory.ErrLost)
		s.wantError("the commit after that", late.Commit(), sql.ErrTxDone)

		found := s.guardedCount(next, s.take(next, viaDo, key(contested)))
		select {
		case <-found:
			s.Fatal("the successor's Guard returned while a guarded transaction was open")
		case <-time.After(heartbeat):
		}
		s.exec(early, signJournal)
		s.must(early.Commit())
		if n := receive(s, "the successor's Guard", found, defaultGrace); n != 1 {
			s.Errorf("the successor found %d rows, want the 1 that was guarded in time", n)
		}
		s.wantError("Guard long after the loss", advisory.Guard(deaf, s.begin(old, sql.LevelDefault)), advisory.ErrLost)
	})
}

func init() { testenv.Role("guarded writer", playGuardedWriter) }

// playGuardedWriter writes, runs the statement in its last argument, and commits when it is told to.
func playGuardedWriter(args []string) error {
	c, err := childClient(args)
	if err != nil {
		return err
	}
	lock, err := c.Lock(context.Background(), key(contested))
	if err != nil {
		return err
	}
	tx, err := c.db.Begin()
	if err != nil {
		return err
	}
	if err := advisory.Guard(lock.Context(), tx); err != nil {
		return err
	}
	if _, err := tx.Exec(signJournal + ";" + args[3]); err != nil {
		return err
	}
	if err := sayAndWait("written"); err != nil {
		return err
	}
	fmt.Println("committed:", tx.Commit() == nil)
	return nil
}

func TestFrozenHoldersGuardedTransactionNeverCommits(t *testing.T) {
	t.Parallel()
	onEachDriver(t, func(s *site) {
		s.create(createJournal)
		child := s.startChild("guarded writer", s.dsn, shortLease, "SELECT 1")
		child.Expect("written")
		child.Signal(syscall.SIGSTOP)
		next := s.client(s.dsn)
		found := receive(s, "the successor's Guard", s.guardedCount(next, s.take(next, viaDo, key(contested))), shortLease)

		child.Signal(syscall.SIGCONT)
		child.Send("")
		child.Expect("committed: false")
		if now := ask[int](s, countJournal); found != 0 || now != 0 {
			s.Errorf("the successor found %d rows and there are now %d, want none", found, now)
		}
	})
}

func TestKilledHoldersGuardedStatementDoesNotKeepItsSuccessorWaiting(t *testing.T) {
	t.Parallel()
	onEachDriver(t, func(s *site) {
		s.create(createJournal)
		child := s.startChild("guarded writer", s.dsn, shortLease, "SELECT pg_sleep(600)")
		s.eventually("the long statement", func() bool { return s.product().running("pg_sleep(600)") })
		child.Kill()
		next := s.client(s.dsn)
		found := receive(s, "the successor's Guard", s.guardedCount(next, s.take(next, viaDo, key(contested))), shortLease)
		if found != 0 || s.product().running("pg_sleep(600)") {
			s.Errorf("the successor found %d rows, or the killed holder's statement still runs", found)
		}
	})
}

func TestGuardRefusesATransactionOnAnotherDatabase(t *testing.T) {
	t.Parallel()
	onEachDriver(t, func(s *site) {
		h := s.take(s.client(s.dsn), viaDo, key(contested))
		tx := s.begin(s.client(testenv.BorrowDatabase(s.T)), sql.LevelDefault)
		s.wantError("Guard", advisory.Guard(h.ctx, tx), advisory.ErrInvalid)
		s.wantError("the commit after that", tx.Commit(), sql.ErrTxDone)
		s.wantKept(h)
	})
}

func TestFencingCostsOnlyThoseWhoUseIt(t *testing.T) {
	t.Parallel()
	onEachDriver(t, func(s *site) {
		s.create(createJournal)
		c := s.client(s.dsn)
		h := s.take(c, viaDo, key(contested))
		s.token(h)
		s.wantHeld(contested)
		if sessions := s.product().sessions(); !slices.Equal(sessions, []int{s.holderOf(contested)}) {
			s.Errorf("one lock and its token took sessions %v", sessions)
		}
		receive(s, "Guard", s.guardedCount(c, h), 0)
		s.wantHeld(contested)
	})
}
