package advisory

import (
	"slices"
	"time"

	"github.com/lockkit/lockkit/backend"
	"github.com/lockkit/lockkit/keys"
)

// Mode says whom a lock keeps out.
type Mode = backend.Mode

const (
	// Exclusive keeps out every other owner.
	Exclusive = backend.Exclusive
	// Shared keeps out Exclusive owners only.
	Shared = backend.Shared
)

// Request says which locks to take, in which mode, and how long to wait. It is
// a value: its methods return a changed copy, and it may be reused and shared.
//
// Several locks are taken all or not at all, in [keys.Compare] order, so such
// requests never deadlock with each other. Repeats count once, exclusive winning.
type Request struct {
	// The first target is held inline, so that the usual request allocates nothing.
	first target
	rest  []target
	size  int

	within  time.Duration
	bounded bool
	atLeast time.Duration
	slots   int
	err     error
}

// target is one lock as the caller gave it.
type target struct {
	name   string
	key    keys.Key
	derive keys.Deriver // nil for the Locker's
	named  bool
	mode   Mode
}

// Name asks for the locks with these names, exclusively.
func Name(names ...string) Request {
	var r Request
	r.grow(len(names))
	for _, name := range names {
		r.add(target{name: name, named: true})
	}
	return r
}

// Key asks for the locks with these keys, exclusively.
func Key(ks ...keys.Key) Request {
	var r Request
	r.grow(len(ks))
	for _, k := range ks {
		r.add(target{key: k})
	}
	return r
}

// All asks for everything that rs ask for, each lock in its own mode. It waits
// for the least [Request.Within] among them, and keeps the longest [Request.HoldAtLeast].
func All(rs ...Request) Request {
	if len(rs) == 1 {
		return rs[0]
	}
	var all Request
	for _, r := range rs {
		switch {
		case r.err != nil:
			return r
		case r.slots > 0:
			return Request{err: invalid("Slot %q cannot be combined with other locks in All", r.first.name)}
		case r.bounded && (!all.bounded || r.within < all.within):
			all.within, all.bounded = r.within, true
		}
		all.atLeast = max(all.atLeast, r.atLeast)
		for i := range r.size {
			all.add(*r.target(i))
		}
	}
	return all
}

// Shared asks for r's locks in shared mode.
func (r Request) Shared() Request {
	if r.slots > 0 {
		return Request{err: invalid("Slot %q cannot be shared", r.first.name)}
	}
	r.rest = slices.Clone(r.rest)
	for i := range r.size {
		r.target(i).mode = Shared
	}
	return r
}

// Within bounds the wait for other owners, after which the call returns
// [ErrBusy]. Unlike a context's deadline it does not reach a callback. If d is
// not positive the call only tries.
func (r Request) Within(d time.Duration) Request {
	r.within, r.bounded = max(d, 0), true
	return r
}

// DerivedBy turns r's names into keys with d instead of the Locker's deriver.
// Use it to share one lock with another tool.
func (r Request) DerivedBy(d keys.Deriver) Request {
	if d == nil {
		return Request{err: invalid("DerivedBy: the deriver is nil")}
	}
	r.rest = slices.Clone(r.rest)
	for i := range r.size {
		r.target(i).derive = d
	}
	return r
}

// HoldAtLeast keeps the locks until d after they were granted, so that a short
// job does not run again on a replica whose clock is late. Unlock and Do
// return without waiting for that; [Locker.Close] waits if a lease is enough,
// and otherwise frees the locks and says so. So does a process that exits.
// Sessions, transactions and connection locks refuse it.
func (r Request) HoldAtLeast(d time.Duration) Request {
	r.atLeast = max(d, 0)
	return r
}

func (r *Request) grow(size int) {
	if size > 1 {
		r.rest = make([]target, 0, size-1)
	}
}

func (r *Request) add(t target) {
	if r.size++; r.size == 1 {
		r.first = t
	} else {
		r.rest = append(r.rest, t)
	}
}

func (r *Request) target(i int) *target {
	if i == 0 {
		return &r.first
	}
	return &r.rest[i-1]
}
