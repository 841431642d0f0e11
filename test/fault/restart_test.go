package fault

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/lockkit/lockkit/advisory"
	"github.com/lockkit/lockkit/test/testenv"
)

// candidate is a call of Lead whose work is one query over and over, and which returns that query's error.
type candidate struct {
	terms atomic.Int32
	// failed has the time at which a term's work returned, until it is read.
	failed chan time.Time
	result <-chan error
}

// leadWithQueries returns once the first term has begun.
func (s *site) leadWithQueries(c client, work *sql.DB, id int64) *candidate {
	s.Helper()
	w := &candidate{failed: make(chan time.Time, 1)}
	query := "SELECT " + s.product().sleepSQL(time.Second)
	w.result = async(func() error {
		return c.Lead(s.Context(), key(id), func(ctx context.Context) (err error) {
			for w.terms.Add(1); err == nil; {
				_, err = work.ExecContext(ctx, query)
			}
			select {
			case w.failed <- time.Now():
			default:
			}
			return err
		})
	})
	s.must(s.awaitTerm(w, 1))
	return w
}

// awaitTerm returns the result of a Lead that ends first.
func (s *site) awaitTerm(w *candidate, n int32) (err error) {
	s.Helper()
	s.eventually("a new term", func() bool {
		select {
		case err = <-w.result:
			err = fmt.Errorf("the call of Lead ended in term %d with: %w", w.terms.Load(), err)
		default:
		}
		return err != nil || w.terms.Load() >= n
	})
	return err
}

func TestLeadOutlivesARestart(t *testing.T) {
	t.Parallel()
	onOwnServerOfEachProduct(t, func(s *site, server restartable) {
		var candidates []*candidate
		for id := range int64(8) {
			c := s.client(s.dsn)
			candidates = append(candidates, s.leadWithQueries(c, c.db, id))
		}
		server.Restart()
		for _, w := range candidates {
			s.must(s.awaitTerm(w, 2))
		}
	})
}

// A restart ends the sessions one by one. This stages the order that it only sometimes takes.
func TestLeadOutlivesAnOutageThatReachesItsWorkFirst(t *testing.T) {
	t.Parallel()
	onEachProduct(t, func(s *site) {
		// The library waits a heartbeat, and a test that is held up for longer has shown nothing.
		const headStart, tooLate = 50 * time.Millisecond, 200 * time.Millisecond
		id := int64(0)
		s.eventually("the outage to be staged in time", func() bool {
			id++
			lockPath, workPath := s.proxy(s.dsn), s.proxy(s.dsn)
			w := s.leadWithQueries(s.client(lockPath.DSN()), s.open(workPath.DSN()), id)
			s.eventually("the work to fail", func() bool {
				workPath.Reset() // database/sql may retry
				return len(w.failed) > 0
			})
			failed := <-w.failed
			time.Sleep(headStart - time.Since(failed))
			lockPath.Reset()
			s.eventually("the lock's connection to end", func() bool { return lockPath.Conns() == 0 || lockPath.Accepted() > 1 })
			if time.Since(failed) > tooLate {
				return false
			}
			s.must(s.awaitTerm(w, 2))
			return true
		})
	})
}

// MariaDB stops listening, and can then take seconds to get from one session to the next.
func TestLeadOutlivesAShutdownThatIsSlowToReachItsLock(t *testing.T) {
	t.Parallel()
	onEachProduct(t, func(s *site) {
		lockPath, workPath := s.proxy(s.dsn), s.proxy(s.dsn)
		var refused atomic.Bool
		c := s.client(lockPath.DSN(), advisory.WithObserver(func(_ context.Context, e advisory.Event) {
			refused.CompareAndSwap(false, e.Kind == advisory.Failed)
		}))
		w := s.leadWithQueries(c, s.open(workPath.DSN()), contested)
		lockPath.Refuse(true)
		s.eventually("the work to fail", func() bool {
			workPath.Reset() // database/sql may retry
			return len(w.failed) > 0
		})
		s.eventually("Lead to end or to campaign", func() bool { return len(w.result) > 0 || refused.Load() || w.terms.Load() > 1 })
		lockPath.Refuse(false)
		s.must(s.awaitTerm(w, 2))
	})
}

func TestLeadEndsWithAnErrorOfItsOwnWork(t *testing.T) {
	t.Parallel()
	onEachProduct(t, func(s *site) {
		c, errWork := s.clientWithPool(2), errors.New("the work failed")
		err := c.Lead(s.timeout(testenv.Timeout), key(contested), func(context.Context) error { return errWork })
		s.wantError("Lead", err, errWork)
		s.awaitNothingLeft()
	})
}

func TestLeadEndsWhenItsDatabaseIsClosed(t *testing.T) {
	t.Parallel()
	onEachProduct(t, func(s *site) {
		leader, standby := s.client(s.dsn), s.watchedClient(s.dsn)
		w := s.leadWithQueries(leader, leader.db, contested)
		waiting := s.startBehind(standby, viaOneTerm, key(contested))

		s.must(standby.db.Close())
		s.wantError("the standby's Lead", s.refused(waiting, 2*time.Second), advisory.ErrClosed)
		s.must(leader.db.Close())
		if err := receive(s, "the leader's Lead", w.result, 2*time.Second); err == nil || w.terms.Load() != 1 {
			s.Errorf("Lead = %v after %d terms, want an error after one", err, w.terms.Load())
		}
		s.awaitNothingLeft()
	})
}
