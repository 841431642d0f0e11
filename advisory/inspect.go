package advisory

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/lockkit/lockkit/backend"
	"github.com/lockkit/lockkit/internal/detach"
	"github.com/lockkit/lockkit/keys"
)

// Entry is one server session's hold on a key, or its place in that key's queue.
type Entry struct {
	Key keys.Key
	// Name is the name that the key was derived from, where the Locker knows it.
	Name string
	Mode Mode
	// Granted is true for a holder and false for a waiter.
	Granted bool
	// PID is the server's process or connection id for the session, or zero
	// for a prepared transaction.
	PID int
	// Application is the session's application name. On a Locker's own
	// connections it includes the identity of the process.
	Application string
	// Address is where the server sees the session's client, which may be a
	// pooler. It is empty for a local socket, or if the role may not see it.
	Address string
	// WaitingSince is when a waiter began to wait, by the server's clock. It
	// is zero for a holder.
	WaitingSince time.Time
}

// Held reports whether anyone holds any of r's keys, in any mode. The answer
// may be out of date by the time it arrives: to act on it, take the lock.
func (l *Locker) Held(ctx context.Context, r Request) (bool, error) {
	var p plan
	if err := l.makePlan(&p, "Held", &r, withSlots|withMinimumHold); err != nil {
		return false, err
	}
	held, err := l.held(ctx, p.keysOf(0, len(p.locks)))
	if err != nil {
		return false, p.errorAt(0, err)
	}
	return held, nil
}

// Inspect lists who holds and who waits for the keys of rs, or for every key
// in this database if there are none: by key, holders first, then waiters by age.
// An entry has a name if rs give one, or this Locker is using the key by name.
//
// It is the server's view. The owners that share a Locker's connection are one
// entry, and of those that queue inside a Locker at most the first is listed.
// Waiters that poll, such as the standbys of Lead, are not. MySQL needs rs.
func (l *Locker) Inspect(ctx context.Context, rs ...Request) ([]Entry, error) {
	var ks []keys.Key
	plans := make([]*plan, len(rs))
	for i := range rs {
		plans[i] = new(plan)
		if err := l.makePlan(plans[i], "Inspect", &rs[i], withSlots|withMinimumHold); err != nil {
			return nil, err
		}
		ks = append(ks, plans[i].keysOf(0, len(plans[i].locks))...)
	}
	slices.SortFunc(ks, keys.Compare)
	ks = slices.Compact(ks)
	listed, err := l.inspect(ctx, ks)
	if err != nil {
		return nil, &Error{Op: "Inspect", Err: err}
	}
	listed = slices.DeleteFunc(listed, func(e backend.Entry) bool { return !e.Granted && e.WaitingSince.IsZero() }) // it has left
	entries := make([]Entry, len(listed))
	for i, e := range listed {
		entries[i] = Entry{
			Key: e.Key, Mode: e.Mode, Granted: e.Granted, PID: e.PID,
			Application: e.Application, Address: e.Address, WaitingSince: e.WaitingSince,
		}
	}
	l.nameEntries(entries, plans)
	slices.SortFunc(entries, func(a, b Entry) int {
		return cmp.Or(keys.Compare(a.Key, b.Key), a.WaitingSince.Compare(b.WaitingSince),
			cmp.Compare(a.PID, b.PID), cmp.Compare(a.Mode, b.Mode))
	})
	return entries, nil
}

func (l *Locker) held(ctx context.Context, ks []keys.Key) (bool, error) {
	if !l.linksFillPool() {
		return detached(ctx, l, func(ctx context.Context) (bool, error) { return l.backend.Held(ctx, ks) })
	}
	entries, err := l.inspect(ctx, ks)
	return slices.ContainsFunc(entries, func(e backend.Entry) bool { return e.Granted }), err
}

func (l *Locker) inspect(ctx context.Context, ks []keys.Key) ([]backend.Entry, error) {
	return detached(ctx, l, func(ctx context.Context) ([]backend.Entry, error) { return l.list(ctx, ks) })
}

// glance is inspect for a caller with little patience. The end of ctx leaves the
// query to finish: a cancel would cost the application a connection, or spoil one.
func (l *Locker) glance(ctx context.Context, ks []keys.Key) ([]backend.Entry, error) {
	return detached(ctx, l, func(ctx context.Context) ([]backend.Entry, error) {
		ctx, stop := l.lifetime.Bind(context.WithoutCancel(ctx))
		defer stop()
		ctx, cancel := context.WithTimeout(ctx, l.terms.Connect)
		defer cancel()
		return l.list(ctx, ks)
	})
}

func (l *Locker) list(ctx context.Context, ks []keys.Key) ([]backend.Entry, error) {
	if l.linksFillPool() {
		return l.mux.Inspect(ctx, ks)
	}
	return l.backend.Inspect(ctx, ks)
}

// linksFillPool reports whether the Locker's own connections may leave none to inspect on.
func (l *Locker) linksFillPool() bool {
	traits, _ := l.backend.Traits() // the call that follows reports an error
	return traits.Dedicated && traits.PoolSize > 0 && traits.PoolSize <= l.config.MaxConns
}

func detached[T bool | []backend.Entry](ctx context.Context, l *Locker, ask func(context.Context) (T, error)) (none T, err error) {
	if err := l.lifetime.Admits(ctx); err != nil {
		return none, err
	}
	ctx, stop := l.lifetime.Bind(ctx)
	defer stop()
	return detach.Run(ctx, l.inspections, ask)
}

func (l *Locker) nameEntries(entries []Entry, asked []*plan) {
	names := make(map[keys.Key]string, len(entries))
	for _, e := range entries {
		names[e.Key] = ""
	}
	unnamed := len(names)
	learn := func(p *plan) {
		for i, lock := range p.locks {
			if name, listed := names[lock.Key]; listed && name == "" && p.names[i] != "" {
				names[lock.Key] = p.names[i]
				unnamed--
			}
		}
	}
	for _, p := range asked {
		learn(p)
	}
	if unnamed > 0 {
		for _, owner := range l.mux.Owners() {
			learn(&owner.(*lockOwner).plan)
		}
	}
	for i := range entries {
		entries[i].Name = names[entries[i].Key]
	}
}
