package conformance

import (
	"fmt"

	"github.com/lockkit/lockkit/backend"
)

func connCases() []testCase {
	return []testCase{
		{
			name: "conn/batch", rule: "Apply frees what it is told to, then tries each lock and reports each outcome",
			sessions: 2, play: appliesBatch,
		},
		{
			name: "conn/large-batch", rule: "Apply takes and frees hundreds of locks in one call",
			sessions: 2, play: appliesLargeBatch,
		},
		{
			name: "conn/both-modes", rule: "a session's two modes of one key are two locks, released apart",
			sessions: 2, play: holdsBothModes,
		},
		{
			name: "conn/keeps-locks", rule: "session locks outlast heartbeats, refusals and timeouts",
			sessions: 2, play: keepsLocks,
		},
	}
}

func (p *peer) applies(release, try []backend.Lock, want ...bool) {
	what := fmt.Sprintf("%s frees [%s] and tries [%s]", p.name, describeLocks(release), describeLocks(try))
	granted, err := p.apply(release, try)
	p.s.expect(what, err, nil)
	expectEqual(p.s, "granted", fmt.Sprint(granted), fmt.Sprint(want))
}

func appliesBatch(s *scene) {
	a, b, k := s.connect("A"), s.connect("B"), s.keys(5)
	b.takes(shared(k[1]))
	b.takes(shared(k[3]))
	a.applies(nil, nil)
	a.applies(nil, []backend.Lock{exclusive(k[4]), exclusive(k[1]), shared(k[3]), exclusive(k[0])}, true, false, true, true)
	a.applies([]backend.Lock{exclusive(k[4]), shared(k[3])}, []backend.Lock{exclusive(k[3]), shared(k[4]), exclusive(k[2])}, false, true, true)
	b.releases()
	b.findsHeld(exclusive(k[0]), exclusive(k[2]), shared(k[4]))
	b.findsFree(k[1], k[3])

	again := []backend.Lock{exclusive(k[0])}
	a.applies(again, again, true)
	b.findsHeld(exclusive(k[0]))
	a.applies(again, nil)
	b.findsFree(k[0])

	// Callers reuse the slice.
	b.takes(shared(k[1]))
	stale := []bool{true}
	s.must("Apply", a.use(func(c backend.Conn) error { return c.Apply(nil, []backend.Lock{exclusive(k[1])}, stale) }))
	expectEqual(s, "granted[0] of a refused try, which was true before the call", stale[0], false)
}

func appliesLargeBatch(s *scene) {
	const size = 200
	a, b, ks := s.connect("A"), s.connect("B"), s.keys(size)
	var locks []backend.Lock
	var all, readers []bool
	for i, k := range ks {
		locks = append(locks, backend.Lock{Key: k, Mode: modes[i%2]})
		all, readers = append(all, true), append(readers, modes[i%2] == backend.Shared)
	}
	a.applies(nil, locks, all...)
	b.applies(nil, locks, readers...)
	a.releases()
	b.releases()
	b.applies(nil, locks, all...)
}

func holdsBothModes(s *scene) {
	a, b := s.connect("A"), s.connect("B")
	for i, first := range modes {
		k, second := s.key(), modes[1-i]
		a.takes(backend.Lock{Key: k, Mode: first})
		a.takes(backend.Lock{Key: k, Mode: second})
		b.findsHeld(exclusive(k))
		b.sees(k, writer, reader)
		a.applies([]backend.Lock{{Key: k, Mode: first}}, nil)
		b.findsHeld(backend.Lock{Key: k, Mode: second})
	}
}

func keepsLocks(s *scene) {
	a, b, k := s.connect("A"), s.connect("B"), s.keys(3)
	a.takes(exclusive(k[0]))
	a.ask(moment, shared(k[1])).expect(nil)
	b.takes(exclusive(k[2]))
	s.expect("A renews", a.renew(), nil)
	a.isRefused(exclusive(k[2]))
	a.ask(moment, exclusive(k[2])).expect(backend.ErrBusy)
	s.expect("A renews", a.renew(), nil)
	b.findsHeld(exclusive(k[0]))
	b.findsHeld(shared(k[1]))
}
