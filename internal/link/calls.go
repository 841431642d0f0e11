package link

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/lockkit/lockkit/backend"
	"github.com/lockkit/lockkit/keys"
)

// The calls in this file are made only on the link's goroutine. Each returns
// the cause of the link's retirement if that came before its answer.

var errRetired = errors.New("the connection was given back")

// call makes one round trip, and accounts for it in the lease.
func (l *Link) call(roundTrip func() error) error {
	sent, err := l.send(roundTrip)
	return l.answered(sent, err)
}

func (l *Link) send(roundTrip func() error) (sent time.Duration, err error) {
	if l.state != Ready {
		return 0, nil
	}
	sent = l.fleet.Now()
	l.called = sent
	l.fleet.Unlock()
	err = roundTrip()
	l.fleet.Lock()
	l.called = 0
	if errors.Is(err, backend.ErrLost) {
		l.Retire(err)
	}
	return sent, err
}

func (l *Link) answered(sent time.Duration, err error) error {
	if l.state == Ready {
		// The answer may itself be too old, with the timer not yet run.
		if l.lease.Answered(sent); !l.lease.Trusted(l.fleet.Now()) {
			l.Expire()
		}
	}
	if l.state != Ready {
		return cmp.Or(l.cause, errRetired)
	}
	return err
}

func (l *Link) renew() error {
	l.lease.Renewing(l.fleet.Now())
	return l.call(l.conn.Renew)
}

// Apply is [backend.Conn.Apply].
func (l *Link) Apply(release, try []backend.Lock, granted []bool) error {
	return l.call(func() error { return l.conn.Apply(release, try, granted) })
}

// Inspect is [backend.Conn.Inspect].
func (l *Link) Inspect(ks []keys.Key) (entries []backend.Entry, err error) {
	err = l.call(func() (err error) {
		entries, err = l.conn.Inspect(ks)
		return err
	})
	return entries, err
}

// Clock is [backend.Conn.Clock].
func (l *Link) Clock() (micros int64, err error) {
	err = l.call(func() (err error) {
		micros, err = l.conn.Clock()
		return err
	})
	return micros, err
}

// PID is [backend.Conn.PID]. It may not reach the server, so it renews nothing.
func (l *Link) PID() (pid int, err error) {
	_, err = l.send(func() (err error) {
		pid, err = l.conn.PID()
		return err
	})
	if l.state != Ready {
		return 0, cmp.Or(l.cause, errRetired)
	}
	return pid, err
}

// Deaths says which sessions have died, and when their work should have stopped.
type Deaths struct {
	pids      []int
	unknown   bool // so any of them may have
	graceEnds time.Duration
}

// Among returns when the grace ends if one of rivals has died, and otherwise zero.
func (d Deaths) Among(rivals []backend.Entry) time.Duration {
	if slices.ContainsFunc(rivals, func(e backend.Entry) bool { return d.unknown || slices.Contains(d.pids, e.PID) }) {
		return d.graceEnds
	}
	return 0
}

// Deaths asks whether any of rivals has ended without a release.
func (l *Link) Deaths(rivals []backend.Entry) (d Deaths) {
	if len(rivals) == 0 || l.fleet.Grace == 0 {
		return d
	}
	err := l.call(func() (err error) {
		d.pids, err = l.conn.Died(rivals)
		return err
	})
	d.unknown, d.graceEnds = err != nil, l.fleet.Now()+l.fleet.Grace
	return d
}
