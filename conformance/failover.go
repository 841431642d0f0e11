package conformance

import (
	"fmt"
	"time"

	"github.com/lockkit/lockkit/backend"
)

const ruleOnePrimary = "without a failover all sessions name one server, which was not just promoted, and Primary names no other"

func failoverCases() []testCase {
	return append(
		failovers.gate(testCase{
			name: "failover/Primary", rule: "after a failover Primary names the new server, where new sessions go and learn of the promotion",
			sessions: 4, play: primaryMoves,
		}),
		testCase{name: "primary/stays", rule: ruleOnePrimary, sessions: 3, play: primaryStays},
	)
}

func (p *peer) origin() (origin backend.Origin) {
	p.s.must("Origin", p.use(func(c backend.Conn) error {
		origin = c.Origin()
		return nil
	}))
	return origin
}

func (s *scene) primary() backend.ServerID {
	id, err := s.Backend.Primary(s.ctx)
	s.must("Primary", err)
	return id
}

// failOver returns times before and after the promotion and the move.
func (s *scene) failOver() (began, ended time.Time) {
	began = time.Now()
	s.expect("the failover", s.Failover(), nil)
	return began, time.Now()
}

func primaryStays(s *scene) {
	a, b := s.connect("A").origin(), s.connect("B").origin()
	if a.Server == "" || a.Server != b.Server {
		s.fail("one ServerID that is not empty", fmt.Sprintf("%q and %q", a.Server, b.Server))
	}
	if age := time.Since(a.Promoted); age < longLease {
		s.fail("no promotion in the last "+longLease.String(), "one "+age.String()+" ago")
	}
	if id := s.primary(); id != "" {
		expectEqual(s, "Primary", id, a.Server)
	}
}

func primaryMoves(s *scene) {
	a, k := s.connect("A"), s.key()
	old, before := a.origin().Server, a.clock()
	a.takes(exclusive(k))
	s.primary() // A backend may need to have seen the standby, to miss it.
	began, _ := s.failOver()
	var moved backend.ServerID
	s.await("Primary names a new server", func() (string, bool) {
		moved, _ = s.Backend.Primary(s.ctx) // A failure means nothing.
		return fmt.Sprintf("it names %q", moved), moved != old && moved != ""
	})
	b := s.connect("B")
	origin := b.origin()
	expectEqual(s, "a new session's server", origin.Server, moved)
	if origin.Promoted.Before(began) || time.Until(origin.Promoted) > patience {
		s.fail("Promoted at "+began.String()+" or a little later", origin.Promoted.String())
	}
	b.takes(exclusive(k))
	s.expectGreater("the new primary's clock", b.clock(), before)
	if txLocks.offered(s) {
		s.expect("GuardTx for a lock on the old primary", s.guardIn(s.begin(), s.key(), old, longLease), backend.ErrLost)
	}
}
