package mux

import (
	"time"

	"github.com/lockkit/lockkit/backend"
	"github.com/lockkit/lockkit/internal/keyqueue"
	"github.com/lockkit/lockkit/internal/sidekey"
)

// pleader owns the shared locks that are pleas; see contest.Contest.Plead.
type pleader struct{}

func (pleader) Changed(*keyqueue.Claim, keyqueue.State) {}

// setPlea puts k's plea up, or takes it down.
func (t *table) setPlea(k *key, up bool, now time.Duration) {
	if c := k.plea; c != nil && (!up || c.State() > keyqueue.Granted) {
		k.plea = nil
		t.drop(c, nil, now)
	}
	if up && k.plea == nil {
		k.plea = &claim{Claim: keyqueue.Claim{Owner: pleader{}, Mode: backend.Shared}, id: sidekey.Plea(k.id)}
		t.add(k.plea, now)
	}
}

// cannotQueue reports whether no link can stay in the server's queue for a whole slice.
func (p *pool) cannotQueue(now time.Duration) bool {
	for _, c := range p.carriers {
		if p.budget > 1 && (c.job == waitJob || len(c.keys) == 0) {
			return false
		}
	}
	return len(p.carriers) >= p.budget && now >= p.politeUntil
}
