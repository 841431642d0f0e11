package conformance

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/lockkit/lockkit/advisory"
	"github.com/lockkit/lockkit/backend"
)

// shortGrace is every Locker's, unless a case says otherwise.
const shortGrace = 250 * time.Millisecond

func graceCases() []testCase {
	return slices.Concat(
		[]testCase{
			{
				name: "grace/holder-is-told", rule: "a holder whose session is ended is told before the call that waited behind it starts",
				sessions: lockerSessions + 2, play: holderIsToldWithinGrace, racesLease: true,
			},
			{
				name: "grace/after-release", rule: "a call that waited behind a holder that released and lives starts without the grace",
				sessions: lockerSessions + 1, play: releaseCostsNoGrace,
			},
		},
		inEach([]scope{viaLock, viaDo, viaSession}, "grace/after-death",
			"a session-level call that waited behind a holder whose session ended starts only after the grace", 2, deathCostsGrace),
	)
}

func deathCostsGrace(s *scene, o *owner) {
	a, k := s.connect("A"), s.key()
	asking := a.blocks(exclusive(k), o, backend.Exclusive)
	victim := entryOf(s, s.inspect, k, writer)
	began := time.Now()
	terminateEntry(s, victim)
	asking.expect(nil)
	if paused := time.Since(began); paused < shortGrace {
		s.fail(fmt.Sprintf("a pause of %v", shortGrace), fmt.Sprintf("it started after %v", paused))
	}
}

func releaseCostsNoGrace(s *scene) {
	a, o := s.connect("A"), s.goroutineOf(s.locker(advisory.WithGrace(2*patience)), "Lock")
	for _, mode := range modes {
		asking := a.blocks(backend.Lock{Key: s.key(), Mode: mode}, o, backend.Exclusive)
		a.releases()
		asking.expect(nil)
		o.releases()
	}
}

// The grace begins at its default, and grows with the lease if the machine stalls.
func holderIsToldWithinGrace(s *scene) {
	k := s.key()
	held := s.lock(s.locker(advisory.WithMaxConns(1)), advisory.Key(k))
	asking := s.goroutineOf(s.locker(advisory.WithGrace(s.shortLease)), "the heir").ask(forever, exclusive(k))
	entryOf(s, s.inspect, k, waitingWriter)
	terminateEntry(s, entryOf(s, s.inspect, k, writer))
	asking.expect(nil)
	s.expect("the cause of the holder's context, when the heir starts", context.Cause(held.Context()), advisory.ErrLost)
}
