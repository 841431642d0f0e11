package conformance

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/lockkit/lockkit/backend"
	"github.com/lockkit/lockkit/keys"
)

// Who holds a key is judged by what a rival is granted, since a backend's own
// Inspect may share its mistake. The rival must not hold the key itself.

// canTake tries l, and gives it back.
func (p *peer) canTake(l backend.Lock) bool {
	granted, err := p.apply(nil, []backend.Lock{l})
	p.s.must(p.name+" tries "+describeLocks([]backend.Lock{l}), err)
	if granted[0] {
		_, err = p.apply([]backend.Lock{l}, nil)
		p.s.must(p.name+" gives it back", err)
	}
	return granted[0]
}

// probe describes k as tries find it. A queued writer counts as a holder.
func (p *peer) probe(k keys.Key) string {
	switch writes, reads := p.canTake(exclusive(k)), p.canTake(shared(k)); {
	case writes:
		return describeKey(k, nil)
	case reads:
		return describeKey(k, []role{reader})
	}
	return describeKey(k, []role{writer})
}

// findsHeld checks that each of locks is held now, in that mode.
func (p *peer) findsHeld(locks ...backend.Lock) {
	for _, l := range locks {
		if got, want := p.probe(l.Key), describeKey(l.Key, []role{holding(l.Mode)}); got != want {
			p.s.fail(p.name+"'s tries find that "+want, got)
		}
	}
}

// findsFree checks that nobody holds any of ks now.
func (p *peer) findsFree(ks ...keys.Key) { p.awaitsFreeWithin(0, ks...) }

// awaitsFree is like findsFree, where giving back may take a while.
func (p *peer) awaitsFree(ks ...keys.Key) { p.awaitsFreeWithin(patience, ks...) }

func (p *peer) awaitsFreeWithin(limit time.Duration, ks ...keys.Key) {
	for _, k := range ks {
		p.s.awaitWithin(limit, p.name+"'s try finds that "+describeKey(k, nil), func() (string, bool) {
			return fmt.Sprintf("key %v is held", k), p.canTake(exclusive(k))
		})
	}
}

// expectGrantOrNothing judges a wait whose end raced the release of k.
func (p *peer) expectGrantOrNothing(asking *call, k keys.Key, refusal error) {
	if errors.Is(asking.result(), refusal) {
		p.awaitsFree(k)
		return
	}
	asking.expect(nil)
	p.findsHeld(exclusive(k))
}

// expectAllFree tries ks in one batch, on a session that it closes itself.
func (s *scene) expectAllFree(ks []keys.Key) {
	conn, err := s.Backend.Connect(s.ctx, longLease)
	s.must("Connect", err)
	defer conn.Close()
	locks, granted := make([]backend.Lock, len(ks)), make([]bool, len(ks))
	for i, k := range ks {
		locks[i] = exclusive(k)
	}
	s.must("a rival tries the case's keys", conn.Apply(nil, locks, granted))
	if i := slices.Index(granted, false); i >= 0 {
		s.fail("a rival's try finds that "+describeKey(ks[i], nil), "it is held")
	}
}
