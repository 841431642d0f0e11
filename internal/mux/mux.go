package mux

import (
	"context"
	"fmt"
	"time"

	"github.com/lockkit/lockkit/backend"
	"github.com/lockkit/lockkit/internal/acquire"
	"github.com/lockkit/lockkit/internal/link"
	"github.com/lockkit/lockkit/internal/monitor"
	"github.com/lockkit/lockkit/internal/session"
	"github.com/lockkit/lockkit/internal/testhook"
	"github.com/lockkit/lockkit/keys"
)

// Mux is one process's session-level locks on one backend. Its fleet's mutex
// guards it and all that it points to.
type Mux struct {
	fleet    *link.Fleet
	table    table
	pool     pool
	sessions *session.Set
	slots    map[slotID]*slotLine

	holds     *Hold // every Hold from enrolment to release, as a list
	callbacks int   // what Close gives a lease to finish
	progress  monitor.Signal
}

// New returns a Mux. It does no I/O and starts no goroutine.
func New(b backend.Backend, config link.Config) *Mux {
	f := link.NewFleet(b, config)
	m := &Mux{fleet: f, sessions: session.NewSet(f), slots: make(map[slotID]*slotLine)}
	m.table = table{fleet: f, keys: make(map[keys.Key]*key), dispatch: m.pool.dispatch, unlisted: testhook.Of(b).GrantsAll}
	m.pool = newPool(f, &m.table, b)
	f.OnAnyLink = m.pool.submit
	return m
}

// Lifetime ends when Close is called.
func (m *Mux) Lifetime() acquire.Lifetime { return m.fleet.Lifetime }

// Session opens a session for owner, on a link of its own.
func (m *Mux) Session(ctx context.Context, owner acquire.Owner) (*session.Session, error) {
	return m.sessions.Open(ctx, owner)
}

// HasConnected reports whether any session has ever been opened.
func (m *Mux) HasConnected() bool {
	m.fleet.Lock()
	defer m.fleet.Unlock()
	return m.fleet.HasConnected()
}

// Fits returns ErrLimit if n locks are known to be more than can ever be held at once.
func (m *Mux) Fits(n int) error {
	m.fleet.Lock()
	defer m.fleet.Unlock()
	return m.fleet.Quota.Fits(n)
}

// Slice returns the length of one wait behind a steady holder.
func (m *Mux) Slice() time.Duration {
	m.fleet.Lock()
	defer m.fleet.Unlock()
	return m.fleet.Slice()
}

// Owners returns the owner of every Hold that is held or being acquired.
func (m *Mux) Owners() []acquire.Owner {
	m.fleet.Lock()
	defer m.fleet.Unlock()
	var owners []acquire.Owner
	for h := m.holds; h != nil; h = h.next {
		owners = append(owners, h.owner)
	}
	return owners
}

// CountHeld returns how many of locks some Hold or Session has now.
func (m *Mux) CountHeld(locks []backend.Lock) (n int) {
	m.fleet.Lock()
	defer m.fleet.Unlock()
	if m.fleet.Lifetime.Ended() {
		return 0
	}
	now := m.fleet.Now()
	for _, lock := range locks {
		if m.holdHas(lock, now) || m.sessions.Holds(lock, now) {
			n++
		}
	}
	return n
}

func (m *Mux) holdHas(lock backend.Lock, now time.Duration) bool {
	if k := m.table.keys[lock.Key]; k != nil && k.Mode() == lock.Mode {
		for c := range k.Holders() {
			if h, isHold := c.Owner.(*Hold); isHold && h.active && h.lost == nil {
				return k.on.Trusted(now)
			}
		}
	}
	for h := m.holds; h != nil && m.table.unlisted; h = h.next {
		for i := range h.claims {
			if h.active && h.claims[i].lock() == lock {
				return true
			}
		}
	}
	return false
}

// Inspect is [backend.Backend.Inspect] on a link, for a pool that has no other connection.
func (m *Mux) Inspect(ctx context.Context, ks []keys.Key) ([]backend.Entry, error) {
	m.fleet.Lock()
	defer m.fleet.Unlock()
	var entries []backend.Entry
	e := m.pool.submit(func(l *link.Link) (err error) {
		entries, err = l.Inspect(ks)
		return err
	})
	if err := e.Await(ctx, m.fleet.Monitor); err != nil {
		return nil, err
	}
	m.pool.awaitUnpinning()
	return entries, nil
}

// Enter registers a callback that holds none of the Mux's locks, for Close to
// wait for. Unless it fails, Leave must follow.
func (m *Mux) Enter() error {
	m.fleet.Lock()
	defer m.fleet.Unlock()
	if m.fleet.Lifetime.Ended() {
		return acquire.ErrLockerClosed
	}
	m.callbacks++
	return nil
}

// Leave ends what Enter began.
func (m *Mux) Leave() {
	m.fleet.Lock()
	defer m.fleet.Unlock()
	m.leave()
}

func (m *Mux) leave() {
	if m.callbacks--; m.callbacks == 0 {
		m.progress.Notify()
	}
}

var errFreedByClose = fmt.Errorf("%w: %w", backend.ErrLost, acquire.ErrLockerClosed)

// Shortfall is a minimum hold that Close cut short.
type Shortfall struct {
	Owner acquire.Owner
	Left  time.Duration
}

// Close fails every waiter and ends every owner. It gives callbacks and minimum
// holds a lease to finish, and then frees everything. It returns an error for
// each session whose locks it could not see freed. It must be called only once.
func (m *Mux) Close() (short []Shortfall, unconfirmed []error) {
	f := m.fleet
	f.Lock()
	defer f.Unlock()
	f.Lifetime.End()
	for h := m.holds; h != nil; h = h.next {
		if h.active {
			h.owner.End(acquire.ErrLockerClosed)
		}
		h.signal.Notify()
	}
	m.sessions.EndOwners(acquire.ErrLockerClosed)

	deadline := f.Now() + f.Terms.Lease
	f.SleepUntil(&m.progress, deadline, func() bool { return m.callbacks == 0 })
	var keepUntil time.Duration
	for h := m.holds; h != nil; h = h.next {
		if h.lost == nil && h.keepUntil <= deadline {
			keepUntil = max(keepUntil, h.keepUntil)
		}
	}
	f.Pause(keepUntil, nil)
	f.EndWaits()
	for h := m.holds; h != nil; h = h.next {
		if left := h.keepUntil - f.Now(); h.lost == nil && left > 0 {
			short = append(short, Shortfall{h.owner, left})
		}
	}
	m.pool.shut = true
	unconfirmed = f.Close(errFreedByClose)
	m.pool.failWork(backend.Forever, acquire.ErrLockerClosed, false)
	m.table.alarms.stop()
	return short, unconfirmed
}
