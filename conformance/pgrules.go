package conformance

import (
	"fmt"
	"slices"
	"time"

	"github.com/lockkit/lockkit/backend"
)

// postgresRuleCases check what PostgreSQL promises beyond the contract. They
// speak no SQL, so the fake runs them too.
func postgresRuleCases() []testCase {
	return []testCase{
		{
			name: "postgres/reordering", rule: "a cycle due only to queue order is reordered, with no victim",
			sessions: 4, play: reordersQueue,
		},
		{
			name: "postgres/features", rule: "transactions hold locks, every key can be listed, and the limits are known",
			sessions: 2, play: offersEverything,
		},
		{
			name: "postgres/arrival-order", rule: "sessions and transactions wait in one queue, in order of arrival",
			sessions: 4, play: servesInOrder,
		},
		{
			name: "postgres/holder-goes-ahead", rule: "a holder's request goes ahead of the waiters that it blocks",
			sessions: 2, play: holderGoesAhead,
		},
		{
			name: "postgres/wake-stops-at-writer", rule: "a release wakes no waiter that conflicts with an earlier one",
			sessions: 4, play: wakeStopsAtWriter,
		},
		{
			name: "postgres/second-upgrade", rule: "of two readers that both upgrade, the second fails at once",
			sessions: 2, play: secondUpgradeFails,
		},
	}
}

func offersEverything(s *scene) {
	expectEqual(s, "Traits.NoTxLocks", s.traits().NoTxLocks, false)
	s.inspect()
	limits := s.connect("A").limits()
	if limits.LockTable <= 0 || limits.HarmlessWait <= 0 || limits.HarmlessWait >= limits.DeadlockTimeout {
		s.fail("positive limits, with HarmlessWait below DeadlockTimeout", fmt.Sprintf("%+v", limits))
	}
}

func secondUpgradeFails(s *scene) {
	a, b, k := s.connect("A"), s.connect("B"), s.key()
	first := firstUpgrade(a, b, k)
	b.ask(b.limits().DeadlockTimeout/2, exclusive(k)).expect(backend.ErrDeadlock)
	b.sees(k, reader, reader, waitingWriter)
	b.releases()
	first.expect(nil)
}

// threeWaiters has a transaction between two sessions.
func threeWaiters(s *scene) []*owner {
	return []*owner{s.connect("B").owner, backendTxOwner(s, "transaction C"), s.connect("D").owner}
}

func servesInOrder(s *scene) {
	a, waiters, k := s.connect("A"), threeWaiters(s), s.key()
	a.takes(exclusive(k))
	calls := a.lineUp(exclusive(k), waiters, backend.Exclusive, backend.Exclusive, backend.Exclusive)
	a.releases()
	for i, o := range waiters {
		calls[i].expect(nil)
		a.sees(k, append(slices.Repeat([]role{waitingWriter}, len(waiters)-1-i), writer)...)
		o.releases()
	}
}

func holderGoesAhead(s *scene) {
	a, b := s.connect("A"), s.connect("B")
	for i, held := range modes {
		k := s.key()
		writing := a.blocks(backend.Lock{Key: k, Mode: held}, b.owner, backend.Exclusive)
		a.ask(moment, backend.Lock{Key: k, Mode: modes[1-i]}).expect(nil)
		a.sees(k, writer, reader, waitingWriter)
		a.releases()
		writing.expect(nil)
	}
}

func wakeStopsAtWriter(s *scene) {
	a, waiters, k := s.connect("A"), threeWaiters(s), s.key()
	a.takes(exclusive(k))
	calls := a.lineUp(exclusive(k), waiters, backend.Shared, backend.Exclusive, backend.Shared)
	a.releases()
	for i, roles := range [][]role{{reader, waitingWriter, waitingReader}, {writer, waitingReader}, {reader}} {
		calls[i].expect(nil)
		a.sees(k, roles...)
		waiters[i].releases()
	}
}

// A waits for C, which queues behind B, which waits for A. C can go first.
func reordersQueue(s *scene) {
	a, b, c, other, k := s.connect("A"), s.connect("B"), s.connect("C"), s.connect("another session"), s.keys(2)
	c.takes(exclusive(k[1]))
	a.takes(shared(k[0]))
	calls := a.lineUp(shared(k[0]), []*owner{b.owner, c.owner}, backend.Exclusive, backend.Shared)
	closing := a.ask(forever, exclusive(k[1]))
	time.Sleep(other.limits().DeadlockTimeout)
	calls[1].expect(nil)
	other.sees(k[0], reader, reader, waitingWriter)
	c.releases()
	closing.expect(nil)
	a.releases()
	calls[0].expect(nil)
}
