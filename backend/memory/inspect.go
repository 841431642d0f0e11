package memory

import (
	"context"
	"maps"
	"slices"

	"github.com/lockkit/lockkit/backend"
	"github.com/lockkit/lockkit/keys"
)

// Held implements [backend.Backend].
func (b *Backend) Held(ctx context.Context, ks []keys.Key) (bool, error) {
	if err := ctx.Err(); err != nil {
		return false, err
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.ContainsFunc(ks, func(k keys.Key) bool {
		return b.policy == grantNone || b.primary().table.locks[k] != nil
	}), nil
}

// Inspect implements [backend.Backend].
func (b *Backend) Inspect(ctx context.Context, ks []keys.Key) ([]backend.Entry, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.primary().table.entries(ks), nil
}

// entries lists ks, or every key if there is none: by key, holders first, then
// the queue in order.
func (t *table) entries(ks []keys.Key) []backend.Entry {
	wanted := slices.Values(ks)
	if len(ks) == 0 {
		wanted = maps.Keys(t.locks)
	}
	var entries []backend.Entry
	for _, key := range slices.Compact(slices.SortedFunc(wanted, keys.Compare)) {
		if t.policy == grantNone {
			entries = append(entries, backend.Entry{Key: key, Granted: true, Application: "memory.Never"})
		}
		if k := t.locks[key]; k != nil {
			entries = k.appendEntries(entries)
		}
	}
	return entries
}

func (k *lock) appendEntries(entries []backend.Entry) []backend.Entry {
	for _, s := range k.holdersInOrder() {
		for mode, n := range k.holders[s] {
			if n > 0 {
				entries = append(entries, backend.Entry{
					Key: k.key, Mode: backend.Mode(mode), PID: s.pid, Application: s.application, Granted: true,
				})
			}
		}
	}
	for _, w := range k.waiters() {
		entries = append(entries, backend.Entry{
			Key: k.key, Mode: w.mode, PID: w.session.pid, Application: w.session.application, WaitingSince: w.since,
		})
	}
	return entries
}
