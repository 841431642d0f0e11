package conformance

import (
	"time"

	"github.com/lockkit/lockkit/advisory"
	"github.com/lockkit/lockkit/backend"
)

func deadlockCases() []testCase {
	const (
		oneVictim   = "queue rule 4: a deadlock has one victim, which gets ErrDeadlock"
		keepsLocks  = oneVictim + " and keeps its session locks"
		isAborted   = oneVictim + " and whose transaction is aborted"
		nestedCalls = "a wait inside a conflicting lock's own context is ErrDeadlock at once, and a nested reader joins its ancestor"
	)
	return []testCase{
		{name: "deadlock/cycle/Conn", rule: keepsLocks, sessions: 3, play: sessionsDeadlock(viaConn)},
		{name: "deadlock/cycle/Session", rule: keepsLocks, sessions: 3, play: sessionsDeadlock(viaSession)},
		{name: "deadlock/cycle/Backend.LockTx", rule: isAborted, sessions: 3, play: transactionsDeadlock(viaBackendTx)},
		{name: "deadlock/cycle/LockTx", rule: isAborted, sessions: 3, play: transactionsDeadlock(viaLockTx)},
		{
			name: "deadlock/queue-order", rule: "queue rule 4: a cycle due only to queue order is reordered, with no victim",
			sessions: 4, play: reordersQueue,
		},
		{
			name: "deadlock/long-wait", rule: "queue rule 4: a wait that is in no cycle outlasts DeadlockTimeout",
			sessions: 2, play: longWaitIsNoDeadlock,
		},
		{
			name: "deadlock/upgrade", rule: "queue rule 4: of two readers that both upgrade, the second fails at once",
			sessions: 2, play: secondUpgradeFails,
		},
		{name: "deadlock/nested", rule: nestedCalls, sessions: lockerSessions + 2, play: nestedCallsNeverHang},
	}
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
	s.awaitWithin(3*other.limits().DeadlockTimeout+patience, "one of the two waits fails", func() (string, bool) {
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

func longWaitIsNoDeadlock(s *scene) {
	a, b, k := s.connect("A"), s.connect("B"), s.keys(2)
	b.takes(exclusive(k[1]))
	asking := a.blocks(exclusive(k[0]), b.owner, backend.Exclusive)
	time.Sleep(a.limits().DeadlockTimeout + 3*moment)
	asking.expectBlocked()
	a.releases()
	asking.expect(nil)
}

// failUpgrade makes b a deadlock's victim with no delay. It returns a's
// upgrade, which waits for b to release the returned lock.
func failUpgrade(a, b *peer) (*call, backend.Lock) {
	k := a.s.key()
	a.takes(shared(k))
	b.takes(shared(k))
	first := a.ask(forever, exclusive(k))
	b.awaits(k, reader, reader, waitingWriter)
	b.ask(b.limits().DeadlockTimeout/2, exclusive(k)).expect(backend.ErrDeadlock)
	return first, shared(k)
}

func secondUpgradeFails(s *scene) {
	a, b := s.connect("A"), s.connect("B")
	first, read := failUpgrade(a, b)
	b.sees(read.Key, reader, reader, waitingWriter)
	b.releases()
	first.expect(nil)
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
