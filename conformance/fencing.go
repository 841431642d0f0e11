package conformance

import (
	"database/sql"
	"fmt"
	"slices"
	"time"

	"github.com/lockkit/lockkit/backend"
	"github.com/lockkit/lockkit/keys"
)

func fencingCases() []testCase {
	return slices.Concat(
		txLocks.gate(
			testCase{
				name: "guard/silent", rule: "the server ends a guarded transaction that has been silent for the lease, and no sooner",
				sessions: 2, play: silentGuardEnds, racesLease: true,
			},
			testCase{
				name: "guard/holds", rule: "GuardTx waits for its locks at any isolation level, and holds them shared until the transaction ends",
				sessions: 2, play: guardHolds,
			},
			testCase{
				name: "guard/other-server", rule: "GuardTx gets ErrInvalid in a transaction on another server",
				sessions: 1, play: guardChecksServer,
			},
		),
		[]testCase{{
			name: "token/Clock", rule: "Clock counts microseconds since 1970, and each reading exceeds every earlier one on any session",
			sessions: 2, play: clockRises,
		}},
	)
}

func (s *scene) guardIn(tx *sql.Tx, k keys.Key, server backend.ServerID, lease time.Duration) error {
	return s.Backend.GuardTx(s.ctx, tx, []backend.Lock{shared(k)}, server, lease)
}

func silentGuardEnds(s *scene) {
	tx, rival, k := s.begin(), s.connect("a rival"), s.key()
	s.expect("GuardTx", s.guardIn(tx, k, rival.origin().Server, s.shortLease), nil)
	time.Sleep(s.shortLease / 4)
	began := time.Now()
	s.exec(tx, "SELECT 1")
	rival.awaitsExpirySince(began, k)
	s.expectError("Commit", tx.Commit())
}

func guardHolds(s *scene) {
	rival := s.connect("a rival")
	server := rival.origin().Server
	for _, level := range []sql.IsolationLevel{sql.LevelReadCommitted, sql.LevelRepeatableRead, sql.LevelSerializable} {
		tx, k := s.beginAt(level), s.key()
		rival.takes(exclusive(k))
		guarding := s.start(fmt.Sprint("GuardTx at level ", level), func() error { return s.guardIn(tx, k, server, longLease) })
		time.Sleep(moment)
		guarding.expectBlocked()
		rival.releases()
		guarding.expect(nil)
		rival.findsHeld(shared(k))
		s.expect("Commit", tx.Commit(), nil)
		rival.findsFree(k)
	}
}

func guardChecksServer(s *scene) {
	s.expect("GuardTx", s.guardIn(s.begin(), s.key(), "another server", longLease), backend.ErrInvalid)
}

func (p *peer) clock() (micros int64) {
	p.s.must(p.name+" reads the clock", p.use(func(c backend.Conn) (err error) {
		micros, err = c.Clock()
		return err
	}))
	return micros
}

func (s *scene) expectGreater(what string, got, earlier int64) int64 {
	if got <= earlier {
		s.fail(fmt.Sprintf("%s: more than %d", what, earlier), fmt.Sprintf("%d, which is not", got))
	}
	return got
}

func clockRises(s *scene) {
	const readings, skew = 30, 24 * time.Hour
	a, b := s.connect("A"), s.connect("B")
	last := a.clock()
	if read := time.UnixMicro(last); time.Since(read).Abs() > skew {
		s.fail("a reading near "+time.Now().String(), "a reading of "+read.String())
	}
	for i := range readings {
		p := []*peer{a, a, b}[i%3]
		last = s.expectGreater(p.name+"'s next reading", p.clock(), last)
	}
}
