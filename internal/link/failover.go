package link

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/lockkit/lockkit/backend"
)

// Locks are not replicated, so a new primary starts with none. Two rules keep
// its first holders apart from the old primary's last. The new one grants
// nothing for a lease. And within that lease the old holders give up: by their
// lease if the old primary is silent, or else on seeing the address move.

// maxAddressChecks bounds the looks at the address that are stuck in a driver.
const maxAddressChecks = 4

var (
	// ErrPromoted is the answer to a try during the pause. It is not ErrBusy,
	// which would say that someone else is doing the work.
	ErrPromoted = errors.New("the server was promoted less than a lease ago, and holders on the old primary may not know yet")

	errMoved = fmt.Errorf("%w: the database's address now leads to another primary", backend.ErrLost)
	// errReplaced is errMoved as the backend hears it, which must not look like a silence.
	errReplaced = errors.New("the server was replaced")
)

func (f *Fleet) embargoOn(origin backend.Origin, now time.Duration) time.Duration {
	if origin.Promoted.IsZero() || f.Grace == 0 {
		return 0
	}
	return now + f.Terms.Lease - max(0, time.Since(origin.Promoted))
}

// Embargo returns the time before which l must not be asked for a lock.
func (l *Link) Embargo() time.Duration { return l.embargo }

// address paces the looks at where the backend's address leads.
type address struct {
	interval time.Duration
	next     time.Duration // zero before the first session, which is look enough
	checks   int           // in the background
}

// due reports whether to look now, and if so counts the look as made.
func (a *address) due(now time.Duration) bool {
	if now < a.next {
		return false
	}
	first := a.next == 0
	a.next = now + a.interval
	return !first
}

// watchAddress looks in the background, if it is time to.
func (f *Fleet) watchAddress(now time.Duration) {
	if f.address.checks == maxAddressChecks || !f.address.due(now) {
		return
	}
	f.address.checks++
	f.goroutines++
	go func() {
		f.Lock()
		defer f.Unlock()
		f.followAddress(f.ctx)
		f.address.checks--
		f.exited()
	}()
}

func (f *Fleet) followAddress(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, f.Terms.Trust)
	defer cancel()
	asked := f.nextSeq()
	var primary backend.ServerID
	f.Unlocked(func() { primary, _ = f.backend.Primary(ctx) }) // a failure says nothing about the sessions
	f.leaveAllBut(primary, asked)
}

// leaveAllBut gives up the links that are not on primary. Those that connected
// after it was asked for may be on a newer one still.
func (f *Fleet) leaveAllBut(primary backend.ServerID, asked uint64) {
	for l := range f.links {
		if primary != "" && l.state == Ready && l.seq < asked && l.origin.Server != primary {
			l.giveUp(errMoved, errReplaced)
		}
	}
}
