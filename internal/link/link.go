// Package link runs server sessions. A [Link] is one session and the one
// goroutine that makes every call on it; a [Fleet] is all those of a Locker.
//
// Callers never call the backend. They change state under the Fleet's mutex and
// sleep, so they can always leave, whatever a driver does. The lease ends on a
// timer that does not depend on the driver either.
//
// Every function here is called with that mutex held, and it is let go only
// around a call to the backend. So after each such call, check [Link.Ready].
package link

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/lockkit/lockkit/backend"
	"github.com/lockkit/lockkit/internal/detach"
	"github.com/lockkit/lockkit/internal/lease"
	"github.com/lockkit/lockkit/internal/monitor"
)

// State is the stage of a Link's life.
type State uint8

const (
	// Connecting links are looking for a session.
	Connecting State = iota
	// Ready links have one.
	Ready
	// Closing links are retired, and their goroutine is closing the session.
	Closing
	// Gone links are closed, or were left to the driver.
	Gone
)

// Owner gives a Link its work, and hears of its end.
type Owner interface {
	// Work does one job on the link's goroutine, and reports whether there was one.
	Work(now time.Duration) bool
	// Tick is called about once a heartbeat, and no later than the time that it last returned.
	Tick(now time.Duration) (next time.Duration)
	// HoldsLocks reports whether the session holds a lock.
	HoldsLocks() bool
	// Retired says that the link has left the state was, for cause, and will do no more work.
	Retired(was State, cause error)
	// Gone follows Retired. result is nil if the session lived until it was closed.
	Gone(result error)
}

// Link is one server session.
type Link struct {
	fleet   *Fleet
	owner   Owner
	ctx     context.Context
	abandon context.CancelCauseFunc
	timer   *time.Timer
	idle    monitor.Signal

	conn    backend.Conn
	origin  backend.Origin
	embargo time.Duration
	seq     uint64 // orders its connecting against looks at the address
	lease   lease.Lease

	state  State
	since  time.Duration // when it came into that state
	cause  error         // of its retirement
	stuck  bool          // gone while its goroutine still runs
	called time.Duration // when the call in progress was sent, or zero
	wait   *wait
}

// State returns the stage of l's life, and since when.
func (l *Link) State() (State, time.Duration) { return l.state, l.since }

// Ready reports whether l has a session that is in use.
func (l *Link) Ready() bool { return l.state == Ready }

// Trusted reports whether l's locks may be relied on. It is false once the
// lease has run out, even if the timer that retires l is late.
func (l *Link) Trusted(now time.Duration) bool { return l.state == Ready && l.lease.Trusted(now) }

// BusyFor returns how long the call in progress has taken, and whether there is one.
func (l *Link) BusyFor(now time.Duration) (time.Duration, bool) { return now - l.called, l.called != 0 }

// Origin returns what l is connected to.
func (l *Link) Origin() backend.Origin { return l.origin }

// Rouse has the goroutine ask its Owner for work.
func (l *Link) Rouse() { l.idle.Notify() }

// run is the goroutine. refusal, unless nil, is why it must not connect.
func (l *Link) run(refusal error) {
	f := l.fleet
	f.Lock()
	defer f.Unlock()
	var result error
	if err := l.connect(refusal); err != nil {
		l.Retire(err)
	} else {
		l.serve()
		stuck := l.stuck
		f.Unlocked(func() {
			if stuck {
				<-l.ctx.Done() // closing now would cut short the holders' time to stop
			}
			result = l.conn.Close()
		})
	}
	l.abandon(nil)
	if l.stuck {
		f.backoff.AddStuck(-1)
	} else {
		l.remove(result)
	}
	f.exited()
}

func (l *Link) connect(err error) error {
	f := l.fleet
	if err != nil {
		return err
	}
	if f.address.due(f.Now()) {
		f.followAddress(l.ctx)
	}
	began := f.nextSeq()
	var limits backend.Limits
	f.Unlocked(func() {
		if l.conn, err = f.backend.Connect(l.ctx, f.Terms.Lease); err == nil {
			l.origin, limits = l.conn.Origin(), l.conn.Limits()
		}
	})
	if err != nil || l.state != Connecting {
		return err
	}
	now := f.Now()
	f.connected(limits)
	f.leaveAllBut(l.origin.Server, began)
	l.state, l.since, l.seq = Ready, now, f.nextSeq()
	l.embargo = f.embargoOn(l.origin, now)
	l.lease.Connected(now)
	return nil
}

// serve does jobs and heartbeats until l is retired. They take turns, because
// where a round trip outlasts a heartbeat one is always due.
func (l *Link) serve() {
	for renewedLast := false; l.state == Ready; {
		now := l.fleet.Now()
		due := l.lease.HeartbeatDue(now)
		switch {
		case (!due || renewedLast) && l.owner.Work(now):
			renewedLast = false
		case l.state != Ready:
		case due:
			_ = l.renew() // a loss retires l
			renewedLast = true
		default:
			l.fleet.Sleep(&l.idle, nil, nil)
		}
	}
}

// tick is the timer. It starts heartbeats and ends the lease.
func (l *Link) tick(now time.Duration) {
	switch {
	case l.state == Gone:
		return
	case l.lease.Trusted(now):
	case l.state == Connecting:
		l.giveUp(fmt.Errorf("%w (waited %v)", detach.ErrNoAnswer, l.fleet.Terms.Connect), errSilent)
		return
	default:
		l.Expire()
		return
	}
	if l.state == Ready {
		l.fleet.watchAddress(now)
	}
	l.Rouse()
	l.timer.Reset(min(l.lease.NextCheck(now), l.owner.Tick(now)) - now)
}

// Retire ends l's work, for cause, and has its goroutine close the session.
// cause is nil for a link that has simply finished.
func (l *Link) Retire(cause error) {
	was := l.state
	if was >= Closing {
		return
	}
	l.state, l.since, l.cause = Closing, l.fleet.Now(), cause
	l.Rouse()
	l.owner.Retired(was, cause)
}

// errSilent tells the backend that the network has fallen silent.
var errSilent = fmt.Errorf("%w: no answer", backend.ErrLost)

// Expire gives l up because the server has not answered in time.
func (l *Link) Expire() { l.giveUp(l.fleet.Silence(), errSilent) }

// giveUp retires l without waiting for its goroutine, which may be stuck in
// the driver. A session that may still hold locks is left alone for the
// holders' time to stop, and then the backend is told why.
func (l *Link) giveUp(cause, why error) {
	if l.state == Gone {
		return
	}
	mayHold := l.state == Ready && l.owner.HoldsLocks()
	l.Retire(cause)
	l.stuck = true
	l.fleet.backoff.AddStuck(+1)
	l.remove(cause)
	if mayHold {
		time.AfterFunc(l.fleet.Terms.Margin(), func() { l.abandon(why) })
	} else {
		go l.abandon(why)
	}
}

func (l *Link) remove(result error) {
	if result != nil && !errors.Is(result, backend.ErrLost) {
		result = fmt.Errorf("%w: %w", backend.ErrLost, result)
	}
	l.state = Gone
	l.timer.Stop()
	l.fleet.forget(l, result)
	l.owner.Gone(result)
}
