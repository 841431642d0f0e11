package fault

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/lockkit/lockkit/advisory"
	"github.com/lockkit/lockkit/test/testenv"
)

func TestCandidatesKeepOneLeaderThroughFaults(t *testing.T) {
	t.Parallel()
	onOwnServer(t, func(s *site, server *testenv.Server) {
		const candidates = 3
		var leaders atomic.Int32
		terms, results := make(chan context.Context, 100), make(chan error, candidates)
		ctx, resign := context.WithCancel(s.Context())
		defer resign()
		for range candidates {
			c := s.client(s.dsn)
			go func() {
				results <- c.Lead(ctx, key(contested), func(term context.Context) error {
					leaders.Add(1)
					defer leaders.Add(-1)
					terms <- term
					<-term.Done()
					return term.Err()
				})
			}()
		}
		steadyFor := func(d time.Duration, want int32) {
			s.Helper()
			s.eventually("the last leader to stop", func() bool { return leaders.Load() == want })
			select {
			case <-terms:
				s.Fatal("another leader began")
			case err := <-results:
				s.Fatalf("a candidate gave up: %v", err)
			case <-time.After(d):
			}
			if n := leaders.Load(); n != want {
				s.Fatalf("%d leaders, want %d", n, want)
			}
		}
		elected := func() context.Context {
			s.Helper()
			term := receive(s, "a leader", terms, 2*time.Second)
			steadyFor(2*heartbeat, 1)
			return term
		}
		deposed := func(term context.Context) {
			s.Helper()
			receive(s, "the end of the term", term.Done(), heartbeat)
			s.wantError("the end of the term", context.Cause(term), advisory.ErrLost)
		}

		term := elected()
		s.terminate(s.holderOf(contested))
		deposed(term)

		term = elected()
		server.Crash()
		deposed(term)
		steadyFor(3*time.Second, 0)
		server.Start()

		elected()
		resign()
		for range candidates {
			s.wantError("Lead", receive(s, "Lead", results, 0), context.Canceled)
		}
		s.awaitNothingLeft()
	})
}
