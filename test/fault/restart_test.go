package fault

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/lockkit/lockkit/advisory"
	"github.com/lockkit/lockkit/test/testenv"
)

// leadWithQueries runs a leader whose work is query, over and over, and which returns its first error.
func (s *site) leadWithQueries(c client, id int64, query string, terms *atomic.Int32) <-chan error {
	return async(func() error {
		return c.Lead(s.Context(), key(id), func(ctx context.Context) error {
			terms.Add(1)
			for {
				if _, err := c.db.ExecContext(ctx, query); err != nil {
					return err
				}
			}
		})
	})
}

// A shutdown ends the sessions one by one, so some leaders' work fails while their lock is still held.
func TestLeadOutlivesARestartThatReachesItsWorkFirst(t *testing.T) {
	t.Parallel()
	onOwnServerOfEachProduct(t, func(s *site, server restartable) {
		const leaders, restarts = 8, 2
		var (
			terms   [leaders]atomic.Int32
			results [leaders]<-chan error
		)
		for i := range leaders {
			results[i] = s.leadWithQueries(s.client(s.dsn), int64(i), "SELECT "+s.product().sleepSQL(time.Second), &terms[i])
		}
		for restart := range restarts + 1 {
			for i := range leaders {
				s.eventually("a new term", func() bool {
					select {
					case err := <-results[i]:
						s.Fatalf("after %d restarts, Lead ended with: %v", restart, err)
					default:
					}
					return terms[i].Swap(0) > 0
				})
			}
			if restart < restarts {
				server.Restart()
			}
		}
	})
}

func TestLeadEndsWhenItsDatabaseIsClosed(t *testing.T) {
	t.Parallel()
	onEachProduct(t, func(s *site) {
		var terms atomic.Int32
		leader, standby := s.client(s.dsn), s.watchedClient(s.dsn)
		led := s.leadWithQueries(leader, contested, "SELECT "+s.product().sleepSQL(50*time.Millisecond), &terms)
		testenv.Eventually(s.T, "the first term", func() bool { return terms.Load() == 1 })
		waiting := s.startBehind(standby, viaOneTerm, key(contested))

		s.must(standby.db.Close())
		s.wantError("the standby's Lead", s.refused(waiting, 2*time.Second), advisory.ErrClosed)
		s.must(leader.db.Close())
		if err := receive(s, "the leader's Lead", led, 2*time.Second); err == nil || terms.Load() != 1 {
			s.Errorf("Lead = %v after %d terms, want an error after one", err, terms.Load())
		}
		s.awaitNothingLeft()
	})
}
