package conformance

import (
	"github.com/lockkit/lockkit/advisory"
	"github.com/lockkit/lockkit/backend"
)

func reentrancyCases() []testCase {
	scopes := []scope{viaBackendTx, viaLockTx, viaSession}
	return append(
		inEach(scopes, "reentrancy/past-waiter", "an owner is granted what it already holds, even past a waiter", 2, reentersPastWaiter),
		testCase{
			name: "reentrancy/counts", rule: "a Session holds a lock until it has released it as often as it took it, in that mode",
			sessions: 2, play: countsHolds,
		},
	)
}

func reentersPastWaiter(s *scene, o *owner) {
	waiter, other := s.connect("a waiter"), s.connect("another session")
	for _, mode := range modes {
		l := backend.Lock{Key: s.key(), Mode: mode}
		o.takes(l)
		asking := waiter.ask(forever, exclusive(l.Key))
		other.awaits(l.Key, holding(mode), waitingWriter)
		o.takes(l)
		o.ask(forever, l).expect(nil)
		other.sees(l.Key, holding(mode), waitingWriter)
		o.releases()
		asking.expect(nil)
	}
}

func countsHolds(s *scene) {
	const holds = 3
	session, other, k := s.session(s.locker()), s.connect("another session"), s.key()
	r := advisory.Key(k)
	s.expect("Unlock before any Lock", session.Unlock(r), advisory.ErrNotHeld)
	for range holds {
		s.expect("Lock", session.Lock(s.ctx, r), nil)
	}
	s.expect("Unlock in the other mode", session.Unlock(r.Shared()), advisory.ErrNotHeld)
	s.expect("Lock shared", session.Lock(s.ctx, r.Shared()), nil)
	for range holds {
		expectEqual(s, "Holds", session.Holds(r), true)
		other.isRefused(shared(k))
		s.expect("Unlock", session.Unlock(r), nil)
	}
	expectEqual(s, "Holds", session.Holds(r), false)
	s.expect("one Unlock too many", session.Unlock(r), advisory.ErrNotHeld)
	other.findsHeld(shared(k))

	s.expect("Lock shared", session.Lock(s.ctx, r.Shared()), nil)
	s.expect("UnlockAll", session.UnlockAll(), nil)
	other.findsFree(k)
}
