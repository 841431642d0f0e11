package advisory

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/lockkit/lockkit/backend"
	"github.com/lockkit/lockkit/internal/acquire"
	"github.com/lockkit/lockkit/internal/cycle"
	"github.com/lockkit/lockkit/internal/detach"
	"github.com/lockkit/lockkit/internal/lease"
	"github.com/lockkit/lockkit/internal/mux"
	"github.com/lockkit/lockkit/internal/testhook"
	"github.com/lockkit/lockkit/keys"
)

// maxInspections bounds the connections that inspections borrow at once.
const maxInspections = 4

// Locker takes locks in one database. It is safe for concurrent use, and one
// is enough for a process.
type Locker struct {
	backend   backend.Backend
	noTxLocks bool
	hooks     testhook.Hooks
	config    config
	terms     lease.Terms

	mux         *mux.Mux
	lifetime    acquire.Lifetime
	close       func() error
	slotTables  slotCache
	borrowers   borrowers
	inspections *detach.Pool
	cycles      *cycle.Detector
}

// New returns a Locker on b. It does no I/O; see [Locker.Ping].
func New(b backend.Backend, opts ...Option) (*Locker, error) {
	l, err := newLocker(b, opts)
	if err != nil {
		return nil, &Error{Op: "New", Err: err}
	}
	return l, nil
}

func newLocker(b backend.Backend, opts []Option) (*Locker, error) {
	if isNil(b) {
		return nil, invalid("the backend is nil")
	}
	config, err := newConfig(opts)
	if err != nil {
		return nil, err
	}
	traits, err := b.Traits()
	if err != nil {
		return nil, err
	}
	l := &Locker{
		backend: b, noTxLocks: traits.NoTxLocks, hooks: testhook.Of(b),
		config: config, terms: lease.TermsOf(config.Lease), mux: mux.New(b, config.Config),
	}
	l.lifetime = l.mux.Lifetime()
	l.inspections = detach.NewPool(min(config.MaxConns, maxInspections), l.terms.Connect)
	l.cycles = cycle.New(&board{locker: l}, l.lifetime)
	l.close = sync.OnceValue(l.closeMux)
	return l, nil
}

// Close fails every waiter and ends every holder's context, with [ErrClosed].
// It gives running callbacks, and holds under [Request.HoldAtLeast], one lease
// to finish, and then frees all session-level locks. The database stays open,
// and so do the transactions and connections that hold locks of their own.
//
// It returns an error for each minimum hold that had longer to run, without
// waiting for it, and for locks that it could not confirm free; the server
// frees those within the lease. Repeated calls return the same.
func (l *Locker) Close() error { return l.close() }

func (l *Locker) closeMux() error {
	const op = "Close"
	short, errs := l.mux.Close()
	for i, err := range errs {
		errs[i] = &Error{Op: op, Err: err}
	}
	for _, s := range short {
		k := (*Lock)(s.Owner.(*lockOwner))
		first, _ := k.span()
		errs = append(errs, k.errorIn(op, first, fmt.Errorf(
			"%w: the lock was freed with %v of its HoldAtLeast left, so the work may run again", acquire.ErrLockerClosed, s.Left.Round(time.Millisecond))))
	}
	return join(errs...)
}

// Holds reports whether some owner in this Locker holds each of r's locks now,
// in r's mode, or any one of a [Slot]. It answers "am I the leader?" without
// I/O, and is false from when a loss is known. It counts the locks of Do, Lock,
// Lead and Sessions, not those of transactions and connections.
func (l *Locker) Holds(r Request) bool {
	var p plan
	if l.makePlan(&p, "Holds", &r, withSlots|withMinimumHold) != nil {
		return false
	}
	n := l.mux.CountHeld(p.locks)
	return n == len(p.locks) || n > 0 && r.slots > 0
}

// Ping proves that session-level locks work on this deployment: it takes a
// random key, checks that the server shows it held, and releases it. Call it at
// start-up to fail early on a replica, a wrong pooler or a wrong server. Just
// after a failover it waits out the pause, as any call would.
func (l *Locker) Ping(ctx context.Context) error {
	k := keys.Int64(int64(rand.Uint64()))
	lock, err := l.takeUnobserved(ctx, "Ping", backend.Forever, backend.Lock{Key: k})
	if err != nil {
		return &Error{Op: "Ping", Err: err}
	}
	held, err := l.held(ctx, []keys.Key{k})
	if err == nil && !held && !l.hooks.GrantsAll {
		err = fmt.Errorf("%w: a lock that was granted is not held on the server that the next connection reached", ErrUnsupported)
	}
	if lost := lock.Unlock(); lost != nil {
		return lost
	}
	if err != nil {
		return &Error{Op: "Ping", Err: err}
	}
	return nil
}
