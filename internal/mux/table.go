package mux

import (
	"container/list"
	"slices"
	"time"

	"github.com/lockkit/lockkit/backend"
	"github.com/lockkit/lockkit/internal/keyqueue"
	"github.com/lockkit/lockkit/internal/link"
	"github.com/lockkit/lockkit/keys"
)

// key is one key that is held or wanted in this process.
type key struct {
	keyqueue.Queue
	id   keys.Key
	want keyqueue.Want // as of the last advance

	on      *carrier // unless it is absent
	onIndex int      // in on.keys

	listed     uint8 // a bit for each Want whose workList has it
	line       *list.List
	place      *list.Element // in line
	alarm      time.Duration // or zero
	alarmIndex int
	plea       *claim // or nil
	listening  *claim // or nil
	forPleas   bool   // the key of another's pleas
	aside      bool   // in table.aside
	reserved   bool   // counted in the quota

	// leavers gave up while the key was on the wire, and want to hear that it
	// was not left held.
	leavers []*receipt
}

func (k *key) lock() backend.Lock { return backend.Lock{Key: k.id, Mode: k.Mode()} }

// claim is a keyqueue.Claim that knows its key.
type claim struct {
	keyqueue.Claim
	id  keys.Key
	key *key // once it has been added
}

func (c *claim) lock() backend.Lock { return backend.Lock{Key: c.id, Mode: c.Mode} }

// table is the keys in use, and the work that they want from whichever link is free.
type table struct {
	fleet *link.Fleet
	keys  map[keys.Key]*key
	// unlisted gives each claim a key of its own, for a stub that grants everything.
	unlisted bool
	aside    []*key // those that have been unused since the last sweep
	pleas    int    // the keys that have one

	tries, looks workList
	waits        waitLine
	alarms       alarms
	dispatch     func(now time.Duration)
}

func (t *table) inUse(id keys.Key) bool {
	k := t.keys[id]
	return k != nil && k.InUse()
}

// add queues c.
func (t *table) add(c *claim, now time.Duration) {
	k := t.keys[c.id]
	if k == nil {
		k = &key{id: c.id}
		if !t.unlisted {
			t.keys[c.id] = k
		}
	}
	c.key = k
	k.Add(&c.Claim, now)
	t.advance(k, now)
}

// drop ends c, whether it is queued or granted. r, unless nil, stays open until
// the server has confirmed that nothing is held for c.
func (t *table) drop(c *claim, r *receipt, now time.Duration) {
	state, k := c.State(), c.key
	if state != keyqueue.Granted && !state.Queued() {
		return
	}
	k.Drop(&c.Claim)
	if state == keyqueue.Granted && r != nil {
		k.on.confirm(r, now)
	}
	t.left(k, r, now)
}

// refuse is drop for a blocked claim whose time is up.
func (t *table) refuse(c *claim, r *receipt, now time.Duration) {
	c.key.Refuse(&c.Claim, c.key.Obstacle(now))
	t.left(c.key, r, now)
}

func (t *table) left(k *key, r *receipt, now time.Duration) {
	if r != nil && k.Head() == nil && onWire(k) {
		r.open++
		k.leavers = append(k.leavers, r)
	}
	t.advance(k, now)
}

func onWire(k *key) bool { return k.Phase() == keyqueue.Trying || k.Phase() == keyqueue.Waiting }

// advance follows every change to k, and lists k for whatever it now wants.
func (t *table) advance(k *key, now time.Duration) {
	if k.on != nil && k.Phase() == keyqueue.Absent {
		k.on.unload(k)
	}
	if k.listening != nil && now >= k.alarm {
		k.heed(now)
	}
	var wake time.Duration
	k.want, wake = k.Next(now, k.on != nil && k.on.Trusted(now))
	t.alarms.set(t, k, wake, now)
	if len(k.leavers) > 0 && !onWire(k) {
		settleLeavers(k, now)
	}
	if k.plea != nil && k.Contest() == nil {
		t.setPlea(k, false, now)
	}
	if k.listening != nil || k.want == keyqueue.Listen {
		t.listen(k, now)
	}
	news := t.waits.update(k)
	switch k.want {
	case keyqueue.Try:
		news = t.tries.add(k)
	case keyqueue.Look:
		news = t.looks.add(k)
	case keyqueue.Release:
		k.on.releases.add(k)
		k.on.Rouse()
	case keyqueue.Interrupt:
		k.on.CutShort(true)
	case keyqueue.Unused:
		t.setAside(k, now)
	case keyqueue.Wait, keyqueue.Listen, keyqueue.Nothing:
	}
	if news {
		t.dispatch(now)
	}
}

// uncongest ends the back-off of every key's polls.
func (t *table) uncongest(now time.Duration) {
	for _, k := range slices.Collect(t.waits.ready) {
		if k.Contest().BacksOff() {
			k.Uncongested(now)
			t.advance(k, now)
		}
	}
}

func settleLeavers(k *key, now time.Duration) {
	for _, r := range k.leavers {
		if k.want == keyqueue.Release {
			k.on.confirm(r, now)
		}
		r.settle(nil)
	}
	k.leavers = nil
}

// setAside follows k's last claim. k stays in the table until the next sweep,
// which spares a key that is used again and again its making, and keeps its turn.
func (t *table) setAside(k *key, now time.Duration) {
	if k.reserved {
		k.reserved = false
		t.fleet.Quota.Return(1)
	}
	switch {
	case k.aside:
	case len(t.aside) >= maxAside && !k.Remembers(now):
		t.forget(k)
	default:
		if k.aside, t.aside = true, append(t.aside, k); len(t.aside) == 1 {
			t.fleet.After(sweepEvery, t.sweep)
		}
	}
}

func (t *table) sweep(now time.Duration) {
	aside := t.aside
	t.aside = nil
	for _, k := range aside {
		switch k.aside = false; {
		case k.want != keyqueue.Unused:
		case k.Remembers(now):
			t.setAside(k, now)
		default:
			t.forget(k)
		}
	}
}

func (t *table) forget(k *key) {
	if t.keys[k.id] == k {
		delete(t.keys, k.id)
	}
}

// reserve counts k against the quota, or refuses the claims that do not fit.
// It is left until k is tried, because only a session can tell the default limit.
func (t *table) reserve(k *key) bool {
	for c := k.Head(); c != nil && !k.reserved; c = k.Head() {
		var err error
		if h, isHold := c.Owner.(*Hold); k.forPleas || isHold && h.size == 0 {
			return true
		} else if isHold {
			err = t.fleet.Quota.Fits(h.size)
		}
		if err == nil {
			err = t.fleet.Quota.Reserve(1)
		}
		if k.reserved = err == nil; !k.reserved {
			k.Refuse(c, err)
		}
	}
	return k.reserved
}
