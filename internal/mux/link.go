package mux

import (
	"context"
	"errors"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/lockkit/lockkit/backend"
	"github.com/lockkit/lockkit/keys"
)

type linkState uint8

const (
	connecting linkState = iota
	ready
	// retired: its locks are disowned, and its goroutine is closing the session.
	retired
	// gone: closed, or given up as stuck.
	gone
)

// link is one server session, and the goroutine that makes every call on it.
type link struct {
	m       *Mux
	session *Session // its one owner, or nil if it is shared
	ctx     context.Context
	abandon context.CancelFunc
	wake    chan struct{}
	// expiry is when the session stops being trusted, on m's clock. The
	// goroutine moves it and the timer reads it.
	expiry atomic.Int64

	// The goroutine's own.
	conn    backend.Conn
	failure error // the call that showed the session lost

	state   linkState
	result  error // of closing it, once gone
	stuck   bool  // gone while its goroutine was still in the driver
	opening bool  // has one of pool.openings
	seq     uint64
	opened  time.Duration
	renewed time.Duration // when the last heartbeat was sent
	used    time.Duration // when it last did more than that
	timer   *time.Timer
	asleep  bool
	stalled bool // its job has outlasted a heartbeat

	held          int // keys, including those whose release is on the wire
	releases      []*key
	confirms      []*Hold
	confirmsSince time.Duration // when the first of them came
	errands       []*errand     // a Session's calls
	wait          *serverWait   // assigned or in progress
	job           job
}

func (l *link) trusted(now time.Duration) bool { return int64(now) < l.expiry.Load() }

func (l *link) rouse() {
	if l.asleep {
		l.asleep = false
		l.wake <- struct{}{}
	}
}

// release lists k for the next batch, which frees it if it still has no holder.
func (l *link) release(k *key) {
	if !k.listed {
		k.listed = true
		l.releases = append(l.releases, k)
		l.rouse()
	}
}

// confirm keeps h unsettled until the next batch is answered.
func (l *link) confirm(h *Hold) {
	if n := len(l.confirms); n == 0 || l.confirms[n-1] != h {
		if n == 0 {
			l.confirmsSince = l.m.now()
		}
		h.unsettled++
		l.confirms = append(l.confirms, h)
		l.rouse()
	}
}

// run is the link's goroutine. refusal, unless nil, is why it must not connect.
func (l *link) run(refusal error) {
	m := l.m
	err := refusal
	if err == nil {
		l.conn, err = m.backend.Connect(l.ctx, m.terms.lease)
	}
	connected := err == nil

	m.mu.Lock()
	defer m.mu.Unlock()
	if connected {
		m.connected(l)
		l.serve()
		stuck := l.stuck
		m.unlocked(func() {
			if stuck {
				<-l.ctx.Done() // closing now would cut short the holders' time to stop
			}
			err = l.conn.Close()
		})
	} else {
		m.retire(l, err)
		err = nil
	}
	m.exited(l, err)
}

// serve does jobs until the link is retired.
func (l *link) serve() {
	m := l.m
	for l.state == ready {
		if !l.take(m.now()) {
			if l.state != ready {
				return
			}
			l.asleep = true
			m.mu.Unlock()
			<-l.wake
			m.mu.Lock()
			continue
		}
		m.mu.Unlock()
		l.perform()
		m.mu.Lock()
		now := m.now()
		l.gather(l.finish(now), now)
	}
}

// pending counts the calls that l's next batch would serve.
func (l *link) pending() int { return len(l.m.tries) + len(l.confirms) }

// gather gives the callers just woken a moment to join the next batch, which
// would otherwise split in two.
func (l *link) gather(woken int, since time.Duration) {
	const maxYields, maxPause = 4, 30 * time.Microsecond
	m, expected := l.m, woken+l.pending()
	for yields := 0; expected > 1 && l.pending() < expected && yields < maxYields; yields++ {
		if yields > 0 && m.now()-since > maxPause {
			return
		}
		m.unlocked(runtime.Gosched)
	}
}

func lost(err error) bool { return errors.Is(err, backend.ErrLost) }

// answered notes the outcome of a call that was sent at the given time.
func (l *link) answered(sent time.Duration, err error) error {
	if lost(err) {
		l.failure = err
	} else {
		l.expiry.Store(int64(sent + l.m.terms.trust))
	}
	return err
}

func (l *link) apply(release, try []backend.Lock, granted []bool) error {
	sent := l.m.now()
	return l.answered(sent, l.conn.Apply(release, try, granted))
}

func (l *link) renew() error {
	sent := l.m.now()
	return l.answered(sent, l.conn.Renew())
}

func (l *link) inspect(ks []keys.Key) ([]backend.Entry, error) {
	sent := l.m.now()
	entries, err := l.conn.Inspect(ks)
	return entries, l.answered(sent, err)
}
