package advisory

import (
	"context"

	"github.com/lockkit/lockkit/internal/acquire"
	"github.com/lockkit/lockkit/internal/mux"
)

// TryEach tries all of r's locks in one round trip and keeps whichever are
// free, each with an owner of its own. Workers use it to claim accounts or
// shards. The result is in key order and may be empty, as may r; [Lock.Name] tells
// which is which, and [UnlockAll] releases many at once. After an error nothing is held.
func (l *Locker) TryEach(ctx context.Context, r Request) ([]*Lock, error) {
	const op = "TryEach"
	if r.size == 0 && r.err == nil {
		if err := l.lifetime.Admits(ctx); err != nil {
			return nil, &Error{Op: op, Err: err}
		}
		return nil, nil
	}
	c := new(call)
	r = r.Within(0)
	if err := c.start(ctx, l, op, &r, withMinimumHold); err != nil {
		return nil, err
	}
	if i, err := c.vet(nil); err != nil {
		return nil, c.failed(i, err)
	}
	if err := l.mux.Fits(len(c.locks)); err != nil { // before making an owner for each
		return nil, c.failed(0, err)
	}
	kept, i, err := c.tryEach(acquire.Request{AtLeast: r.atLeast})
	if err != nil {
		return nil, c.failed(i, err)
	}
	if l.config.observe != nil {
		orUndo(func() { c.reportEach(kept) }, func() { _ = UnlockAll(kept...) })
	}
	return kept, nil
}

func (c *call) tryEach(request acquire.Request) (kept []*Lock, culprit int, err error) {
	l, n := c.locker, len(c.locks)
	locks, holds, owners := make([]Lock, n), make([]*mux.Hold, n), make([]acquire.Owner, n)
	ctx := forCaller.parent(c.ctx)
	for i := range locks {
		k := &locks[i]
		k.op, k.locker, k.ctx, k.began = c.op, l, c.ctx, c.began
		k.setOne(c.locks[i], c.names[i])
		k.prepare(ctx)
		holds[i], owners[i] = &k.hold, (*lockOwner)(k)
	}
	won := make([]bool, n)
	request.Locks, request.Joins = c.locks, c.joins
	if i, err := l.mux.AcquireEach(c.ctx, holds, owners, request, won); err != nil {
		return nil, i, err
	}
	for i := range locks {
		if won[i] {
			kept = append(kept, &locks[i])
		}
	}
	return kept, 0, nil
}

func (c *call) reportEach(kept []*Lock) {
	for i, lock := range c.locks {
		if len(kept) > 0 && kept[0].Key() == lock.Key {
			kept[0].grant.announce(0, 1)
			kept = kept[1:]
		} else {
			_ = c.failed(i, ErrBusy)
		}
	}
}
