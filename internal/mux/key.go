package mux

import (
	"time"

	"github.com/lockkit/lockkit/backend"
	"github.com/lockkit/lockkit/keys"
)

// phase is what the server knows of a key. See the package comment.
type phase uint8

const (
	idle phase = iota
	queued
	trying
	waiting
	polling
	held
	freeing
)

// key is the state of one key that is held or wanted in this process.
type key struct {
	id    keys.Key
	queue queue
	phase phase
	mode  backend.Mode // as held, or as last asked for
	link  *link        // while held or waiting

	holders   int
	checked   time.Duration // when the server last showed that no one else should go first
	handovers int           // grants since then

	reserved bool // counted in the quota
	listed   bool // in link.releases
	probing  bool // in Mux.probes, or in a probe on the wire
	losses   int  // sessions that ended in a row while asking for it

	// leavers gave up while the key was on the wire, and want to hear that it
	// was not left held.
	leavers []*Hold
	// contention is set while another session holds the key, or a writer
	// elsewhere keeps new readers out.
	contention *contention
}

func (k *key) lock() backend.Lock { return backend.Lock{Key: k.id, Mode: k.mode} }

// enqueue puts c in its key's queue. A reader that joins goes past the queue:
// a writer in it would be waiting for the reader's own ancestor.
func (m *Mux) enqueue(c *claim, patient, joins bool) {
	k := m.keys[c.lock.Key]
	if k == nil {
		var ok bool
		if k, ok = pop(&m.spareKeys); !ok {
			k = new(key)
		}
		k.id = c.lock.Key
		if !m.grantsAll {
			m.keys[k.id] = k
		}
	}
	c.key, c.state, c.patient, c.seq, c.err = k, undecided, patient, m.seq, nil
	c.hold.queued++
	switch {
	case joins && k.phase == held && k.mode == backend.Shared && k.holders > 0:
		k.queue.push(c)
		c.grant()
		return
	case joins && patient && k.queue.head != nil:
		k.queue.pushFront(c)
	default:
		k.queue.push(c)
	}
	m.advance(k)
}

// refuseAfter refuses c with err if it is still blocked after d.
func (m *Mux) refuseAfter(d time.Duration, c *claim, err error) *time.Timer {
	return time.AfterFunc(d, func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		if k := c.key; c.state == blocked {
			c.refuse(err)
			m.advance(k)
		}
	})
}

// drop ends c, whether it is queued or granted. With settle, its Hold stays
// unsettled until the server has confirmed that nothing is held for it.
func (m *Mux) drop(c *claim, settle bool) {
	k := c.key
	switch {
	case c.state == granted:
		k.holders--
		if settle {
			k.link.confirm(c.hold)
		}
	case c.queued():
		c.dequeue(unasked)
		if settle && k.queue.head == nil && (k.phase == trying || k.phase == waiting) {
			k.leavers = append(k.leavers, c.hold)
			c.hold.unsettled++
		}
	default:
		return
	}
	c.key, c.state = nil, unasked
	m.advance(k)
}

// advance does whatever k's queue now calls for. It follows every change to k,
// and may recycle k.
func (m *Mux) advance(k *key) {
	head := k.queue.head
	stillWanted := head != nil && head.patient && head.lock.Mode == k.mode
	switch k.phase {
	case idle:
		if head == nil {
			m.forget(k)
		} else {
			m.queueTry(k)
		}
	case polling:
		if stillWanted {
			k.queue.block()
			return
		}
		m.polls.remove(k)
		k.phase = idle
		m.advance(k)
	case waiting:
		switch w := k.link.wait; {
		case !stillWanted:
			m.cutShort(w)
		case !w.cut.Load():
			k.queue.block()
		}
	case held:
		m.admit(k, false)
	case queued, trying, freeing:
		// A link will take the next step.
	}
}

func (m *Mux) queueTry(k *key) {
	k.phase = queued
	if m.tries = append(m.tries, k); len(m.tries) == 1 {
		m.dispatch()
	}
}

// admit grants a held key to as many claims as may have it, and releases it if
// that leaves it with no holder. justChecked says that the server has just answered.
func (m *Mux) admit(k *key, justChecked bool) {
	var now time.Duration
	for c := k.queue.head; c != nil; c = k.queue.head {
		if k.holders > 0 && c.lock.Mode.Conflicts(k.mode) {
			if c.patient {
				k.queue.block()
				return
			}
			c.refuse(backend.ErrBusy)
			continue
		}
		if now == 0 && !justChecked {
			now = m.now()
		}
		if c.lock.Mode == k.mode && (justChecked || k.mayHandOver(now)) {
			c.grant()
			continue
		}
		if k.holders == 0 {
			break
		}
		// A late reader: only the server knows whether a writer is waiting.
		if c.state == blocked && k.contention != nil && k.contention.scheduled() {
			k.queue.block()
		} else {
			m.queueProbe(k)
		}
		return
	}
	if k.holders == 0 {
		k.link.release(k)
	}
}

func (k *key) mayHandOver(now time.Duration) bool {
	return now < k.checked+handoverWindow && k.handovers < maxHandovers && k.link.trusted(now)
}

// won records that l now holds k.
func (m *Mux) won(k *key, l *link, now time.Duration) {
	m.endContention(k)
	k.phase, k.link, k.checked, k.handovers, k.losses = held, l, now, 0, 0
	l.held++
	m.admit(k, true)
	if k.holders == 0 {
		for _, h := range k.leavers {
			l.confirm(h)
		}
	}
	k.settleLeavers()
}

// denied records the server's "no" to the question sent at seq.
func (m *Mux) denied(k *key, seq uint64, now time.Duration) {
	k.losses = 0
	k.queue.refuseTries(k.mode, seq)
	if head := k.queue.head; head == nil || !head.patient || head.lock.Mode != k.mode {
		m.reset(k)
		return
	}
	k.settleLeavers()
	k.phase, k.link = polling, nil
	k.queue.block()
	m.contend(k, now)
}

// reset records that the server neither holds k nor is being asked for it.
func (m *Mux) reset(k *key) {
	k.settleLeavers()
	k.phase, k.link = idle, nil
	m.advance(k)
}

func (k *key) settleLeavers() {
	for _, h := range k.leavers {
		h.settle(nil)
	}
	k.leavers = nil
}

func (m *Mux) forget(k *key) {
	m.endContention(k)
	if k.reserved {
		m.quota.used--
	}
	delete(m.keys, k.id)
	if !k.probing { // a probe still points to it
		*k = key{}
		pushSpare(&m.spareKeys, k)
	}
}
