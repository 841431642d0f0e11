package mux

import (
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/lockkit/lockkit/backend"
)

// emptyCloseLimit is how long Close waits for links that hold no locks.
const emptyCloseLimit = 2 * time.Second

// ErrLockerClosed is what calls and owners get once Close has begun.
var ErrLockerClosed = fmt.Errorf("the Locker is %w", backend.ErrClosed)

var (
	errFreedByClose  = fmt.Errorf("%w: %w", backend.ErrLost, ErrLockerClosed)
	errSessionClosed = fmt.Errorf("the Session is %w", backend.ErrClosed)
)

// Enter registers a callback that holds none of the Mux's locks, for Close to
// wait for. Unless it fails, Leave must follow.
func (m *Mux) Enter() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.closed {
		return ErrLockerClosed
	}
	m.callbacks++
	return nil
}

// Leave ends what Enter began.
func (m *Mux) Leave() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.leave()
}

func (m *Mux) leave() {
	if m.callbacks--; m.callbacks == 0 {
		m.progress.notify()
	}
}

// Close fails every waiter and ends every owner, gives callbacks a lease to
// finish, and then frees everything. It returns an error for each session
// whose locks it could not see freed. It must be called only once.
func (m *Mux) Close() []error {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.closed = true
	for h := m.holds; h != nil; h = h.next {
		if h.active {
			h.owner.End(ErrLockerClosed)
		} else {
			h.signal.notify()
		}
	}
	errands := slices.Clone(m.errands)
	for _, l := range m.pool.all() {
		if l.session != nil {
			l.session.owner.End(ErrLockerClosed)
		}
		errands = append(errands, l.pendingErrands()...)
	}
	for _, e := range errands {
		e.signal.notify()
	}
	m.sleepUntil(&m.progress, m.terms.lease, func() bool { return m.callbacks == 0 })

	// A wait can be interrupted only while another link can still be had.
	links := m.pool.all()
	for _, l := range links {
		if l.wait != nil {
			m.cutShort(l.wait)
		}
	}
	m.sleepUntil(&m.progress, cleanupGrace, func() bool {
		return !slices.ContainsFunc(links, func(l *link) bool { return l.state == ready && l.wait != nil })
	})
	return m.closeLinks()
}

func (m *Mux) closeLinks() (errs []error) {
	m.pool.shut = true
	var holding []*link
	for _, l := range m.pool.all() {
		if l.state == ready && l.holdsLocks() {
			holding = append(holding, l)
		}
		waits := l.state == ready && l.wait != nil
		if m.retire(l, errFreedByClose); waits {
			l.abandon() // the interrupt did not get through
		}
	}
	m.failWork(math.MaxUint64, ErrLockerClosed)
	if m.polls.timer != nil {
		m.polls.timer.Stop()
	}

	for _, l := range holding {
		for l.state != gone { // its own timer bounds this
			m.sleep(&m.progress, nil, nil)
		}
		if l.result != nil {
			errs = append(errs, l.result)
		}
	}
	m.sleepUntil(&m.progress, emptyCloseLimit, func() bool { return m.pool.goroutines == m.pool.stuck })
	m.abandon()
	m.sleepUntil(&m.progress, cleanupGrace, func() bool { return m.pool.goroutines == 0 })
	return errs
}
