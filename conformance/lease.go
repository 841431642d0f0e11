package conformance

import (
	"context"
	"fmt"
	"time"

	"github.com/lockkit/lockkit/advisory"
	"github.com/lockkit/lockkit/backend"
	"github.com/lockkit/lockkit/keys"
)

func leaseCases() []testCase {
	const expires = "the server ends a session that has been silent for its lease, and no sooner"
	cases := []testCase{
		{name: "lease/expires/after-Apply", rule: expires, sessions: 2, play: expiresAfter(func(a, _ *peer) {
			a.takes(shared(a.s.key()))
		})},
		{name: "lease/expires/after-Renew", rule: expires, sessions: 2, play: expiresAfter(func(a, _ *peer) {
			a.s.expect("A renews", a.renew(), nil)
		})},
		{name: "lease/expires/after-timeout", rule: expires, sessions: 2, play: expiresAfter(func(a, other *peer) {
			busy := exclusive(a.s.key())
			other.takes(busy)
			a.ask(moment, busy).expect(backend.ErrBusy)
		})},
		{name: "lease/expires/after-deadlock", rule: expires, sessions: 3, play: victimExpires},
		{
			name: "lease/renewed", rule: "each call that reaches the server starts the lease anew",
			sessions: 2, play: callsRenewLease,
		},
		{
			name: "lease/while-waiting", rule: "the lease does not run while the server is serving a Wait",
			sessions: 2, play: waitOutlastsLease,
		},
		{
			name: "lease/live-holder", rule: "a live holder keeps its locks for longer than the lease",
			sessions: lockerSessions + 1, play: liveHolderKeepsLocks,
		},
		{
			name: "lease/cut-off-holder", rule: "a holder that is cut off is told before the server frees its lock",
			sessions: lockerSessions + 1, play: cutOffHolderIsToldFirst,
		},
	}
	for i := range cases {
		cases[i].racesLease = true
	}
	return cases
}

// pastLease is long enough for a lease that nothing renews to have run out.
func pastLease(s *scene) time.Duration { return s.shortLease * 5 / 4 }

// awaitsExpiry waits until a silent holder has lost k.
func (p *peer) awaitsExpiry(k keys.Key) { p.awaitsFreeWithin(p.s.shortLease+patience, k) }

// awaitsExpirySince also checks that a holder whose last call began then had its whole lease.
func (p *peer) awaitsExpirySince(began time.Time, k keys.Key) {
	p.s.step("the holder falls silent")
	p.awaitsExpiry(k)
	if lasted := time.Since(began); lasted < p.s.shortLease {
		p.s.fail(fmt.Sprintf("the holder keeps its lock for %v", p.s.shortLease), fmt.Sprintf("it was free after %v", lasted))
	}
}

// An error or a commit undoes settings in PostgreSQL, so each kind of last call is checked.
func expiresAfter(lastCall func(a, other *peer)) func(*scene) {
	return func(s *scene) {
		other, a, k := s.connect("another session"), s.connectWithLease("A", s.shortLease), s.key()
		a.takes(exclusive(k))
		began := time.Now()
		lastCall(a, other)
		other.awaitsExpirySince(began, k)
		s.expect("A renews", a.renew(), backend.ErrLost)
	}
}

func victimExpires(s *scene) {
	other, began := s.connect("another session"), time.Now()
	victim, _ := upgradeBoth(s.connectWithLease("A", s.shortLease), s.connectWithLease("B", s.shortLease))
	other.awaitsExpirySince(began, victim.held.Key)
}

func callsRenewLease(s *scene) {
	a, b, k := s.connectWithLease("A", s.shortLease), s.connectWithLease("B", s.shortLease), s.keys(2)
	a.takes(exclusive(k[0]))
	b.takes(exclusive(k[1]))
	for began := time.Now(); time.Since(began) < pastLease(s); {
		time.Sleep(s.shortLease / 8)
		s.expect("A renews", a.renew(), nil)
		s.expect("B applies nothing", b.ping(), nil)
	}
	a.findsHeld(exclusive(k[1]))
	b.findsHeld(exclusive(k[0]))
}

func waitOutlastsLease(s *scene) {
	other, a, k := s.connect("another session"), s.connectWithLease("A", s.shortLease), s.keys(2)
	a.takes(exclusive(k[0]))
	other.takes(exclusive(k[1]))
	a.ask(pastLease(s), exclusive(k[1])).expect(backend.ErrBusy)
	s.expect("A renews", a.renew(), nil)
	other.findsHeld(exclusive(k[0]))
}

func liveHolderKeepsLocks(s *scene) {
	other, k := s.connect("another session"), s.keys(2)
	l := s.locker(advisory.WithLease(s.shortLease), advisory.WithMaxConns(1))
	held, session := s.lock(l, advisory.Key(k[0])), s.session(l)
	s.expect("Session.Lock", session.Lock(s.ctx, advisory.Key(k[1])), nil)
	time.Sleep(pastLease(s))
	other.findsHeld(exclusive(k[0]))
	other.findsHeld(exclusive(k[1]))
	s.expect("Unlock", held.Unlock(), nil)
	s.expect("Session.Unlock", session.Unlock(advisory.Key(k[1])), nil)
}

func cutOffHolderIsToldFirst(s *scene) {
	other, k := s.connect("another session"), s.key()
	network := severable{Backend: s.Backend, cut: make(chan struct{}), mended: s.ending}
	held := s.lock(s.lockerOn(network, advisory.WithLease(s.shortLease)), advisory.Key(k))
	s.step("the holder's calls stop reaching the server")
	close(network.cut)
	other.awaitsExpiry(k)
	s.expect("the cause of the lock's context, when the lock is free", context.Cause(held.Context()), advisory.ErrLost)
	s.start("Unlock", held.Unlock).expect(advisory.ErrLost)
}

// severable is a backend behind a network that can go silent.
type severable struct {
	backend.Backend
	cut    chan struct{}
	mended <-chan struct{}
}

func (b severable) Connect(ctx context.Context, lease time.Duration) (backend.Conn, error) {
	// The end of ctx would reach the server, by closing the connection.
	conn, err := b.Backend.Connect(context.WithoutCancel(ctx), lease)
	if err != nil {
		return nil, err
	}
	return severableConn{conn, b}, nil
}

// cross blocks while the network is cut.
func (b severable) cross() {
	select {
	case <-b.cut:
		<-b.mended
	default:
	}
}

// severableConn holds back the calls that a holder makes.
type severableConn struct {
	backend.Conn
	network severable
}

func (c severableConn) Apply(release, try []backend.Lock, granted []bool) error {
	c.network.cross()
	return c.Conn.Apply(release, try, granted)
}

func (c severableConn) Renew() error {
	c.network.cross()
	return c.Conn.Renew()
}

func (c severableConn) Inspect(ks []keys.Key) ([]backend.Entry, error) {
	c.network.cross()
	return c.Conn.Inspect(ks)
}

func (c severableConn) Close() error {
	c.network.cross()
	return c.Conn.Close()
}
