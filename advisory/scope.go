package advisory

import (
	"context"
	"fmt"

	"github.com/lockkit/lockkit/keys"
)

var errSelfDeadlock = fmt.Errorf("%w: the context descends from a holder of this lock, which would wait for itself", ErrDeadlock)

// holder is an owner whose context the library hands out.
type holder interface {
	// heldMode returns the strongest mode in which it holds k now.
	heldMode(k keys.Key) (Mode, bool)
}

// scope is the context layer that records a holder, so that calls made under
// it can be recognised as its own.
type scope struct {
	context.Context
	locker *Locker
	holder holder
	outer  *scope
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

// vet finds what rules p out before it is asked for, and returns the lock to
// blame. choices is how many of p's locks must conflict with the holders around
// ctx for a wait to be hopeless. isCaller, unless nil, picks out a holder that is
// the caller itself.
func (l *Locker) vet(ctx context.Context, p *plan, choices int, isCaller func(holder) bool) (joins []bool, culprit int, err error) {
	if l.hooks.OnAcquire != nil {
		if err := l.hooks.OnAcquire(p.locks); err != nil {
			return nil, 0, err
		}
	}
	family := l.ancestry(scopeOf(ctx), p, isCaller)
	if p.wait > 0 && family.conflicts >= choices {
		return nil, family.culprit, errSelfDeadlock
	}
	return family.joins, 0, nil
}

// ancestry is what the holders around a call mean for its locks.
type ancestry struct {
	// joins, unless nil, marks the shared locks that one of them shares already.
	joins     []bool
	conflicts int
	culprit   int // one lock that conflicts
}

func (l *Locker) ancestry(innermost *scope, p *plan, isCaller func(holder) bool) ancestry {
	var a ancestry
	if l.hooks.GrantsAll {
		return a
	}
	for s := innermost; s != nil; s = s.outer {
		if s.locker != l || (isCaller != nil && isCaller(s.holder)) {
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
