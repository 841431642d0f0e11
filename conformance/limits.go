package conformance

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"time"

	"github.com/lockkit/lockkit/advisory"
	"github.com/lockkit/lockkit/backend"
	"github.com/lockkit/lockkit/internal/testhook"
	"github.com/lockkit/lockkit/keys"
)

func limitCases() []testCase {
	return append(txLocks.gate(
		testCase{
			name: "limits/transaction", rule: "a transaction's request for more than half of the lock table gets ErrLimit, and changes nothing",
			sessions: 2, play: refusesHugeRequest,
		},
		testCase{
			name: "limits/across-calls", rule: "TxOptions.MaxLocks bounds the distinct locks of all of a transaction's calls together",
			sessions: 2, play: countsAcrossCalls,
		},
	), []testCase{
		{
			name: "limits/reported", rule: "a backend reports its traits and the server's limits, and is no stub",
			sessions: 1, play: reportsLimits,
		},
		{
			name: "limits/MaxLocks", rule: "a Locker answers ErrLimit beyond MaxLocks, and keeps what it holds",
			sessions: lockerSessions + 1, play: obeysMaxLocks,
		},
		{
			name: "limits/one-entry", rule: "without Guard, a lock and its token cost one session and one entry of the lock table",
			sessions: lockerSessions + 1, play: costsOneEntry,
		},
		{
			name: "limits/MaxConns", rule: "a Locker holds any number of locks on MaxConns sessions",
			sessions: lockerSessions + 1, play: sharesSessions,
		},
	}...)
}

func reportsLimits(s *scene) {
	s.traits()
	expectEqual(s, "the backend is a stub that grants everything", testhook.Of(s.Backend).GrantsAll, false)
	if limits := s.connect("A").limits(); limits.LockTable < 0 || limits.DeadlockTimeout < 0 || limits.HarmlessWait < 0 {
		s.fail("limits that are positive, or zero for none", fmt.Sprintf("%+v", limits))
	}
}

func refusesHugeRequest(s *scene) {
	o, other, k := backendTxOwner(s, "a transaction"), s.connect("another session"), s.key()
	table, want := other.limits().LockTable, backend.ErrLimit
	if table == 0 {
		table, want = 1000, backend.ErrBusy // no limit, so only the busy key is in the way
	}
	locks := make([]backend.Lock, table/2+1)
	first := rand.Int64N(1 << 62)
	for i := range locks {
		locks[i] = exclusive(keys.Int64(first + int64(i)))
	}
	// With its first key busy, a backend that has no limit does not crowd the server.
	other.takes(exclusive(s.own(locks[0].Key)))
	o.takes(exclusive(k))
	o.ask(try, locks...).expect(want)
	other.findsFree(locks[len(locks)-1].Key)
	other.findsHeld(exclusive(k))
	o.releases()
}

func countsAcrossCalls(s *scene) {
	tx, other, k := s.begin(), s.connect("another session"), s.keys(3)
	opts := backend.TxOptions{MaxLocks: 2}
	for _, i := range []int{0, 0, 1, 0} {
		s.must("LockTx", lockIn(s, tx, k[i], opts))
	}
	s.expect("LockTx of a third key", lockIn(s, tx, k[2], opts), backend.ErrLimit)
	other.findsFree(k[2])
	other.findsHeld(exclusive(k[0]), exclusive(k[1]))
	s.expect("Commit", tx.Commit(), nil)
}

func obeysMaxLocks(s *scene) {
	l, other, k := s.locker(advisory.WithMaxLocks(2)), s.connect("another session"), s.keys(3)
	held := s.lock(l, advisory.Key(k[0], k[1]))
	third := s.goroutineOf(l, "a third lock's caller")
	third.ask(forever, exclusive(k[2])).expect(advisory.ErrLimit)
	other.findsFree(k[2])
	s.expect("Unlock", held.Unlock(), nil)
	third.takes(exclusive(k[2]))
}

func sharesSessions(s *scene) {
	const holders = 50
	l, other, ks := s.locker(), s.connect("another session"), s.keys(holders)
	var calls []*call
	for i, k := range ks {
		calls = append(calls, s.goroutineOf(l, fmt.Sprint("goroutine ", i)).ask(forever, exclusive(k)))
	}
	for _, asking := range calls {
		asking.expect(nil)
	}
	entries, pids := other.inspect(ks...), map[int]bool{}
	expectEqual(s, "locks held", len(entries), holders)
	for _, e := range entries {
		pids[e.PID] = true
	}
	if len(pids) > lockerSessions {
		s.fail(fmt.Sprintf("at most %d sessions", lockerSessions), fmt.Sprint(len(pids)))
	}
}

// counted is a backend that counts the sessions that it opens.
type counted struct {
	backend.Backend
	connects atomic.Int64
}

func (b *counted) Connect(ctx context.Context, lease time.Duration) (backend.Conn, error) {
	b.connects.Add(1)
	return b.Backend.Connect(ctx, lease)
}

func costsOneEntry(s *scene) {
	b, k := &counted{Backend: s.Backend}, s.key()
	s.token(s.lock(s.lockerOn(b), advisory.Key(k)).Context())
	expectEqual(s, "sessions opened", b.connects.Load(), 1)
	holder := entryOf(s, s.inspect, k, writer)
	all, err := s.Backend.Inspect(s.ctx, nil)
	if errors.Is(err, backend.ErrUnsupported) {
		return
	}
	s.must("Backend.Inspect", err)
	its := slices.DeleteFunc(all, func(e backend.Entry) bool { return e.PID != holder.PID })
	expectEqual(s, "the holder's entries", describeEntries(its...), describeEntries(holder))
}
