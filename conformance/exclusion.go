package conformance

import (
	"math/rand/v2"
	"slices"
	"time"

	"github.com/lockkit/lockkit/advisory"
	"github.com/lockkit/lockkit/backend"
)

func exclusionCases() []testCase {
	const conflict = "only shared locks share a key, whatever their scopes: "
	return slices.Concat(
		inEach(allScopes, "exclusion/try", conflict+"a conflicting try is refused and holds nothing", 1, meetsHolders(try)),
		inEach(allScopes, "exclusion/timeout", conflict+"a wait that runs out lasts its time, holds nothing and leaves the queue", 1, meetsHolders(moment)),
		inEach(allScopes, "exclusion/wait", conflict+"a waiter is granted the lock on its release, and no sooner", 1, meetsHolders(forever)),
		inPairs(allScopes, "exclusion/own-kind", conflict+"so do two owners in the same scope", meetsOwnKind),
		inEach(allScopes, "exclusion/wait-extremes", "a nanosecond's wait ends, and a year's wait lasts", 1, waitsExtremes),
		inEach([]scope{viaConn, viaBackendTx, viaLock, viaSession}, "exclusion/timeout-race",
			"a wait that runs out as the lock is released either reports the grant or holds nothing", 1, timesOutAtRelease),
		[]testCase{{
			name: "exclusion/goroutines", rule: "each call on one Locker is an owner of its own",
			sessions: lockerSessions + 1, play: goroutinesExclude,
		}},
	)
}

// meetsHolders sets an owner against a session, in every pair of modes.
func meetsHolders(wait time.Duration) func(*scene, *owner) {
	return func(s *scene, o *owner) {
		other := s.connect("another session")
		for _, held := range modes {
			for _, asked := range modes {
				meet(other, held, o, asked, wait)
			}
		}
	}
}

func meet(other *peer, held backend.Mode, o *owner, asked backend.Mode, wait time.Duration) {
	k := o.s.key()
	other.takes(backend.Lock{Key: k, Mode: held})
	asking := o.ask(wait, backend.Lock{Key: k, Mode: asked})
	switch {
	case !held.Conflicts(asked):
		asking.expect(nil)
		other.releases()
	case wait == forever:
		other.awaitsWaiter(o, k, holding(held), waiting(asked))
		asking.expectBlocked()
		other.releases()
		asking.expect(nil)
	default:
		asking.expect(backend.ErrBusy)
		asking.expectLasted(wait)
		other.awaits(k, holding(held))
		other.releases()
		other.awaitsFree(k)
		o.ask(wait, backend.Lock{Key: k, Mode: asked}).expect(nil)
	}
	other.findsHeld(backend.Lock{Key: k, Mode: asked})
	o.releases()
	other.findsFree(k)
}

func meetsOwnKind(s *scene, a, b *owner) {
	for _, held := range modes {
		for _, asked := range modes {
			k := s.key()
			a.takes(backend.Lock{Key: k, Mode: held})
			if held.Conflicts(asked) {
				b.isRefused(backend.Lock{Key: k, Mode: asked})
			} else {
				b.takes(shared(k))
			}
			a.releases()
			b.releases()
		}
	}
}

// PostgreSQL's timeouts are 32-bit counts of milliseconds, and zero means none.
func waitsExtremes(s *scene, o *owner) {
	const year = 365 * 24 * time.Hour
	other, k := s.connect("another session"), s.key()
	other.takes(exclusive(k))
	o.ask(time.Nanosecond, exclusive(k)).expect(backend.ErrBusy)
	other.awaits(k, writer)
	asking := o.ask(year, exclusive(k))
	other.awaitsWaiter(o, k, writer, waitingWriter)
	other.releases()
	asking.expect(nil)
}

func timesOutAtRelease(s *scene, o *owner) {
	const rounds, wait = 40, 3 * time.Millisecond
	other := s.connect("another session")
	for range rounds {
		k := s.key()
		other.takes(exclusive(k))
		asking := o.ask(wait, exclusive(k))
		time.Sleep(wait/2 + rand.N(wait))
		other.releases()
		other.expectGrantOrNothing(asking, k, backend.ErrBusy)
		o.releases()
	}
}

func goroutinesExclude(s *scene) {
	l, other, k := s.locker(), s.connect("another session"), s.key()
	a, b := s.goroutineOf(l, "goroutine A"), s.goroutineOf(l, "goroutine B")
	a.takes(exclusive(k))
	b.isRefused(exclusive(k))
	b.ask(moment, shared(k)).expect(advisory.ErrBusy)
	reading := b.ask(forever, shared(k))
	a.releases()
	reading.expect(nil)

	time.Sleep(moment) // A late reader shares too.
	a.takes(shared(k))
	b.releases()
	b.isRefused(exclusive(k))
	other.isRefused(exclusive(k))
	a.releases()
	other.findsFree(k)
}
