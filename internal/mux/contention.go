package mux

import (
	"container/list"
	"time"
)

// loneSlice is the wait of a Mux's only link, which new work must sit out.
const loneSlice = 2 * interruptAfter

// contention is the state of a key that another session is in the way of.
type contention struct {
	since    time.Duration
	pace     pace
	observed time.Duration // when its holders were last looked at
	eager    *list.Element // its place in Mux.eager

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

// assignWait has a link wait on the server for k, if one can be spared.
//
// One link always stays out of the server's queues, to take tries. A lock won
// by waiting occupies its link, perhaps for ever, so a key with a steady
// holder also leaves a link for the keys that change hands.
func (m *Mux) assignWait(k *key, now time.Duration) bool {
	p, c := &m.pool, k.contention
	var chosen *link
	waits, available, free := 0, 0, p.budget-len(p.links)
	for _, l := range p.links {
		switch {
		case l.wait != nil:
			waits++
		case l.free():
			chosen = l
			free++
			available++
		case l.available():
			available++
		case l.state == connecting:
			free++
		}
	}
	maxWaits, minFree := max(1, p.budget-1), 1
	if c.pace.steady && p.budget > 1 {
		maxWaits, minFree = max(1, p.budget-2), 2
	}
	if waits >= maxWaits || free < minFree {
		return false
	}
	if chosen == nil || (available == 1 && m.hasWork()) {
		m.grow()
		return false
	}

	w := &serverWait{key: k, lock: k.lock(), began: now, slice: loneSlice}
	if p.budget > 1 {
		w.slice, w.survey = c.pace.slice(m.terms.slice(p.limits.DeadlockTimeout)), true
	}
	m.polls.remove(k)
	m.setEager(k, false)
	k.phase, k.link, chosen.wait = waiting, chosen, w
	chosen.rouse()
	m.dispatch() // chosen may have been woken for other work
	return true
}
