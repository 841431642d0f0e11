package advisory

import (
	"cmp"
	"context"

	"github.com/lockkit/lockkit/internal/mux"
)

// TryEach tries all of r's locks in one round trip and keeps whichever are
// free, each with an owner of its own. Workers use it to claim accounts or
// shards. The result is in key order and may be empty; [Lock.Name] tells which
// is which, and [UnlockAll] releases many at once. After an error nothing is held.
func (l *Locker) TryEach(ctx context.Context, r Request) ([]*Lock, error) {
	var p plan
	if err := l.makePlan(&p, "TryEach", &r, withMinimumHold); err != nil {
		return nil, err
	}
	p.wait = 0
	joins, _, err := l.vet(ctx, &p, 1, nil)
	if err = cmp.Or(err, l.mux.Fits(len(p.locks))); err != nil {
		return nil, l.watch(ctx, &p).failed(&p, 0, err)
	}
	n := len(p.locks)
	locks, holds, owners := make([]*Lock, n), make([]*mux.Hold, n), make([]mux.Owner, n)
	for i := range locks {
		k := &Lock{plan: plan{op: p.op}}
		k.plan.setOne(p.locks[i], p.names[i])
		k.prepare(ctx, l, false)
		locks[i], holds[i], owners[i] = k, &k.hold, (*lockOwner)(k)
	}
	won := make([]bool, n)
	request := mux.Request{Locks: p.locks, Joins: joins, AtLeast: r.atLeast}
	if i, err := l.mux.AcquireEach(ctx, holds, owners, request, won); err != nil {
		return nil, locks[i].watch.failed(&locks[i].plan, 0, err)
	}

	var kept []*Lock
	for i, k := range locks {
		if won[i] {
			kept = append(kept, k)
		}
	}
	if l.config.observe != nil {
		announce(func() { reportEach(locks, won) }, kept...)
	}
	return kept, nil
}

func reportEach(locks []*Lock, won []bool) {
	for i, k := range locks {
		if won[i] {
			k.watch.granted(0, 1)
		} else {
			_ = k.watch.failed(&k.plan, 0, ErrBusy)
		}
	}
}
