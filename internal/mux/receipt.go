package mux

import (
	"time"

	"github.com/lockkit/lockkit/backend"
	"github.com/lockkit/lockkit/internal/link"
	"github.com/lockkit/lockkit/internal/monitor"
)

// receipt is a caller's wait for round trips that prove its sessions alive.
type receipt struct {
	open   int // answers still to come
	err    error
	signal *monitor.Signal

	wantsClock bool
	// clock is the earliest reading, and so one from while every key was held.
	clock int64
}

func (r *receipt) settled() bool { return r.open == 0 }

// settle records one answer, or the failure that came in its place.
func (r *receipt) settle(err error) {
	if r.err == nil {
		r.err = err
	}
	if r.open--; r.open == 0 {
		r.signal.Notify()
	}
}

// receipts are those that one round trip will answer.
type receipts struct {
	list      []*receipt
	since     time.Duration // when the first came
	wantClock bool
}

func (rs *receipts) add(r *receipt, now time.Duration) {
	n := len(rs.list)
	if n > 0 && rs.list[n-1] == r {
		return
	}
	if n == 0 {
		rs.since = now
	}
	r.open++
	rs.list, rs.wantClock = append(rs.list, r), rs.wantClock || r.wantsClock
}

// stamp hands out a reading of the server's clock.
func (rs *receipts) stamp(clock int64, err error) {
	for _, r := range rs.list {
		switch {
		case !r.wantsClock:
		case err != nil:
			r.err = err
		case r.clock == 0 || clock < r.clock:
			r.clock = clock
		}
	}
}

func (rs *receipts) settle(err error) {
	for _, r := range rs.list {
		r.settle(err)
	}
	rs.list, rs.wantClock = emptied(rs.list), false
}

// failOverdue stops waiting for answers that have taken too long, or else
// returns when they will have. The link's lease does not bound them, since a
// heartbeat between two stalls extends it. Their releases still go out.
func (rs *receipts) failOverdue(f *link.Fleet, now time.Duration) (due time.Duration) {
	if len(rs.list) == 0 {
		return backend.Forever
	}
	if due = rs.since + f.Terms.Trust; now < due {
		return due
	}
	rs.settle(f.Silence())
	return backend.Forever
}
