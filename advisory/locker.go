package advisory

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lockkit/lockkit/backend"
	"github.com/lockkit/lockkit/internal/mux"
	"github.com/lockkit/lockkit/internal/testhook"
)

// Locker takes locks in one database. It is safe for concurrent use, and one
// is enough for a process.
type Locker struct {
	backend backend.Backend
	hooks   testhook.Hooks
	config  config
	mux     *mux.Mux

	// open ends when Close is called.
	open  context.Context
	close func() error

	slotTables slotCache

	inspections      chan struct{} // a semaphore
	stuckInspections atomic.Int32
	lastStuck        atomic.Pointer[time.Time]
}

// New returns a Locker on b. It does no I/O.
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
	open, stop := context.WithCancel(context.Background())
	l := &Locker{
		backend:     b,
		hooks:       testhook.Of(b),
		config:      config,
		mux:         mux.New(b, traits, config.Config),
		open:        open,
		inspections: make(chan struct{}, min(config.MaxConns, maxInspections)),
	}
	l.close = sync.OnceValue(func() error {
		stop()
		errs := l.mux.Close()
		for i, err := range errs {
			errs[i] = &Error{Op: "Close", Err: err}
		}
		return join(errs...)
	})
	return l, nil
}

// Close fails every waiter and ends every holder's context, with [ErrClosed].
// It gives running callbacks, and holds under [Request.HoldAtLeast], one lease
// to finish, and then frees all session-level locks. The database stays open.
//
// An error means that some locks could not be confirmed free; the server frees
// them within the lease. Repeated calls return the same.
func (l *Locker) Close() error { return l.close() }

// usable returns why a call must not start, if it must not.
func (l *Locker) usable(ctx context.Context) error {
	if l.open.Err() != nil {
		return errLockerClosed
	}
	return ctx.Err()
}

// untilClose returns a context that also ends, with [ErrClosed], when l is closed.
func (l *Locker) untilClose(ctx context.Context) (context.Context, func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	stop := context.AfterFunc(l.open, func() { cancel(errLockerClosed) })
	return ctx, func() {
		stop()
		cancel(nil)
	}
}
