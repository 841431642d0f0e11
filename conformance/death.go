package conformance

import (
	"fmt"
	"slices"

	"github.com/lockkit/lockkit/backend"
)

func deathCases() []testCase {
	const (
		reported = "Died reports a session that ended without a release"
		spared   = "Died reports no session that released and lives"
	)
	scopes := []scope{viaConn, viaBackendTx, viaBackendConn}
	return slices.Concat(
		inEach(scopes, "died/terminated", reported, 2, diesWhenTerminated),
		[]testCase{
			{name: "died/expired", rule: reported, sessions: 2, play: diesWhenSilent, racesLease: true},
			{name: "died/successor", rule: reported + ", even one that was seen only as a waiter", sessions: 4, play: successorDies},
			{name: "died/released", rule: spared, sessions: 2, play: releaseIsNoDeath},
		},
	)
}

func (p *peer) expectDied(seen []backend.Entry, want ...int) {
	var died []int
	p.s.must("Died", p.use(func(c backend.Conn) (err error) {
		died, err = c.Died(seen)
		return err
	}))
	slices.Sort(died)
	expectEqual(p.s, "Died of "+describeEntries(seen...), fmt.Sprint(slices.Compact(died)), fmt.Sprint(want))
}

func diesWhenTerminated(s *scene, o *owner) {
	heir, k := s.connect("the heir"), s.key()
	o.takes(exclusive(k))
	seen := heir.inspect(k)
	victim := heir.terminate(k, writer)
	heir.takes(exclusive(k))
	heir.expectDied(seen, victim)
}

func diesWhenSilent(s *scene) {
	heir, a, k := s.connect("the heir"), s.connectWithLease("A", s.shortLease), s.key()
	pid := a.pid()
	a.takes(shared(k))
	seen := heir.inspect(k)
	s.step("A falls silent")
	heir.awaitsExpiry(k)
	heir.expectDied(seen, pid)
}

// The session that asks is not the one that looked.
func successorDies(s *scene) {
	a, b, heir, k := s.connect("A"), s.connect("B"), s.connect("the heir"), s.key()
	asking := a.blocks(exclusive(k), b.owner, backend.Exclusive)
	seen := a.inspect(k)
	a.releases()
	asking.expect(nil)
	victim := heir.terminate(k, writer)
	heir.takes(exclusive(k))
	heir.expectDied(seen, victim)
}

func releaseIsNoDeath(s *scene) {
	heir, a := s.connect("the heir"), s.connect("A")
	for _, mode := range modes {
		k := s.key()
		a.takes(backend.Lock{Key: k, Mode: mode})
		seen := heir.inspect(k)
		a.releases()
		heir.takes(exclusive(k))
		heir.expectDied(seen)
	}
}
