package fault

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/lockkit/lockkit/test/testenv"
)

func TestStandbyIsQuiet(t *testing.T) {
	t.Parallel()
	onOwnServer(t, func(s *site, server *testenv.Server) {
		leader := s.client(s.dsn)
		leading := s.take(leader, viaLead, key(contested))
		// The threshold is just under a slice of waiting.
		dsn := testenv.WithParam(testenv.WithParam(s.dsn, "application_name", "standby"), "log_min_duration_statement", "450")
		var waiting waitCount
		standby := s.start(s.Context(), s.client(dsn, waiting.option()), viaLead, key(contested))
		s.awaitWaiting(&waiting, 1)

		const samples = 60
		logged, active := len(server.Log()), 0
		for range samples {
			time.Sleep(37 * time.Millisecond) // out of step with the polls
			active += ask[int](s, `SELECT count(*)`+otherSessions+` AND application_name LIKE 'standby%' AND state <> 'idle'`)
			entries, err := leader.Inspect(s.Context(), key(contested))
			s.must(err)
			if len(entries) != 1 {
				s.Fatalf("Inspect = %+v, want only the leader", entries)
			}
		}
		if active > samples/3 {
			s.Errorf("the standby was active or in a transaction in %d of %d samples", active, samples)
		}
		if log := server.Log()[logged:]; strings.Contains(log, "duration:") {
			s.Errorf("the standby is in the slow log:\n%s", log)
		}
		s.wantKept(leading)
		s.wantKept(s.granted(standby, 500*time.Millisecond))
	})
}

// The usual slack would hide a miss of so short a bound, so this judges the median.
func TestStandbyLeadsWithinHalfASecondOfAResignation(t *testing.T) {
	t.Parallel()
	onEachDriver(t, func(s *site) {
		var waiting waitCount
		clients := []client{s.client(s.dsn, waiting.option()), s.client(s.dsn, waiting.option())}
		leading := s.take(clients[0], viaLead, key(contested))
		var gaps []time.Duration
		for term := 1; term <= 5; term++ {
			standby := s.start(s.Context(), clients[term%2], viaLead, key(contested))
			s.awaitWaiting(&waiting, term)
			s.stillWaiting(time.Duration(term)*170*time.Millisecond, standby)
			s.wantKept(leading)
			resigned := time.Now()
			leading = s.granted(standby, 500*time.Millisecond)
			gaps = append(gaps, time.Since(resigned))
		}
		s.wantKept(leading)
		if slices.Sort(gaps); gaps[len(gaps)/2] > 500*time.Millisecond {
			s.Errorf("standbys led after %v, want within half a second", gaps)
		}
	})
}
