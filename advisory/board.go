package advisory

import (
	"context"
	"slices"

	"github.com/lockkit/lockkit/backend"
	"github.com/lockkit/lockkit/internal/acquire"
	"github.com/lockkit/lockkit/keys"
)

// board is the [cycle.Board] of a Locker. It gets one call at a time.
type board struct {
	locker *Locker
	posted []*Lock
}

func (b *board) Read(ctx context.Context, ks []keys.Key) ([]backend.Entry, error) {
	return b.locker.inspect(ctx, ks)
}

func (b *board) Post(ctx context.Context, ks []keys.Key) {
	var stale []*Lock
	missing := slices.Clone(ks)
	b.posted = slices.DeleteFunc(b.posted, func(k *Lock) bool {
		if i := slices.Index(missing, k.Key()); i >= 0 && !k.over.Load() {
			missing = slices.Delete(missing, i, i+1)
			return false
		}
		stale = append(stale, k)
		return true
	})
	_ = UnlockAll(stale...) // a loss frees them too
	c, r := call{locker: b.locker, ctx: ctx}, Key(missing...).Shared()
	if b.locker.makePlan(&c.plan, "deadlock check", &r, 0) == nil {
		posted, _, _ := c.tryEach(acquire.Request{Uncounted: true}) // what fails is tried again in the next round
		b.posted = append(b.posted, posted...)
	}
}
