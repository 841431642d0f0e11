package conformance

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/lockkit/lockkit/advisory"
	"github.com/lockkit/lockkit/backend"
	"github.com/lockkit/lockkit/keys"
)

func inspectCases() []testCase {
	const dated = "a waiter's entry says since when it waits, earlier waits included, and a holder's does not"
	return slices.Concat(
		inEach([]scope{viaConn, viaBackendTx, viaBackendConn}, "inspect/held", "Held reports whether anyone holds any of the keys, in any mode and scope", 1, reportsHeld),
		txLocks.gate(testCase{name: "inspect/waiting-since/Backend.LockTx", rule: dated, sessions: 3, play: datesTransactions}),
		[]testCase{
			{name: "inspect/waiting-since/Conn", rule: dated, sessions: 3, play: datesSessions},
			{
				name: "inspect/entries", rule: "Inspect lists each holder and waiter of the keys asked for, once and with its PID",
				sessions: 3, play: listsEntries,
			},
			{
				name: "inspect/every-key", rule: "Inspect of no keys lists every key, or gets ErrUnsupported and costs no lock",
				sessions: 3, play: listsEveryKeyOrRefuses,
			},
			{
				name: "inspect/names", rule: "a Locker's Inspect and Held find a lock by its name",
				sessions: 2, play: inspectsNames,
			},
		},
	)
}

func describeEntries(entries ...backend.Entry) string {
	lines := make([]string, len(entries))
	for i, e := range entries {
		lines[i] = fmt.Sprintf("session %d is %s of key %v", e.PID, roleOf(e), e.Key)
	}
	slices.Sort(lines)
	return "[" + strings.Join(lines, "; ") + "]"
}

func (s *scene) inspect(ks ...keys.Key) []backend.Entry {
	entries, err := s.Backend.Inspect(s.ctx, ks)
	s.must("Backend.Inspect", err)
	return entries
}

// populate puts holders and a waiter on the first three of k. a is left free for calls.
func populate(s *scene, k []keys.Key) (a *peer, all []backend.Entry) {
	a, b := s.connect("A"), s.connect("B")
	pidA, pidB := a.pid(), b.pid()
	expectEqual(s, "two sessions have different PIDs, and neither is zero", pidA != pidB && pidA != 0 && pidB != 0, true)
	a.takes(shared(k[0]))
	b.takes(shared(k[0]))
	b.takes(exclusive(k[2]))
	a.blocks(exclusive(k[1]), b.owner, backend.Shared)
	return a, []backend.Entry{
		{Key: k[0], Mode: backend.Shared, Granted: true, PID: pidA},
		{Key: k[0], Mode: backend.Shared, Granted: true, PID: pidB},
		{Key: k[1], Mode: backend.Exclusive, Granted: true, PID: pidA},
		{Key: k[1], Mode: backend.Shared, PID: pidB},
		{Key: k[2], Mode: backend.Exclusive, Granted: true, PID: pidB},
	}
}

func listsEntries(s *scene) {
	k := s.keys(4)
	a, all := populate(s, k)
	want := describeEntries(all[:4]...)
	expectEqual(s, "Backend.Inspect", describeEntries(s.inspect(k[0], k[1], k[3])...), want)
	expectEqual(s, "Conn.Inspect", describeEntries(a.inspect(k[0], k[1], k[3])...), want)
}

func listsEveryKeyOrRefuses(s *scene) {
	k := s.keys(3)
	a, all := populate(s, k)
	var onSession []backend.Entry
	sessionErr := a.use(func(c backend.Conn) (err error) {
		onSession, err = c.Inspect(nil)
		return err
	})
	if _, err := s.Backend.Inspect(s.ctx, nil); errors.Is(err, backend.ErrUnsupported) {
		s.expect("Conn.Inspect, like Backend.Inspect", sessionErr, backend.ErrUnsupported)
		s.expect("A renews", a.renew(), nil)
		s.connect("a rival").findsHeld(exclusive(k[1]))
		return
	}
	s.must("Conn.Inspect", sessionErr)
	for what, entries := range map[string][]backend.Entry{"Backend.Inspect": s.inspect(), "Conn.Inspect": onSession} {
		ours := slices.DeleteFunc(entries, func(e backend.Entry) bool { return !slices.Contains(k, e.Key) })
		expectEqual(s, "the case's keys in "+what, describeEntries(ours...), describeEntries(all...))
	}
}

func datesSessions(s *scene) {
	b := s.connect("B")
	expectDated(s, func(k keys.Key, waited time.Duration) error {
		return b.use(func(c backend.Conn) error { return busyUnless(c.Wait(exclusive(k), watchdog, waited)) })
	})
}

func datesTransactions(s *scene) {
	tx := s.begin()
	expectDated(s, func(k keys.Key, waited time.Duration) error {
		return lockIn(s, tx, k, backend.TxOptions{Wait: watchdog, Waited: waited})
	})
}

func expectDated(s *scene, wait func(k keys.Key, waited time.Duration) error) {
	a := s.connect("A")
	for _, waited := range []time.Duration{0, time.Hour} {
		k := s.key()
		a.takes(exclusive(k))
		since := time.UnixMicro(a.clock()).Add(-waited)
		asking := s.start(fmt.Sprintf("a wait after one of %v", waited), func() error { return wait(k, waited) })
		// PostgreSQL notes the time just after the waiter has joined the queue.
		s.await("WaitingSince is near "+since.String()+" for the waiter alone", func() (string, bool) {
			entries := s.inspect(k)
			wrong := slices.ContainsFunc(entries, func(e backend.Entry) bool {
				if e.Granted {
					return !e.WaitingSince.IsZero()
				}
				return e.WaitingSince.Sub(since).Abs() > watchdog
			})
			return fmt.Sprintf("%+v", entries), len(entries) == 2 && !wrong
		})
		a.releases()
		asking.expect(nil)
	}
}

func reportsHeld(s *scene, o *owner) {
	k := s.keys(3)
	expectHeld := func(want bool, ks ...keys.Key) {
		held, err := s.Backend.Held(s.ctx, ks)
		s.must("Held", err)
		expectEqual(s, fmt.Sprintf("Held of %v", ks), held, want)
	}
	for _, mode := range modes {
		o.takes(backend.Lock{Key: k[1], Mode: mode})
		expectHeld(true, k[1])
		expectHeld(true, k...)
		expectHeld(false, k[0], k[2])
		o.releases()
		expectHeld(false, k...)
	}
}

func inspectsNames(s *scene) {
	l, other := s.locker(), s.connect("another session")
	name, k := s.name()
	other.takes(shared(k))
	entries, err := l.Inspect(s.ctx, advisory.Name(name))
	s.must("Locker.Inspect", err)
	expectEqual(s, "entries from Locker.Inspect", len(entries), 1)
	entries[0].Application, entries[0].Address = "", ""
	expectEqual(s, "Locker.Inspect", entries[0], advisory.Entry{Key: k, Name: name, Mode: backend.Shared, Granted: true, PID: other.pid()})
	for _, want := range []bool{true, false} {
		held, err := l.Held(s.ctx, advisory.Name(name))
		s.must("Locker.Held", err)
		expectEqual(s, "Locker.Held", held, want)
		other.releases()
	}
}
