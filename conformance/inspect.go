package conformance

import (
	"fmt"
	"slices"
	"strings"

	"github.com/lockkit/lockkit/advisory"
	"github.com/lockkit/lockkit/backend"
	"github.com/lockkit/lockkit/keys"
)

func inspectCases() []testCase {
	return []testCase{
		{
			name: "inspect/entries", rule: "Inspect lists each holder and waiter of the keys asked for, or of all keys, once and with its PID",
			sessions: 3, play: listsEntries,
		},
		{
			name: "inspect/waiting-since", rule: "a waiter's entry says since when it waits, and a holder's does not",
			sessions: 3, play: datesWaiters,
		},
		{
			name: "inspect/held", rule: "Held reports whether anyone holds any of the keys, in any mode and scope",
			sessions: 3, play: reportsHeld,
		},
		{
			name: "inspect/names", rule: "a Locker's Inspect and Held find a lock by its name",
			sessions: 2, play: inspectsNames,
		},
	}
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

func listsEntries(s *scene) {
	a, b, k := s.connect("A"), s.connect("B"), s.keys(4)
	pidA, pidB := a.pid(), b.pid()
	expectEqual(s, "two sessions have different PIDs, and neither is zero", pidA != pidB && pidA != 0 && pidB != 0, true)
	a.takes(shared(k[0]))
	b.takes(shared(k[0]))
	b.takes(exclusive(k[2]))
	a.blocks(exclusive(k[1]), b.owner, backend.Shared)
	all := []backend.Entry{
		{Key: k[0], Mode: backend.Shared, Granted: true, PID: pidA},
		{Key: k[0], Mode: backend.Shared, Granted: true, PID: pidB},
		{Key: k[1], Mode: backend.Exclusive, Granted: true, PID: pidA},
		{Key: k[1], Mode: backend.Shared, PID: pidB},
		{Key: k[2], Mode: backend.Exclusive, Granted: true, PID: pidB},
	}
	want := describeEntries(all[:4]...)
	expectEqual(s, "Backend.Inspect", describeEntries(s.inspect(k[0], k[1], k[3])...), want)
	expectEqual(s, "Conn.Inspect", describeEntries(a.inspect(k[0], k[1], k[3])...), want)
	ours := slices.DeleteFunc(s.inspect(), func(e backend.Entry) bool { return !slices.Contains(k, e.Key) })
	expectEqual(s, "the case's keys in Backend.Inspect of no keys", describeEntries(ours...), describeEntries(all...))
}

func datesWaiters(s *scene) {
	a, b, k := s.connect("A"), s.connect("B"), s.key()
	a.blocks(exclusive(k), b.owner, backend.Exclusive)
	// PostgreSQL notes the time just after the waiter has joined the queue.
	s.await("WaitingSince is set for the waiter alone", func() (string, bool) {
		entries := s.inspect(k)
		wrong := slices.ContainsFunc(entries, func(e backend.Entry) bool { return e.Granted != e.WaitingSince.IsZero() })
		return fmt.Sprintf("%+v", entries), len(entries) == 2 && !wrong
	})
}

func reportsHeld(s *scene) {
	k := s.keys(3)
	expectHeld := func(want bool, ks ...keys.Key) {
		held, err := s.Backend.Held(s.ctx, ks)
		s.must("Held", err)
		expectEqual(s, fmt.Sprintf("Held of %v", ks), held, want)
	}
	for _, o := range []*owner{s.connect("a session").owner, backendTxOwner(s, "a transaction")} {
		for _, mode := range modes {
			o.takes(backend.Lock{Key: k[1], Mode: mode})
			expectHeld(true, k[1])
			expectHeld(true, k...)
			expectHeld(false, k[0], k[2])
			o.releases()
			expectHeld(false, k...)
		}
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
