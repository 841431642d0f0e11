package mux

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/lockkit/lockkit/backend"
	"github.com/lockkit/lockkit/keys"
)

// interruptAfter is how long a wait is left to end by itself. One that is
// about to be granted would make an interrupt miss, and the server log it.
const interruptAfter = 10 * time.Millisecond

// maxUnescorted is the longest slice that is left to end by itself when its
// waiter has gone, which must take under two seconds.
const maxUnescorted = 1500 * time.Millisecond

// serverWait is one slice of waiting in the server's queue.
type serverWait struct {
	key   *key // nil for a Session
	lock  backend.Lock
	slice time.Duration
	// holding says that the session holds other locks, whose lease runs on.
	holding bool
	// survey asks for the key's holders if the slice goes unserved.
	survey bool
	// long says that it wants a link kept open that could interrupt it.
	long bool

	began time.Duration
	timer *time.Timer

	pid  atomic.Int64 // zero until the goroutine knows it
	cut  atomic.Bool  // nobody wants its answer
	over atomic.Bool

	// The answer.
	won     bool
	entries []backend.Entry
	seen    bool
}

func (w *serverWait) end() {
	w.over.Store(true)
	if w.timer != nil {
		w.timer.Stop()
	}
}

// setSlice gives w the length that it wants, if a link is there to interrupt
// it. One that is opened only when needed may find the pool full.
func (m *Mux) setSlice(w *serverWait, slice time.Duration) {
	w.slice, w.long = slice, slice > maxUnescorted
	if w.long && m.availableLinks() == 0 {
		w.slice = maxUnescorted
		m.grow()
	}
}

// escorting reports whether the only available link is kept for a long wait.
func (m *Mux) escorting() bool {
	return m.availableLinks() == 1 &&
		slices.ContainsFunc(m.pool.all(), func(l *link) bool { return l.wait != nil && l.wait.long })
}

// waitOnServer runs w, without m.mu.
func (l *link) waitOnServer(w *serverWait) error {
	m := l.m
	sent := m.now()
	pid, err := l.conn.PID()
	if err != nil {
		return l.answered(sent, err)
	}
	if w.pid.Store(int64(pid)); w.cut.Load() {
		return nil
	}
	sent = m.now()
	if !w.holding {
		l.expiry.Store(int64(sent + w.slice + m.terms.trust))
	}
	w.won, err = l.conn.Wait(w.lock, w.slice, 0)
	w.over.Store(true)
	// The server's lease began when the wait ended, which may have been at
	// once. After a long wait that leaves too little to hand to a holder.
	if lost(err) || m.now()-sent <= m.terms.heartbeat {
		_ = l.answered(sent, err)
	} else if err := l.renew(); lost(err) {
		return err
	}
	if err == nil && !w.won && w.survey && !w.cut.Load() {
		var failure error
		w.entries, failure = l.inspect([]keys.Key{w.lock.Key})
		w.seen = failure == nil
	}
	return err
}

// cutShort ends w early, from another link, since nobody wants its answer.
func (m *Mux) cutShort(w *serverWait) {
	if w.cut.Swap(true) {
		return
	}
	// An interrupt that comes before the wait has queued does nothing, so it repeats.
	pause := interruptAfter
	var last *errand
	w.timer = time.AfterFunc(w.began+pause-m.now(), func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		if w.over.Load() || (last != nil && last.err != nil && !lost(last.err)) {
			return
		}
		pause = min(2*pause, time.Second)
		w.timer.Reset(pause)
		if endsSoon := w.began+w.slice-m.now() <= interruptAfter; endsSoon || (last != nil && !last.finished) {
			return
		}
		last = m.submit(func(l *link) error {
			pid := int(w.pid.Load())
			if pid == 0 || w.over.Load() {
				return nil
			}
			sent := m.now()
			return l.answered(sent, l.conn.Interrupt(pid, w.lock.Key))
		})
	})
}

// finishWait takes the answer to a shared link's wait.
func (m *Mux) finishWait(l *link, now time.Duration) {
	w, j := l.wait, &l.job
	k := w.key
	w.end()
	l.wait = nil
	switch {
	case j.err != nil:
		if head := k.queue.head; head != nil && !w.cut.Load() {
			head.refuse(j.err)
		}
		m.reset(k)
	case w.won:
		l.renewSoon()
		if w.cut.Load() || !m.movesOff(l, k) {
			m.won(k, l, now)
		}
	case w.cut.Load():
		m.reset(k)
	default:
		if w.seen {
			m.observe(k, w.entries, true, now)
		}
		m.denied(k, j.seq, now)
	}
}

// renewSoon makes a heartbeat the next job. It ends the transaction that
// waited while the new holder works, rather than when it releases.
func (l *link) renewSoon() { l.renewed -= l.m.terms.heartbeat }
