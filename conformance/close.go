package conformance

import (
	"time"

	"github.com/lockkit/lockkit/advisory"
	"github.com/lockkit/lockkit/backend"
)

func closeCases() []testCase {
	return append(txLocks.gate(testCase{
		name: "close/transaction", rule: "closing a Locker leaves a transaction its locks",
		sessions: 2, play: closeSparesTransaction,
	}), []testCase{
		{
			name: "close/Conn", rule: "Close frees every lock of the session before it returns",
			sessions: 3, play: connCloseFrees,
		},
		{
			name: "close/Session", rule: "closing a Session frees its locks, whatever their counts, and later calls get ErrClosed",
			sessions: 2, play: sessionCloseFrees,
		},
		{
			name: "close/Locker", rule: "closing a Locker fails its waiters, tells its holders and frees its session-level locks",
			sessions: lockerSessions + 2, play: lockerCloseFrees,
		},
		{
			name: "close/callback", rule: "closing a Locker leaves a running callback its lock",
			sessions: lockerSessions + 1, play: closeSparesRunningWork,
		},
	}...)
}

func connCloseFrees(s *scene) {
	a, b, other, k := s.connect("A"), s.connect("B"), s.connect("another session"), s.keys(3)
	a.takes(exclusive(k[0]))
	a.takes(shared(k[0]))
	a.ask(moment, shared(k[1])).expect(nil)
	asking := a.blocks(exclusive(k[2]), b.owner, backend.Exclusive)
	s.expect("A closes", a.close(), nil)
	other.findsFree(k[0])
	other.findsFree(k[1])
	asking.expect(nil)
}

func sessionCloseFrees(s *scene) {
	session, other, k := s.session(s.locker()), s.connect("another session"), s.key()
	for range 2 {
		s.expect("Session.Lock", session.Lock(s.ctx, advisory.Key(k)), nil)
	}
	s.expect("Session.Close", session.Close(), nil)
	other.findsFree(k)
	s.expectError("the Session's context", session.Context().Err())
	s.expect("Session.Lock", session.Lock(s.ctx, advisory.Key(k)), advisory.ErrClosed)
}

func lockerCloseFrees(s *scene) {
	l, queued := s.watchedLocker()
	other, k := s.connect("another session"), s.keys(3)
	held, session := s.lock(l, advisory.Key(k[0])), s.session(l)
	s.expect("Session.Lock", session.Lock(s.ctx, advisory.Key(k[1])), nil)
	other.takes(exclusive(k[2]))
	asking := s.goroutineOf(l, "a waiter").ask(forever, exclusive(k[2]))
	receive(s, "it waits", queued)

	s.start("Locker.Close", l.Close).expect(nil)
	other.findsFree(k[0])
	other.findsFree(k[1])
	other.awaits(k[2], writer)
	asking.expect(advisory.ErrClosed)
	s.expectCause(held.Context(), "the lock's context", advisory.ErrClosed)
	s.expectCause(session.Context(), "the Session's context", advisory.ErrClosed)
	s.goroutineOf(l, "a latecomer").ask(try, exclusive(k[0])).expect(advisory.ErrClosed)
}

func closeSparesRunningWork(s *scene) {
	l, other, k := s.locker(), s.connect("another session"), s.key()
	doing, ctx := s.do(s.ctx, l, advisory.Key(k))
	closing := s.start("Locker.Close", l.Close)
	s.expectCause(ctx, "the callback's context", advisory.ErrClosed)
	time.Sleep(moment)
	closing.expectBlocked()
	other.findsHeld(exclusive(k))
	s.expect("Do", doing.leave(), nil)
	closing.expect(nil)
	other.findsFree(k)
}

func closeSparesTransaction(s *scene) {
	l, tx, other, k := s.locker(), s.begin(), s.connect("another session"), s.key()
	s.expect("LockTx", l.LockTx(s.ctx, tx, advisory.Key(k)), nil)
	s.start("Locker.Close", l.Close).expect(nil)
	other.findsHeld(exclusive(k))
	s.expect("Commit", tx.Commit(), nil)
}
