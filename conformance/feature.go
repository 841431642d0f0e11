package conformance

import (
	"errors"
	"time"

	"github.com/lockkit/lockkit/advisory"
	"github.com/lockkit/lockkit/backend"
)

// feature is something that not every backend or harness can offer. Where it is
// missing, each of its cases checks what must hold then, and so none is skipped.
type feature struct {
	offered func(*scene) bool
	instead testCase
}

var (
	txLocks = &feature{
		offered: func(s *scene) bool { return !s.traits().NoTxLocks },
		instead: testCase{
			rule:     "under Traits.NoTxLocks, LockTx and GuardTx get ErrUnsupported and hold nothing",
			sessions: 2, play: refusesTxLocks,
		},
	}
	guards = &feature{
		offered: txLocks.offered,
		instead: testCase{
			rule:     "under Traits.NoTxLocks, Guard gets ErrUnsupported and costs no lock",
			sessions: lockerSessions + 2, play: refusesGuard,
		},
	}
	// A pooler in transaction mode rules these out.
	connLocks = &feature{
		offered: offersConnLocks,
		instead: testCase{
			rule:     "where a connection cannot keep locks, LockConn always gets ErrUnsupported and holds nothing",
			sessions: connSessions + 1, play: refusesConnLocks,
		},
	}
	failovers = &feature{
		offered: func(s *scene) bool { return s.Failover != nil },
		instead: testCase{rule: ruleOnePrimary, sessions: 3, play: primaryStays},
	}
)

// gate makes cases depend on f, unless f is nil.
func (f *feature) gate(cases ...testCase) []testCase {
	if f == nil {
		return cases
	}
	for i, c := range cases {
		cases[i].sessions = max(c.sessions, f.instead.sessions)
		cases[i].play = func(s *scene) {
			if f.offered(s) {
				c.play(s)
				return
			}
			s.checkInstead(f.instead.rule)
			f.instead.play(s)
		}
	}
	return cases
}

func (s *scene) traits() backend.Traits {
	traits, err := s.Backend.Traits()
	s.must("Traits", err)
	return traits
}

// expectRefusals asks for a free key and a busy one, which must not be waited for.
func expectRefusals(o *owner, rival *peer) {
	k := o.s.keys(2)
	rival.takes(exclusive(k[1]))
	for _, wait := range []time.Duration{try, forever} {
		o.ask(wait, exclusive(k[0])).expect(backend.ErrUnsupported)
		rival.findsFree(k[0])
		o.ask(wait, shared(k[1])).expect(backend.ErrUnsupported)
	}
}

func refusesTxLocks(s *scene) {
	rival := s.connect("a rival")
	for _, open := range []func(*scene, string) *owner{backendTxOwner, lockTxOwner} {
		o := open(s, "a transaction")
		expectRefusals(o, rival)
		o.releases()
	}
	k := s.key()
	s.expect("GuardTx", guardIn(s, s.begin(), k, rival.origin().Server, longLease), advisory.ErrUnsupported)
	rival.findsFree(k)
}

func offersConnLocks(s *scene) bool {
	o := backendConnOwner(s, "a first connection")
	first := o.ask(try, exclusive(s.key()))
	refused := errors.Is(first.result(), backend.ErrUnsupported)
	if !refused {
		first.expect(nil)
	}
	o.releases()
	return !refused
}

func refusesConnLocks(s *scene) {
	rival := s.connect("a rival")
	for _, open := range []func(*scene, string) *owner{backendConnOwner, lockConnOwner, doConnOwner} {
		o := open(s, "a connection")
		expectRefusals(o, rival)
		o.releases()
	}
}
