package advisory

import (
	"context"
	"fmt"

	"github.com/lockkit/lockkit/internal/cycle"
	"github.com/lockkit/lockkit/keys"
)

var errSelfDeadlock = fmt.Errorf("%w: the context descends from a holder of this lock, which would wait for itself", ErrDeadlock)

// holder is an owner whose context the library hands out.
type holder interface {
	// heldMode returns the strongest mode in which it holds k now.
	heldMode(k keys.Key) (Mode, bool)
	// heldKeys returns up to limit of the keys that it holds now.
	heldKeys(limit int) []keys.Key
}

// scope is the context layer that records a holder, so that calls made under
// it can be recognised as its own.
type scope struct {
	context.Context
	locker *Locker
	holder holder
	outer  *scope
}

func (s *scope) init(ctx context.Context, l *Locker, h holder) {
	*s = scope{Context: ctx, locker: l, holder: h, outer: scopeOf(ctx)}
}

type scopeKey struct{}

func (s *scope) Value(key any) any {
	if key == (scopeKey{}) {
		return s
	}
	return s.Context.Value(key)
}

func scopeOf(ctx context.Context) *scope {
	s, _ := ctx.Value(scopeKey{}).(*scope)
	return s
}

// ancestry is what the holders around a call mean for its locks.
type ancestry struct {
	any bool // there is such a holder
	// joins, unless nil, marks the shared locks that one of them shares already.
	joins     []bool
	conflicts int
	culprit   int // one lock that conflicts
}

func (l *Locker) ancestry(innermost *scope, p *plan, isCaller func(holder) bool) ancestry {
	var a ancestry
	for s := innermost; s != nil && !l.hooks.GrantsAll; s = s.outer {
		if s.locker != l {
			continue
		}
		if a.any = true; isCaller != nil && isCaller(s.holder) {
			continue
		}
		for i, lock := range p.locks {
			switch mode, held := s.holder.heldMode(lock.Key); {
			case !held:
			case mode.Conflicts(lock.Mode):
				a.conflicts, a.culprit = a.conflicts+1, i
			default:
				if a.joins == nil {
					a.joins = make([]bool, len(p.locks))
				}
				a.joins[i] = true
			}
		}
	}
	return a
}

// keysAround returns keys that are held by self, unless nil, and from innermost outwards.
func (l *Locker) keysAround(innermost *scope, self holder) (ks []keys.Key) {
	if self != nil {
		ks = self.heldKeys(cycle.MaxKeys)
	}
	for s := innermost; s != nil; s = s.outer {
		if s.locker == l {
			ks = append(ks, s.holder.heldKeys(cycle.MaxKeys)...)
		}
	}
	return ks
}
