package mux

import (
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/lockkit/lockkit/backend"
)

// tick is a link's timer. It starts heartbeats and ends the lease, and so
// never waits for the link's goroutine.
func (l *link) tick() {
	m := l.m
	m.mu.Lock()
	defer m.mu.Unlock()
	if l.state == gone {
		return
	}
	now := m.now()
	if !l.trusted(now) {
		m.expire(l)
		return
	}
	next := now + m.terms.heartbeat
	if l.state == ready {
		if due := l.renewed + m.terms.heartbeat; due > now {
			next = due
		} else {
			l.rouse()
		}
		next = min(next, m.failOverdue(&l.job.confirms, l.job.confirmsSince, now), m.failOverdue(&l.confirms, l.confirmsSince, now))
		l.stalled = l.job.kind != noJob && now >= l.job.began+m.terms.heartbeat
	}
	l.timer.Reset(min(next, time.Duration(l.expiry.Load())) - now)

	m.pool.crowded = 0
	_ = m.refreshBudget() // the next link to open reports an error
	m.dispatch()
}

// failOverdue stops waiting for confirmations that have taken too long, or else
// returns when they will have. The link's expiry does not bound them, since a
// heartbeat between two stalls extends it. Their releases still go out.
func (m *Mux) failOverdue(confirms *[]*Hold, since, now time.Duration) (due time.Duration) {
	if due = since + m.terms.trust; len(*confirms) > 0 && now < due {
		return due
	}
	for _, h := range *confirms {
		h.settle(m.silence())
	}
	*confirms = emptied(*confirms)
	return backend.Forever
}

func (m *Mux) silence() error {
	return fmt.Errorf("%w: no answer from the database for %v of a %v lease", backend.ErrLost, m.terms.trust, m.terms.lease)
}

func (m *Mux) unreachable() error {
	return fmt.Errorf("no answer from the database within %v: the server is unreachable, "+
		"or every connection of the pool or pooler is in use", m.terms.connect)
}

// expire gives l up while its goroutine may be stuck in the driver.
func (m *Mux) expire(l *link) {
	cause, margin := m.silence(), time.Duration(0)
	if l.state == connecting {
		cause = m.unreachable()
		m.pool.unanswered++
	}
	if l.state == ready && l.holdsLocks() {
		margin = m.terms.lease - m.terms.trust
	}
	m.retire(l, cause)
	if l.wait != nil {
		l.wait.end()
	}
	l.stuck = true
	m.pool.stuck++
	m.remove(l, cause)
	time.AfterFunc(margin, l.abandon)
}

func (l *link) holdsLocks() bool { return l.held > 0 || (l.session != nil && len(l.session.held) > 0) }

// retire disowns everything on l, for cause, and has its goroutine close it.
// cause is nil only for a link with nothing on it.
func (m *Mux) retire(l *link, cause error) {
	was := l.state
	if was >= retired {
		return
	}
	l.state = retired
	l.rouse()
	for _, e := range l.pendingErrands() {
		e.finish(cause)
	}
	l.errands = nil
	switch {
	case l.session != nil:
		l.session.ended(cause)
	case was == connecting:
		m.connectFailed(l, cause)
	case cause != nil:
		m.disown(l, cause)
	}
	l.job.forgetCallers()
}

// disown tells l's holders first, and only then lets their keys move on.
func (m *Mux) disown(l *link, cause error) {
	j := &l.job
	var orphans []*key
	for _, k := range l.releases {
		if k.listed = false; k.holders == 0 {
			orphans = append(orphans, k)
		}
	}
	for h := m.holds; h != nil; h = h.next {
		for i := range h.claims {
			c := &h.claims[i]
			if c.state != granted || c.key.link != l {
				continue
			}
			if c.key.holders--; c.key.holders == 0 {
				orphans = append(orphans, c.key)
			}
			c.key, c.state = nil, unasked
			h.lose(cause)
		}
	}
	for _, h := range slices.Concat(j.confirms, l.confirms) {
		h.settle(cause)
	}
	for _, k := range j.freed {
		if k.phase == freeing {
			orphans = append(orphans, k)
		}
	}
	asked := j.tried
	if l.wait != nil {
		l.wait.end()
		asked = []*key{l.wait.key}
	}
	for _, k := range asked {
		// Every link may have died together, so that many retries prove nothing.
		if k.losses++; k.losses > m.config.MaxConns+1 {
			k.losses = 0
			k.queue.fail(math.MaxUint64, cause)
		}
		orphans = append(orphans, k)
	}
	l.releases, l.confirms, l.wait, l.held = nil, nil, nil, 0
	for _, k := range orphans {
		m.polls.remove(k)
		m.reset(k)
	}
	m.abandonProbes(j.probed)
}

func (h *Hold) lose(cause error) {
	if h.lost != nil {
		return
	}
	if h.lost = cause; h.active {
		h.owner.End(cause)
	}
}

// connectFailed fails the work that l was opened for, unless another link can do it.
func (m *Mux) connectFailed(l *link, cause error) {
	m.pool.openAfter = m.now() + m.terms.heartbeat
	if slices.ContainsFunc(m.pool.links, func(other *link) bool { return other.state == ready }) {
		return
	}
	m.failWork(l.seq, cause)
}

// failWork fails the shared work that was queued before seq.
func (m *Mux) failWork(seq uint64, cause error) {
	m.tries = slices.DeleteFunc(m.tries, func(k *key) bool {
		if k.queue.fail(seq, cause); k.queue.head != nil {
			return false
		}
		m.reset(k)
		return true
	})
	m.errands = slices.DeleteFunc(m.errands, func(e *errand) bool {
		if e.seq < seq {
			e.finish(cause)
		}
		return e.finished
	})
	probes := m.probes
	m.probes = nil
	m.abandonProbes(probes)
}
