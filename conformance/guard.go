package conformance

import (
	"context"
	"database/sql"
	"fmt"
	"slices"
	"time"

	"github.com/lockkit/lockkit/advisory"
	"github.com/lockkit/lockkit/backend"
	"github.com/lockkit/lockkit/keys"
)

func guardCases() []testCase {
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
		guards.gate(
			testCase{
				name: "guard/fences", rule: "a guarded transaction commits before a later holder's Guard returns, or never",
				sessions: 4, play: guardFences,
			},
			testCase{
				name: "guard/after-loss", rule: "after a loss Guard gets ErrLost and rolls back, even for a holder that ignores its context",
				sessions: 4, play: guardReportsLoss,
			},
		),
	)
}

func guardIn(s *scene, tx *sql.Tx, k keys.Key, server backend.ServerID, lease time.Duration) error {
	return s.Backend.GuardTx(s.ctx, tx, []backend.Lock{shared(k)}, server, lease)
}

func silentGuardEnds(s *scene) {
	tx, rival, k := s.begin(), s.connect("a rival"), s.key()
	s.expect("GuardTx", guardIn(s, tx, k, rival.origin().Server, s.shortLease), nil)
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
		guarding := s.start(fmt.Sprint("GuardTx at level ", level), func() error { return guardIn(s, tx, k, server, longLease) })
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
	s.expect("GuardTx", guardIn(s, s.begin(), s.key(), "another server", longLease), backend.ErrInvalid)
}

// Each Locker keeps to one session, which leaves room for two transactions.
func guardFences(s *scene) {
	old, k := s.locker(advisory.WithMaxConns(1)), s.key()
	stale, lost := s.begin(), s.lock(old, advisory.Key(k))
	s.expect("the old holder's Guard", advisory.Guard(lost.Context(), stale), nil)
	terminateEntry(s, entryOf(s, s.inspect, k, writer))

	held, tx := s.lock(s.locker(advisory.WithMaxConns(1)), advisory.Key(k)), s.begin()
	guarding := s.start("the heir's Guard", func() error { return advisory.Guard(held.Context(), tx) })
	time.Sleep(3 * moment)
	guarding.expectBlocked()
	s.expect("the old holder's Commit", stale.Commit(), nil)
	guarding.expect(nil)
	s.expect("the heir's Commit", tx.Commit(), nil)
}

func guardReportsLoss(s *scene) {
	rival, k := s.connect("a rival"), s.key()
	held := s.lock(s.locker(advisory.WithMaxConns(1)), advisory.Key(k))
	ignoresLoss := context.WithoutCancel(held.Context())
	first := s.begin()
	s.expect("Guard", advisory.Guard(ignoresLoss, first), nil)
	s.expect("Commit", first.Commit(), nil)

	tx := s.begin()
	rival.terminate(k, writer)
	rival.takes(exclusive(k))
	s.expect("Guard", advisory.Guard(ignoresLoss, tx), advisory.ErrLost)
	s.expect("Commit", tx.Commit(), sql.ErrTxDone)
}

func refusesGuard(s *scene) {
	rival, k := s.connect("a rival"), s.key()
	held := s.lock(s.locker(), advisory.Key(k))
	s.expect("Guard", advisory.Guard(held.Context(), s.begin()), advisory.ErrUnsupported)
	rival.findsHeld(exclusive(k))
	s.expect("Unlock", held.Unlock(), nil)
}
