package conformance

import (
	"context"

	"github.com/lockkit/lockkit/advisory"
	"github.com/lockkit/lockkit/backend"
)

func lossCases() []testCase {
	const sessions = lockerSessions + 1
	cases := []testCase{
		{
			name: "loss/Lock.Context", rule: "a lost lock's context ends with ErrLost, and its Locker goes on serving",
			sessions: sessions, play: lossEndsContext,
		},
		{
			name: "loss/Session.Context", rule: "a lost Session's context ends with ErrLost, and it holds nothing",
			sessions: 2, play: lossEndsSession,
		},
		{
			name: "loss/Lead", rule: "a leader that loses its lock is told, and campaigns again",
			sessions: sessions, play: leaderReturns,
		},
		{
			name: "loss/calls", rule: "every call on a session that the server has ended fails with ErrLost",
			sessions: 2, play: callsReportLoss,
		},
		{
			name: "loss/waiter", rule: "a waiter whose session ends gets ErrLost, and its locks pass to their waiters",
			sessions: 3, play: waiterIsLost,
		},
	}
	cases = append(cases, inEach([]scope{viaLock, viaDo, viaSession, viaBackendConn, viaLockConn, viaDoConn}, "loss/release",
		"the release of a lock that was lost fails with ErrLost", 1, func(s *scene, o *owner) {
			s.expect("the release", releaseAfterLoss(s, o), advisory.ErrLost)
		})...)
	cases = append(cases, inEach([]scope{viaBackendTx, viaDoTx}, "loss/commit",
		"a transaction that the server has ended loses its locks and cannot commit", 1, func(s *scene, o *owner) {
			s.expectError("the commit", releaseAfterLoss(s, o))
		})...)
	for i := range cases {
		cases[i].sessions++ // for Terminate
	}
	return cases
}

func releaseAfterLoss(s *scene, o *owner) error {
	other, k := s.connect("another session"), s.key()
	o.takes(exclusive(k))
	other.terminate(k, writer)
	other.takes(exclusive(k))
	err := o.free()
	s.connect("a rival").findsHeld(exclusive(k))
	return err
}

func lossEndsContext(s *scene) {
	l, other, k := s.locker(), s.connect("another session"), s.key()
	held := s.lock(l, advisory.Key(k))
	other.terminate(k, writer)
	s.expectCause(held.Context(), "the lock's context", advisory.ErrLost)
	s.lock(l, advisory.Key(k))
	s.expect("Unlock of the lost lock", held.Unlock(), advisory.ErrLost)
	other.findsHeld(exclusive(k))
}

func lossEndsSession(s *scene) {
	session, other, k := s.session(s.locker()), s.connect("another session"), s.key()
	s.expect("Session.Lock", session.Lock(s.ctx, advisory.Key(k)), nil)
	other.terminate(k, writer)
	s.expectCause(session.Context(), "the Session's context", advisory.ErrLost)
	expectEqual(s, "Holds", session.Holds(advisory.Key(k)), false)
	s.expect("Session.Lock", session.Lock(s.ctx, advisory.Key(k)), advisory.ErrLost)
}

func leaderReturns(s *scene) {
	l, other, k := s.locker(), s.connect("another session"), s.key()
	ctx, resign := context.WithCancel(s.ctx)
	defer resign()
	terms := make(chan context.Context)
	leading := s.start("Lead", func() error {
		return l.Lead(ctx, advisory.Key(k), func(term context.Context) error {
			select {
			case terms <- term:
			case <-term.Done():
			}
			<-term.Done()
			return term.Err()
		})
	})
	first := receive(s, "a first term", terms)
	other.terminate(k, writer)
	s.expectCause(first, "the first term", advisory.ErrLost)
	receive(s, "a second term", terms)
	other.findsHeld(exclusive(k))
	resign()
	leading.expect(context.Canceled)
	other.findsFree(k)
}

func callsReportLoss(s *scene) {
	other := s.connect("another session")
	for _, next := range []struct {
		name string
		call func(*peer) error
	}{
		{"Renew", (*peer).renew},
		{"Apply with nothing to do", (*peer).ping},
		{"Clock", func(p *peer) error {
			return p.use(func(c backend.Conn) error {
				_, err := c.Clock()
				return err
			})
		}},
		{"a release", (*peer).freeAll},
		{"a try", func(p *peer) error { return p.ask(try, exclusive(s.key())).result() }},
		{"Wait", func(p *peer) error { return p.ask(moment, exclusive(s.key())).result() }},
	} {
		a, k := s.connect("A"), s.key()
		a.takes(exclusive(k))
		other.terminate(k, writer)
		s.expect(next.name, next.call(a), backend.ErrLost)
		_ = a.close() // It may or may not count as confirmed.
	}
}

func waiterIsLost(s *scene) {
	a, b, c, k := s.connect("A"), s.connect("B"), s.connect("C"), s.keys(2)
	heir := b.blocks(exclusive(k[0]), c.owner, backend.Exclusive)
	doomed := a.blocks(exclusive(k[1]), b.owner, backend.Exclusive)
	a.terminate(k[1], waitingWriter)
	doomed.expect(backend.ErrLost)
	heir.expect(nil)
	a.sees(k[1], writer)
}
