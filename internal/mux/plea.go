package mux

import (
	"errors"
	"slices"
	"time"

	"github.com/lockkit/lockkit/backend"
	"github.com/lockkit/lockkit/internal/keyqueue"
	"github.com/lockkit/lockkit/internal/sidekey"
)

// pleader owns the claims on the keys of pleas; see contest.Contest.Plead. A plea
// is a shared lock, and an exclusive try finds out whether one is up.
type pleader struct{}

func (pleader) Changed(*keyqueue.Claim, keyqueue.State) {}

func (t *table) claimPlea(k *key, mode backend.Mode, now time.Duration) *claim {
	c := &claim{Claim: keyqueue.Claim{Owner: pleader{}, Mode: mode}, id: sidekey.Plea(k.id)}
	t.add(c, now)
	c.key.forPleas = true
	return c
}

// setPlea puts k's plea up, or takes it down.
func (t *table) setPlea(k *key, up bool, now time.Duration) {
	if c := k.plea; c != nil && (!up || c.State() > keyqueue.Granted) {
		k.plea = nil
		t.pleas--
		t.drop(c, nil, now)
	}
	if up && k.plea == nil && t.pleas < maxPleas {
		t.pleas++
		k.plea = t.claimPlea(k, backend.Shared, now)
	}
}

// listen starts or ends a resting key's try for the pleas of others.
func (t *table) listen(k *key, now time.Duration) {
	if c := k.listening; k.want != keyqueue.Listen {
		k.listening = nil
		t.drop(c, nil, now)
	} else if c == nil {
		k.listening = t.claimPlea(k, backend.Exclusive, now)
	}
}

// heed prolongs a rest that is about to end, unless the try has shown that nobody pleads.
func (k *key) heed(now time.Duration) {
	switch c := k.listening; {
	case c.State().Queued():
		k.Prolong(now)
	case errors.Is(c.Err(), backend.ErrBusy):
		k.Yield(now)
		k.listening = nil
	}
}

// pinned reports whether a link was kept for the sake of callers' locks within
// the last slice. Looks call it, and those come several times a slice.
func (p *pool) pinned(now time.Duration) bool {
	for _, c := range p.carriers {
		if c.HoldsLocks() && slices.ContainsFunc(c.keys, func(k *key) bool { return !k.forPleas }) {
			p.pinnedUntil = now + p.fleet.Slice()
		}
	}
	return now < p.pinnedUntil
}

// cannotQueue reports whether no link can stay in the server's queue for a whole slice.
func (p *pool) cannotQueue(now time.Duration) bool {
	for _, c := range p.carriers {
		if p.budget > 1 && (c.job == waitJob || len(c.keys) == 0) {
			return false
		}
	}
	return len(p.carriers) >= p.budget && !p.manners.polite(now)
}
