package mux

import (
	"container/heap"
	"math/bits"
	"time"

	"github.com/lockkit/lockkit/backend"
	"github.com/lockkit/lockkit/keys"
)

// pollInterval grows with the time already waited, up to a bound that grows
// with the number of keys. It is a power of two, so that keys due on a
// multiple of it go out in one batch.
func pollInterval(waited time.Duration, contended int) time.Duration {
	bound := 32 * time.Millisecond * time.Duration(1+contended/500)
	ms := min(max(waited/4, time.Millisecond), bound, time.Second) / time.Millisecond
	return time.Millisecond << (bits.Len64(uint64(ms)) - 1)
}

// pollSchedule is a heap of contended keys by the time of their next poll.
type pollSchedule struct {
	keys  []*key
	timer *time.Timer
}

func (s *pollSchedule) Len() int { return len(s.keys) }
func (s *pollSchedule) Less(i, j int) bool {
	return s.keys[i].contention.due < s.keys[j].contention.due
}

func (s *pollSchedule) Swap(i, j int) {
	s.keys[i], s.keys[j] = s.keys[j], s.keys[i]
	s.keys[i].contention.pollIndex, s.keys[j].contention.pollIndex = i, j
}

func (s *pollSchedule) Push(x any) {
	k := x.(*key)
	k.contention.pollIndex = len(s.keys)
	s.keys = append(s.keys, k)
}

func (s *pollSchedule) Pop() any {
	k, _ := pop(&s.keys)
	k.contention.pollIndex = -1
	return k
}

func (s *pollSchedule) remove(k *key) {
	if c := k.contention; c != nil && c.scheduled() {
		heap.Remove(s, c.pollIndex)
	}
}

func (m *Mux) schedulePoll(k *key, now time.Duration) {
	s, c := &m.polls, k.contention
	s.remove(k)
	interval := pollInterval(now-c.since, m.contended)
	c.due = now.Truncate(interval) + interval
	heap.Push(s, k)
	switch {
	case s.timer == nil:
		s.timer = time.AfterFunc(c.due-now, m.poll)
	case c.pollIndex == 0:
		s.timer.Reset(c.due - now)
	}
}

// poll asks the server again about every key that is due.
func (m *Mux) poll() {
	m.mu.Lock()
	defer m.mu.Unlock()
	s, now := &m.polls, m.now()
	for len(s.keys) > 0 {
		k := s.keys[0]
		if k.contention.due > now {
			s.timer.Reset(k.contention.due - now)
			return
		}
		s.remove(k)
		switch {
		case k.phase == polling:
			if now >= k.contention.observed+m.terms.heartbeat {
				m.queueProbe(k)
			}
			m.queueTry(k)
		case k.phase == held && k.queue.head == nil:
			m.endContention(k)
		case k.phase == held:
			m.advance(k)
		}
	}
}

// queueProbe has a link look k up in the server's lock table.
func (m *Mux) queueProbe(k *key) {
	if !k.probing {
		k.probing = true
		if m.probes = append(m.probes, k); len(m.probes) == 1 {
			m.dispatch()
		}
	}
}

func (m *Mux) finishProbe(j *job, now time.Duration) {
	byKey := make(map[keys.Key][]backend.Entry, len(j.probed))
	for _, e := range j.entries {
		byKey[e.Key] = append(byKey[e.Key], e)
	}
	for _, k := range j.probed {
		k.probing = false
		switch {
		case k.phase == held && k.mode == backend.Shared:
			m.probedReaders(k, j, byKey[k.id], now)
		case k.phase != held && k.contention != nil && j.err == nil:
			m.observe(k, byKey[k.id], false, now)
		}
	}
}

func (m *Mux) observe(k *key, entries []backend.Entry, waited bool, now time.Duration) {
	c := k.contention
	c.observed = now
	if c.pace.observe(entries, 0, waited); c.pace.steady {
		m.setEager(k, false)
	}
}

// writerGap is how long a writer may be out of the server's queue between two slices.
const writerGap = 100 * time.Millisecond

// probedReaders lets late readers join k, unless a writer is waiting for it.
func (m *Mux) probedReaders(k *key, j *job, entries []backend.Entry, now time.Duration) {
	writer := false
	for _, e := range entries {
		writer = writer || (!e.Granted && e.Mode == backend.Exclusive)
	}
	switch {
	case j.err != nil:
		for c := k.queue.head; c != nil && c.lock.Mode == backend.Shared && c.seq < j.seq; c = k.queue.head {
			c.refuse(j.err)
		}
	case !writer && k.contention != nil && now < k.contention.writerSeen+writerGap &&
		k.queue.head != nil && k.queue.head.state == blocked:
		m.schedulePoll(k, now)
	case !writer:
		m.endContention(k)
		k.checked, k.handovers = now, 0
		m.admit(k, k.link.trusted(now))
		return
	default:
		k.queue.refuseTries(backend.Shared, j.seq)
		if head := k.queue.head; head != nil && head.patient {
			k.queue.block()
			m.beginContention(k, now).writerSeen = now
			m.schedulePoll(k, now)
		}
	}
	m.advance(k)
}

// abandonProbes lets ks ask again, after the link that had them was lost.
func (m *Mux) abandonProbes(ks []*key) {
	for _, k := range ks {
		if k.probing = false; k.phase == held {
			m.advance(k)
		}
	}
}
