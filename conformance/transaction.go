package conformance

import (
	"context"
	"database/sql"
	"errors"
	"slices"
	"time"

	"github.com/lockkit/lockkit/advisory"
	"github.com/lockkit/lockkit/backend"
	"github.com/lockkit/lockkit/keys"
)

func transactionCases() []testCase {
	return slices.Concat(
		inEach([]scope{viaBackendTx, viaLockTx}, "transaction/survives-busy", "a transaction is usable, and keeps its locks, after a refusal or a timeout", 1, survivesBusy),
		txLocks.gate(
			testCase{
				name: "transaction/commit", rule: "a commit frees the transaction's locks",
				sessions: 3, play: endFreesLocks("Commit", (*sql.Tx).Commit),
			},
			testCase{
				name: "transaction/rollback", rule: "a rollback frees the transaction's locks",
				sessions: 3, play: endFreesLocks("Rollback", (*sql.Tx).Rollback),
			},
			testCase{
				name: "transaction/savepoints", rule: "rolling back to a savepoint frees the locks taken since, and releasing one frees none",
				sessions: 2, play: followsSavepoints,
			},
			testCase{
				name: "transaction/ended", rule: "a transaction that has ended takes no lock",
				sessions: 1, play: endedTakesNothing,
			},
			testCase{
				name: "transaction/isolation", rule: "REPEATABLE READ and SERIALIZABLE get ErrIsolation, and stay usable, unless any isolation is allowed",
				sessions: 2, play: refusesSnapshots,
			},
		),
		[]testCase{{
			name: "transaction/DoTx", rule: "DoTx commits on nil and rolls back otherwise, but never under a running callback",
			sessions: 2, play: doTxEndsTransaction,
		}},
	)
}

func lockIn(s *scene, tx *sql.Tx, k keys.Key, opts backend.TxOptions) error {
	s.step("the transaction asks for key %v with %+v", k, opts)
	return busyUnless(s.Backend.LockTx(s.ctx, tx, []backend.Lock{exclusive(k)}, opts))
}

func takeIn(s *scene, tx *sql.Tx, k keys.Key) {
	s.must("LockTx", lockIn(s, tx, k, backend.TxOptions{}))
}

func survivesBusy(s *scene, o *owner) {
	other, k := s.connect("another session"), s.keys(3)
	other.takes(exclusive(k[0]))
	o.takes(exclusive(k[1]))
	o.isRefused(shared(k[0]))
	o.ask(moment, shared(k[0])).expect(backend.ErrBusy)
	o.takes(exclusive(k[2]))
	other.findsHeld(exclusive(k[1]))

	// The bound of the earlier wait must not cut this one short.
	asking := o.ask(forever, shared(k[0]))
	other.awaits(k[0], writer, waitingReader)
	time.Sleep(2 * moment)
	other.releases()
	asking.expect(nil)
	o.releases()
}

func endFreesLocks(name string, end func(*sql.Tx) error) func(*scene) {
	return func(s *scene) {
		tx, waiter, other, k := s.begin(), s.connect("a waiter"), s.connect("another session"), s.keys(2)
		takeIn(s, tx, k[0])
		s.must("LockTx", lockIn(s, tx, k[1], backend.TxOptions{Wait: forever}))
		asking := waiter.ask(forever, shared(k[0]))
		other.awaits(k[0], writer, waitingReader)
		other.findsHeld(exclusive(k[1]))
		s.expect(name, end(tx), nil)
		other.findsFree(k[1])
		asking.expect(nil)
	}
}

func followsSavepoints(s *scene) {
	tx, other, k := s.begin(), s.connect("another session"), s.keys(3)
	takeIn(s, tx, k[0])
	s.exec(tx, "SAVEPOINT outer_part")
	takeIn(s, tx, k[0])
	takeIn(s, tx, k[1])
	s.exec(tx, "SAVEPOINT inner_part")
	takeIn(s, tx, k[2])
	s.exec(tx, "RELEASE SAVEPOINT inner_part")
	other.findsHeld(exclusive(k[2]))
	s.exec(tx, "ROLLBACK TO SAVEPOINT outer_part")
	other.findsHeld(exclusive(k[0]))
	other.findsFree(k[1])
	other.findsFree(k[2])
	takeIn(s, tx, k[1])
	other.findsHeld(exclusive(k[1]))
	s.expect("Commit", tx.Commit(), nil)
}

func endedTakesNothing(s *scene) {
	tx := s.begin()
	s.expect("Commit", tx.Commit(), nil)
	s.expect("LockTx", lockIn(s, tx, s.key(), backend.TxOptions{}), sql.ErrTxDone)
}

func refusesSnapshots(s *scene) {
	strict, lax, other := s.locker(), s.locker(advisory.WithAnyIsolation()), s.connect("another session")
	for _, level := range []sql.IsolationLevel{sql.LevelRepeatableRead, sql.LevelSerializable} {
		s.step("begin at level %v", level)
		tx, k := s.beginAt(level), s.key()
		for _, wait := range []time.Duration{try, moment, forever} {
			s.expect("Backend.LockTx", lockIn(s, tx, k, backend.TxOptions{Wait: wait}), backend.ErrIsolation)
		}
		s.expect("LockTx", strict.LockTx(s.ctx, tx, advisory.Key(k, s.key())), advisory.ErrIsolation)
		other.findsFree(k)
		s.expect("LockTx under WithAnyIsolation", lax.LockTx(s.ctx, tx, advisory.Key(k)), nil)
		other.findsHeld(exclusive(k))
		s.expect("Commit", tx.Commit(), nil)
	}
}

func doTxEndsTransaction(s *scene) {
	l, other, k := s.locker(), s.connect("another session"), s.key()
	for _, result := range []error{nil, errors.New("the callback's own error")} {
		var inner *sql.Tx
		err := l.DoTx(s.ctx, s.DB, advisory.Key(k), func(_ context.Context, tx *sql.Tx) error {
			inner = tx
			other.findsHeld(exclusive(k))
			return result
		})
		expectEqual(s, "DoTx's result", err, result)
		s.expect("a second end of the transaction", inner.Rollback(), sql.ErrTxDone)
		other.findsFree(k)
	}

	ctx, cancel := context.WithCancel(s.ctx)
	defer cancel()
	err := l.DoTx(ctx, s.DB, advisory.Key(k), func(ctx context.Context, _ *sql.Tx) error {
		s.step("ctx is cancelled under the callback")
		cancel()
		time.Sleep(moment)
		other.findsHeld(exclusive(k))
		return ctx.Err()
	})
	s.expect("DoTx", err, context.Canceled)
	other.findsFree(k)
}
