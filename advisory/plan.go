package advisory

import (
	"slices"
	"time"

	"github.com/lockkit/lockkit/backend"
	"github.com/lockkit/lockkit/keys"
)

// plan is a Request with its keys derived, sorted and without repeats. A
// Slot's are in the order of their numbers instead. It must not be copied.
type plan struct {
	op    string
	locks []backend.Lock
	names []string // parallel to locks; empty for a lock given as a key
	wait  time.Duration
	slots int // zero unless it is a Slot

	oneLock [1]backend.Lock
	oneName [1]string
}

// features are the parts of a Request that only some calls accept.
type features uint8

const (
	withSlots features = 1 << iota
	withMinimumHold
)

func (l *Locker) makePlan(p *plan, op string, r *Request, accepts features) error {
	p.op, p.wait, p.slots = op, backend.Forever, r.slots
	if r.bounded {
		p.wait = r.within
	}
	if err := r.check(op, accepts); err != nil {
		return &Error{Op: op, Err: err}
	}
	switch {
	case r.slots > 0:
		slots := l.slotsOf(r)
		p.locks, p.names = slots.locks, slots.names
	case r.size == 1:
		p.setOne(l.resolve(&r.first), r.first.name)
	default:
		p.setSorted(l, r)
	}
	return nil
}

func (r *Request) check(op string, accepts features) error {
	switch {
	case r.err != nil:
		return r.err
	case r.size == 0:
		return invalid("the request is empty: it names no lock")
	case r.slots > 0 && accepts&withSlots == 0:
		return invalid("Slot %q works with Lock, Do and Lead, not %s", r.first.name, op)
	case r.atLeast > 0 && accepts&withMinimumHold == 0:
		return invalid("HoldAtLeast works with Lock, Do, TryEach and Lead, not %s", op)
	}
	return nil
}

func (l *Locker) resolve(t *target) backend.Lock {
	switch {
	case !t.named:
		return backend.Lock{Key: t.key, Mode: t.mode}
	case t.derive != nil:
		return backend.Lock{Key: t.derive(t.name), Mode: t.mode}
	}
	return backend.Lock{Key: l.config.derive(t.name), Mode: t.mode}
}

func (p *plan) setOne(lock backend.Lock, name string) {
	p.oneLock[0], p.oneName[0] = lock, name
	p.locks, p.names = p.oneLock[:], p.oneName[:]
}

func (p *plan) setSorted(l *Locker, r *Request) {
	type resolved struct {
		backend.Lock
		index int
	}
	all := make([]resolved, r.size)
	for i := range all {
		all[i] = resolved{l.resolve(r.target(i)), i}
	}
	slices.SortFunc(all, func(a, b resolved) int { return keys.Compare(a.Key, b.Key) })
	p.locks, p.names = make([]backend.Lock, 0, len(all)), make([]string, 0, len(all))
	named := 0 // the index of the request's lock that gave the last name
	for _, a := range all {
		name, last := r.target(a.index).name, len(p.locks)-1
		if last < 0 || p.locks[last].Key != a.Key {
			p.locks, p.names, named = append(p.locks, a.Lock), append(p.names, name), a.index
			continue
		}
		p.locks[last].Mode = min(p.locks[last].Mode, a.Mode) // Exclusive is the least
		if name != "" && (p.names[last] == "" || a.index < named) {
			p.names[last], named = name, a.index
		}
	}
}

// modeOf returns the mode in which the plan has k. It needs a sorted plan.
func (p *plan) modeOf(k keys.Key) (Mode, bool) {
	i, found := slices.BinarySearchFunc(p.locks, k, func(l backend.Lock, k keys.Key) int { return keys.Compare(l.Key, k) })
	if !found {
		return 0, false
	}
	return p.locks[i].Mode, true
}

// keysOf returns the keys of locks [from, to).
func (p *plan) keysOf(from, to int) []keys.Key {
	ks := make([]keys.Key, to-from)
	for i := range ks {
		ks[i] = p.locks[from+i].Key
	}
	return ks
}

// errorAt blames lock i for cause.
func (p *plan) errorAt(i int, cause error) error { return p.errorIn(p.op, i, cause) }

func (p *plan) errorIn(op string, i int, cause error) error {
	return &Error{Op: op, Name: p.names[i], Key: p.locks[i].Key, HasKey: true, Err: cause}
}
