package conformance

import (
	"time"

	"github.com/lockkit/lockkit/advisory"
	"github.com/lockkit/lockkit/backend"
	"github.com/lockkit/lockkit/keys"
)

func deadlockCases() []testCase {
	const (
		oneVictim   = "a deadlock has one victim, which gets ErrDeadlock"
		keepsLocks  = oneVictim + " and keeps its session locks"
		isAborted   = oneVictim + " and whose transaction is aborted"
		nestedCalls = "a wait inside a conflicting lock's own context is ErrDeadlock at once, and a nested reader joins its ancestor"
	)
	return append(
		txLocks.gate(
			testCase{name: "deadlock/cycle/Backend.LockTx", rule: isAborted, sessions: 3, play: transactionsDeadlock(viaBackendTx)},
			testCase{name: "deadlock/cycle/LockTx", rule: isAborted, sessions: 3, play: transactionsDeadlock(viaLockTx)},
		),
		testCase{name: "deadlock/cycle/Conn", rule: keepsLocks, sessions: 3, play: sessionsDeadlock(viaConn)},
		testCase{name: "deadlock/cycle/Session", rule: keepsLocks, sessions: 3, play: sessionsDeadlock(viaSession)},
		testCase{
			name: "deadlock/long-wait", rule: "a wait that is in no cycle outlasts DeadlockTimeout",
			sessions: 2, play: longWaitIsNoDeadlock,
		},
		testCase{
			name: "deadlock/upgrade", rule: "of two readers that both upgrade, one gets ErrDeadlock and goes on reading",
			sessions: 2, play: oneUpgradeFails,
		},
		testCase{name: "deadlock/nested", rule: nestedCalls, sessions: lockerSessions + 2, play: nestedCallsNeverHang},
	)
}

// side is an owner that holds one lock and waits for its opponent's.
type side struct {
	*owner
	held   backend.Lock
	asking *call
}

// deadlock sets two owners against each other. Either may be the victim.
func deadlock(s *scene, via scope, other *peer) (victim, survivor side) {
	a := side{owner: via.open(s, "A"), held: exclusive(s.key())}
	b := side{owner: via.open(s, "B"), held: exclusive(s.key())}
	a.takes(a.held)
	b.takes(b.held)
	a.asking = a.ask(forever, b.held)
	other.awaits(b.held.Key, writer, waitingWriter)
	b.asking = b.ask(forever, a.held)
	return victimOf(s, a, b, other.limits())
}

func victimOf(s *scene, a, b side, limits backend.Limits) (victim, survivor side) {
	s.awaitWithin(3*limits.DeadlockTimeout+patience, "one of the two waits fails", func() (string, bool) {
		for range 2 {
			if a.asking.returned() && a.asking.err != nil {
				return "", true
			}
			a, b = b, a
		}
		return "neither has", false
	})
	a.asking.expect(backend.ErrDeadlock)
	return a, b
}

func sessionsDeadlock(via scope) func(*scene) {
	return func(s *scene) {
		other := s.connect("another session")
		victim, survivor := deadlock(s, via, other)
		other.awaits(victim.held.Key, writer, waitingWriter)
		other.sees(survivor.held.Key, writer)
		other.findsHeld(victim.held, survivor.held)
		survivor.asking.expectBlocked()
		victim.releases()
		survivor.asking.expect(nil)
	}
}

func transactionsDeadlock(via scope) func(*scene) {
	return func(s *scene) {
		victim, survivor := deadlock(s, via, s.connect("another session"))
		s.expectError("the victim's Commit", victim.free())
		survivor.asking.expect(nil)
		survivor.releases()
	}
}

func longWaitIsNoDeadlock(s *scene) {
	a, b, k := s.connect("A"), s.connect("B"), s.keys(2)
	b.takes(exclusive(k[1]))
	asking := a.blocks(exclusive(k[0]), b.owner, backend.Exclusive)
	time.Sleep(a.limits().DeadlockTimeout + 3*moment)
	asking.expectBlocked()
	a.releases()
	asking.expect(nil)
}

// firstUpgrade has both read k. It returns a's upgrade, which waits for b.
func firstUpgrade(a, b *peer, k keys.Key) *call {
	a.takes(shared(k))
	b.takes(shared(k))
	first := a.ask(forever, exclusive(k))
	b.awaits(k, reader, reader, waitingWriter)
	return first
}

// upgradeBoth makes a deadlock that most servers find with no delay. Each side
// also holds a key of its own.
func upgradeBoth(a, b *peer) (victim, survivor side) {
	s, k, limits := a.s, a.s.key(), a.limits()
	first, second := side{owner: a.owner, held: exclusive(s.key())}, side{owner: b.owner, held: exclusive(s.key())}
	a.takes(first.held)
	b.takes(second.held)
	first.asking = firstUpgrade(a, b, k)
	second.asking = b.ask(forever, exclusive(k))
	return victimOf(s, first, second, limits)
}

func oneUpgradeFails(s *scene) {
	victim, survivor := upgradeBoth(s.connect("A"), s.connect("B"))
	time.Sleep(moment)
	survivor.asking.expectBlocked()
	victim.releases()
	survivor.asking.expect(nil)
}

func nestedCallsNeverHang(s *scene) {
	l, b, other, k := s.locker(), s.connect("a writer"), s.connect("another session"), s.key()
	outer, ctx := s.do(s.ctx, l, advisory.Key(k).Shared())
	inner := s.goroutineOf(l, "a nested call")
	inner.askUntil(ctx, forever, exclusive(k)).expect(advisory.ErrDeadlock)
	writing := b.ask(forever, exclusive(k))
	other.awaits(k, reader, waitingWriter)
	time.Sleep(moment)
	inner.askUntil(ctx, forever, shared(k)).expect(nil)
	inner.releases()
	other.sees(k, reader, waitingWriter)
	s.expect("Do", outer.leave(), nil)
	writing.expect(nil)
}
