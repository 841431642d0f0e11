package conformance

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"time"

	"github.com/lockkit/lockkit/advisory"
	"github.com/lockkit/lockkit/backend"
)

const ruleOnePrimary = "without a failover all sessions name one server, which was not just promoted and takes connections, and Primary names no other"

func failoverCases() []testCase {
	return append(
		failovers.gate(testCase{
			name: "failover/Primary", rule: "after a failover Primary names the new server, where new sessions go and learn of the promotion",
			sessions: 4, play: primaryMoves,
		}, testCase{
			name: "failover/pause", rule: "after a promotion no session-level lock is granted for one lease, and a try's error is not ErrBusy",
			sessions: 4, play: promotionPauses,
		}, testCase{
			name: "failover/moved", rule: "a holder gets ErrLost within four fifths of a lease of the address moving, and its Locker follows",
			sessions: 4, play: holderFollowsAddress, racesLease: true,
		}),
		testCase{
			name: "primary/Ping", rule: "Ping succeeds where locks work",
			sessions: lockerSessions + 1, play: func(s *scene) { s.expect("Ping", s.locker().Ping(s.ctx), nil) },
		},
		testCase{name: "primary/stays", rule: ruleOnePrimary, sessions: 3, play: primaryStays},
	)
}

func (p *peer) origin() (origin backend.Origin) {
	p.s.must("Origin", p.use(func(c backend.Conn) error {
		origin = c.Origin()
		return nil
	}))
	return origin
}

func (s *scene) primary() backend.ServerID {
	id, err := s.Backend.Primary(s.ctx)
	s.must("Primary", err)
	return id
}

// failOver returns the new primary once the backend knows it. Meanwhile p sends
// heartbeats as a holder would, which a backend may need to suspect a failover.
func (p *peer) failOver() (moved backend.ServerID) {
	s, old := p.s, p.origin().Server
	s.expect(p.name+" renews", p.renew(), nil)
	s.primary()
	s.expect("the failover", s.Failover(), nil)
	s.await("Primary names a new server", func() (string, bool) {
		_ = p.renew()                       // The backend may have given the session up.
		moved, _ = s.Backend.Primary(s.ctx) // A failure means nothing.
		return fmt.Sprintf("it names %q", moved), moved != old && moved != ""
	})
	return moved
}

func primaryStays(s *scene) {
	a, b := s.connect("A").origin(), s.connect("B").origin()
	if a.Server == "" || a.Server != b.Server {
		s.fail("one ServerID that is not empty", fmt.Sprintf("%q and %q", a.Server, b.Server))
	}
	if age := time.Since(a.Promoted); age < longLease {
		s.fail("no promotion in the last "+longLease.String(), "one "+age.String()+" ago")
	}
	if id := s.primary(); id != "" {
		expectEqual(s, "Primary", id, a.Server)
	}
	s.must("Dial", s.Backend.Dial(s.ctx))
}

func primaryMoves(s *scene) {
	a, k := s.connect("A"), s.key()
	old, before := a.origin().Server, a.clock()
	a.takes(exclusive(k))
	began := time.Now()
	moved := a.failOver()
	b := s.connect("B")
	origin := b.origin()
	expectEqual(s, "a new session's server", origin.Server, moved)
	if origin.Promoted.Before(began) || time.Until(origin.Promoted) > patience {
		s.fail("Promoted at "+began.String()+" or a little later", origin.Promoted.String())
	}
	b.takes(exclusive(k))
	expectGreater(s, "the new primary's clock", b.clock(), before)
	if txLocks.offered(s) {
		s.expect("GuardTx for a lock on the old primary", guardIn(s, s.begin(), s.key(), old, longLease), backend.ErrLost)
	}
}

func promotionPauses(s *scene) {
	a, k, began := s.connect("A"), s.keys(2), time.Now()
	a.failOver()
	_ = a.close() // It may or may not count as confirmed.

	paused := s.locker(advisory.WithMaxConns(1))
	err := s.goroutineOf(paused, "a new Locker").ask(try, exclusive(k[0])).result()
	if err == nil || errors.Is(err, advisory.ErrBusy) {
		s.fail("an error other than ErrBusy", outcome(err))
	}
	s.start("DoTx, which does not pause", func() error {
		return paused.DoTx(s.ctx, s.DB, advisory.Key(k[0]), func(context.Context, *sql.Tx) error { return nil })
	}).expect(nil)
	if connLocks.offered(s) {
		o := doConnOwner(s, "DoConn, which does not pause,")
		o.takes(exclusive(k[0]))
		o.releases()
	}

	s.goroutineOf(s.locker(advisory.WithLease(s.shortLease)), "another").ask(forever, exclusive(k[1])).expect(nil)
	if waited := time.Since(began); waited < s.shortLease {
		s.fail(fmt.Sprintf("a pause of %v", s.shortLease), fmt.Sprintf("it was granted after %v", waited))
	}
}

func holderFollowsAddress(s *scene) {
	l, k := s.locker(advisory.WithLease(s.shortLease)), s.key()
	held := s.lock(l, advisory.Key(k))
	time.Sleep(s.shortLease / 2)
	s.expect("the lock's context, before the failover", held.Context().Err(), nil)
	s.expect("the failover", s.Failover(), nil)
	moved := time.Now()
	s.expectCause(held.Context(), "the lock's context", advisory.ErrLost)
	if took := time.Since(moved); took > s.shortLease*4/5 {
		s.fail(fmt.Sprintf("the holder is told within %v", s.shortLease*4/5), fmt.Sprintf("it was told after %v", took))
	}
	s.goroutineOf(l, "the same Locker").ask(forever, exclusive(k)).expect(nil)
	s.connect("a rival on the new primary").findsHeld(exclusive(k))
}
