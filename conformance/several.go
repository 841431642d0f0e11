package conformance

import (
	"slices"
	"time"

	"github.com/lockkit/lockkit/advisory"
	"github.com/lockkit/lockkit/backend"
	"github.com/lockkit/lockkit/keys"
)

func severalCases() []testCase {
	return slices.Concat(
		inEach(multiKeyScopes, "several/all-or-nothing", "a request for several keys gets all of them or none", 1, allOrNothing),
		inEach(multiKeyScopes, "several/order", "several keys are taken in order, so no later key is held while an earlier one is awaited", 1, takesInOrder),
		inEach([]scope{viaBackendTx, viaSession}, "several/keeps-earlier", "a failed request leaves its owner with what it held before", 1, keepsEarlierHolds),
		inEach([]scope{viaLock, viaSession, viaLockTx}, "several/repeats", "a request's keys come in any order, and a repeat counts once, exclusive winning", 1, mergesRepeats),
		[]testCase{{
			name: "several/each", rule: "TryEach takes exactly the keys that are free",
			sessions: lockerSessions + 1, play: triesEach,
		}},
	)
}

func allOrNothing(s *scene, o *owner) {
	other, k := s.connect("another session"), s.keys(3)
	locks := []backend.Lock{exclusive(k[0]), shared(k[1]), exclusive(k[2])}
	for _, busy := range k {
		other.ask(forever, exclusive(busy)).expect(nil)
		for _, wait := range []time.Duration{try, moment} {
			o.ask(wait, locks...).expect(backend.ErrBusy)
			other.awaitsFree(slices.DeleteFunc(slices.Clone(k), func(key keys.Key) bool { return key == busy })...)
			other.awaits(busy, writer)
		}
		other.releases()
	}
	o.takes(locks...)
	other.findsHeld(locks...)
	o.releases()
	other.findsFree(k...)
}

func takesInOrder(s *scene, o *owner) {
	other, k := s.connect("another session"), s.keys(2)
	other.takes(exclusive(k[0]))
	asking := o.ask(forever, exclusive(k[0]), exclusive(k[1]))
	other.awaitsWaiter(o, k[0], writer, waitingWriter)
	other.ask(forever, exclusive(k[1])).expect(nil)
	other.applies([]backend.Lock{exclusive(k[0])}, nil)
	time.Sleep(moment) // A Locker may poll for the second key, so no waiter need show.
	asking.expectBlocked()
	other.releases()
	asking.expect(nil)
	for _, key := range k {
		other.findsHeld(exclusive(key))
	}
}

func keepsEarlierHolds(s *scene, o *owner) {
	other, k := s.connect("another session"), s.keys(3)
	o.takes(exclusive(k[0]))
	other.takes(exclusive(k[2]))
	for _, wait := range []time.Duration{try, moment} {
		o.ask(wait, exclusive(k[0]), exclusive(k[1]), exclusive(k[2])).expect(backend.ErrBusy)
		other.awaitsFree(k[1])
		other.findsHeld(exclusive(k[0]))
	}
}

func mergesRepeats(s *scene, o *owner) {
	other, k := s.connect("another session"), s.keys(2)
	s.expectError("an empty request", o.ask(try).result())
	o.takes(shared(k[1]), shared(k[0]), exclusive(k[1]), shared(k[0]))
	other.findsHeld(shared(k[0]))
	other.findsHeld(exclusive(k[1]))
	o.releases()
	other.findsFree(k...)
}

func triesEach(s *scene) {
	l, other, k := s.locker(), s.connect("another session"), s.keys(3)
	other.takes(shared(k[1]))
	held, err := l.TryEach(s.ctx, advisory.Key(k...))
	s.expect("TryEach of three keys, one of them busy", err, nil)
	expectEqual(s, "locks returned", len(held), 2)
	for _, lock := range held {
		other.findsHeld(exclusive(lock.Key()))
	}
	s.expect("UnlockAll", advisory.UnlockAll(held...), nil)
	other.findsFree(k[0])
	other.findsFree(k[2])
}
