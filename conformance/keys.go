package conformance

import (
	"errors"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/lockkit/lockkit/advisory"
	"github.com/lockkit/lockkit/backend"
	"github.com/lockkit/lockkit/keys"
)

var extremeHalves = []int32{math.MinInt32, -1, 0, math.MaxInt32}

func keyCases() []testCase {
	scopes := []scope{viaConn, viaBackendTx, viaBackendConn}
	return slices.Concat(
		inEach(scopes, "keys/distinct", "keys that differ in form or in any bit are different locks", 1, keysAreDistinct),
		inEach(scopes, "keys/extreme-halves", "a key is locked as it is, whatever either half holds", 1, extremeHalvesWork),
		inEach(scopes, "keys/extremes", "the least and greatest keys of both forms, and zero, are locked as they are", 1, extremesWork),
		[]testCase{{
			name: "keys/names", rule: "a name locks its derived key, whatever its bytes, and errors carry both",
			sessions: lockerSessions + 1, play: namesDerive,
		}},
	)
}

// bothForms returns the two keys that have the same 64 bits.
func bothForms(high, low int32) []keys.Key {
	return []keys.Key{keys.Int64(int64(high)<<32 | int64(uint32(low))), keys.Pair(high, low)}
}

// keysWithExtremeHalves leaves the other half random, so that no one else has these keys.
func keysWithExtremeHalves(s *scene) (ks []keys.Key) {
	for _, half := range extremeHalves {
		random := int32(rand.Uint32())
		for _, k := range slices.Concat(bothForms(half, random), bothForms(random, half)) {
			ks = append(ks, s.own(k))
		}
	}
	return ks
}

func keysAreDistinct(s *scene, o *owner) {
	other := s.connect("another session")
	high, low := int32(rand.Uint32()), int32(rand.Uint32())
	for form, k := range bothForms(high, low) {
		other.takes(exclusive(s.own(k)))
		neighbours := []keys.Key{bothForms(high, low)[1-form], bothForms(low, high)[form]}
		for _, bit := range []int32{1, math.MinInt32} {
			neighbours = append(neighbours, bothForms(high^bit, low)[form], bothForms(high, low^bit)[form])
		}
		for _, neighbour := range neighbours {
			o.takes(exclusive(s.own(neighbour)))
		}
		o.isRefused(shared(k))
		o.releases()
		other.releases()
	}
}

func extremeHalvesWork(s *scene, o *owner) {
	other := s.connect("another session")
	for _, k := range keysWithExtremeHalves(s) {
		other.takes(exclusive(k))
		asking := o.ask(forever, exclusive(k))
		other.awaitsWaiter(o, k, writer, waitingWriter)
		other.releases()
		asking.expect(nil)
		other.isRefused(shared(k))
		for _, e := range other.inspect(k) {
			expectEqual(s, "the key that Inspect shows", e.Key, k)
		}
		o.releases()
		other.findsFree(k)
	}
}

// These keys are fixed, so others may be using them. Shared tries cannot
// disturb another run, and nor can an exclusive try that is refused.
func extremesWork(s *scene, o *owner) {
	extremes := []keys.Key{keys.Int64(math.MinInt64), keys.Int64(-1), keys.Int64(0), keys.Int64(math.MaxInt64)}
	for _, half := range extremeHalves {
		extremes = append(extremes, keys.Pair(half, half))
	}
	other := s.connect("another session")
	for _, k := range extremes {
		isReader := func(e backend.Entry) bool { return e.Key == k && roleOf(e) == reader }
		foreign := func(e backend.Entry) bool { return e.Mode == backend.Exclusive }
		s.await("a shared try succeeds unless someone else wants the key exclusively", func() (string, bool) {
			err := o.ask(try, shared(k)).result()
			if errors.Is(err, backend.ErrBusy) {
				return outcome(err), slices.ContainsFunc(other.inspect(k), foreign)
			}
			s.must("the try", err)
			other.isRefused(exclusive(k))
			expectEqual(s, "Inspect shows the holder of key "+k.String(), slices.ContainsFunc(other.inspect(k), isReader), true)
			return "", true
		})
		o.releases()
	}
}

func namesDerive(s *scene) {
	l, other := s.locker(), s.connect("another session")
	name, k := s.name()
	held := s.lock(l, advisory.Name(name))
	other.isRefused(shared(k))
	s.expect("Unlock", held.Unlock(), nil)

	other.takes(shared(k))
	_, err := l.TryLock(s.ctx, advisory.Name(name))
	s.expect("TryLock of the name", err, advisory.ErrBusy)
	var detail *advisory.Error
	expectEqual(s, "the error is an *advisory.Error", errors.As(err, &detail), true)
	expectEqual(s, "the error's Name", detail.Name, name)
	expectEqual(s, "the error's Key", detail.Key, k)
}
