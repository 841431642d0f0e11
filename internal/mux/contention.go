package mux

import (
	"container/list"
	"time"
)

// loneSlice is the wait of a Mux's only link, which new work must sit out.
const loneSlice = 2 * interruptAfter

// contention is the state of a key that another session is in the way of.
type contention struct {
	since         time.Duration
	pace          pace
	observed      time.Duration // when its holders were last looked at
	writerSeen    time.Duration // when a probe last showed a writer waiting
	eager         *list.Element // its place in Mux.eager
	moved, moving bool          // see movesOff

	due       time.Duration // of its next poll
	pollIndex int           // in the schedule, or -1
}

func (c *contention) scheduled() bool { return c.pollIndex >= 0 }

func (m *Mux) beginContention(k *key, now time.Duration) *contention {
	if k.contention == nil {
		k.contention = &contention{since: now, observed: now, pollIndex: -1}
		m.contended++
	}
	return k.contention
}

func (m *Mux) endContention(k *key) {
	if k.contention != nil {
		m.polls.remove(k)
		m.setEager(k, false)
		k.contention = nil
		m.contended--
	}
}

func (m *Mux) setEager(k *key, eager bool) {
	switch c := k.contention; {
	case eager && c.eager == nil:
		c.eager = m.eager.PushBack(k)
	case !eager && c.eager != nil:
		m.eager.Remove(c.eager)
		c.eager = nil
	}
}

// contend finds a polling key a link to wait on, or else its next poll.
func (m *Mux) contend(k *key, now time.Duration) {
	c := m.beginContention(k, now)
	m.setEager(k, !c.pace.steady)
	m.assignWaits(now)
	if c.pace.steady && m.eager.Len() == 0 {
		m.assignWait(k, now)
	}
	if k.phase == polling {
		m.schedulePoll(k, now)
	}
}

// assignWaits gives free links to the keys that have wanted one longest.
func (m *Mux) assignWaits(now time.Duration) {
	for e := m.eager.Front(); e != nil; {
		k := e.Value.(*key)
		e = e.Next()
		if k.phase == polling && !m.assignWait(k, now) {
			return
		}
	}
}

// census counts the links that wait, and those that are free or could be opened.
func (m *Mux) census() (waits, spare int, free *link) {
	spare = m.pool.budget - len(m.pool.links)
	for _, l := range m.pool.links {
		switch {
		case l.wait != nil:
			waits++
		case l.free():
			free = l
			spare++
		case l.state == connecting:
			spare++
		}
	}
	return waits, spare, free
}

// assignWait has a link wait on the server for k, if one can be spared. One
// link always stays out of the server's queues, to take tries.
func (m *Mux) assignWait(k *key, now time.Duration) bool {
	p := &m.pool
	waits, spare, chosen := m.census()
	if waits >= max(1, p.budget-1) || spare < 1 {
		return false
	}
	if chosen == nil || (m.hasWork() && m.availableLinks() == 1) || (waits > 0 && m.escorting()) {
		m.grow()
		return false
	}

	w := &serverWait{key: k, lock: k.lock(), began: now, slice: loneSlice, survey: p.budget > 1}
	m.polls.remove(k)
	m.setEager(k, false)
	k.phase, k.link, chosen.wait = waiting, chosen, w
	if p.budget > 1 {
		m.setSlice(w, k.contention.pace.slice(m.terms.slice(p.limits.DeadlockTimeout)))
	}
	chosen.rouse()
	m.dispatch() // chosen may have been woken for other work
	return true
}

// movesOff gives back a key that l has just won, if it should be tried on
// another link instead, and reports whether it did.
//
// A key that had a steady holder is likely to be kept as long here, and on the
// last free link it would leave every other key to poll. It moves only once:
// if someone else takes it meanwhile, it changes hands after all.
func (m *Mux) movesOff(l *link, k *key) bool {
	c := k.contention
	if _, spare, _ := m.census(); !c.pace.steady || c.moved || spare > 1 || m.availableLinks() < 2 {
		return false
	}
	c.moved, c.moving = true, true
	k.phase, k.handovers = held, maxHandovers
	l.held++
	l.release(k)
	return true
}
