package memory

import (
	"cmp"
	"container/list"
	"maps"
	"slices"
	"time"

	"github.com/lockkit/lockkit/backend"
	"github.com/lockkit/lockkit/keys"
)

// policy tells the fake from the two stubs.
type policy uint8

const (
	followRules policy = iota
	grantAll
	grantNone
)

// table is one server's locks. It never blocks. Each key has one queue, with
// PostgreSQL's rules:
//
//  1. A request is granted at once if its session already holds that mode, or
//     if it conflicts with no other session's lock and with no waiter.
//  2. Otherwise it joins the tail, except that a holder's request goes ahead
//     of the waiters that the holder blocks.
//  3. After a release, or when a waiter leaves, every waiter that conflicts
//     with no holder and no earlier waiter is granted.
//  4. A waiter looks for a deadlock once, after the deadlock timeout. A cycle
//     due only to queue order is reordered. The victim of a true cycle keeps
//     its session locks. Of two readers that both upgrade, the second fails at once.
//  5. Session locks last until they are released or the session ends.
//     Transaction locks last until their transaction or savepoint ends.
type table struct {
	policy   policy
	locks    map[keys.Key]*lock // only keys with a holder or a waiter
	requests uint64             // how many there have been
}

// lock is one key's holders and queue. The head of the queue always conflicts
// with a holder, which spares every operation a walk along it.
type lock struct {
	key     keys.Key
	holders map[*session]perMode // how many times each took it
	held    perMode              // sessions that hold it
	wanted  perMode              // sessions in the queue
	queue   list.List            // of *waiter
}

// perMode is a count for each [backend.Mode].
type perMode [2]int

func (c perMode) conflicts(m backend.Mode) bool {
	return c[backend.Exclusive] > 0 || m == backend.Exclusive && c[backend.Shared] > 0
}

// waiter is a session's place in a queue.
type waiter struct {
	session *session
	lock    *lock
	mode    backend.Mode
	since   time.Time
	place   *list.Element

	left    chan struct{} // closed on leaving the queue
	granted bool
}

// holds reports whether s holds key, in any mode.
func (t *table) holds(s *session, key keys.Key) bool {
	_, ok := s.locks[t.locks[key]]
	return ok
}

// try grants l to s if that takes no wait.
func (t *table) try(s *session, l backend.Lock) (bool, error) {
	if t.policy != followRules {
		return t.policy == grantAll, nil
	}
	if t.locks[l.Key] == nil && len(t.locks) >= tableSize {
		return false, errTableFull
	}
	t.requests++
	s.request = t.requests
	k := t.lockFor(l.Key)
	if k.holders[s][l.Mode] == 0 && (k.wanted.conflicts(l.Mode) || k.heldAgainst(s, l.Mode)) {
		return false, nil
	}
	k.grant(s, l.Mode)
	return true, nil
}

// enqueue queues s for l after a refused try. A holder may be granted at once.
func (t *table) enqueue(s *session, l backend.Lock, since time.Time) (*waiter, error) {
	k := t.lockFor(l.Key)
	w := &waiter{session: s, lock: k, mode: l.Mode, since: since, left: make(chan struct{})}
	if _, isHolder := k.holders[s]; !isHolder {
		w.place = k.queue.PushBack(w)
	} else {
		if head := k.head(); head != nil && k.holders[head.session].conflicts(l.Mode) {
			return nil, errDeadlock
		}
		w.place = k.queue.PushFront(w)
	}
	k.wanted[l.Mode]++
	s.waiting = w
	t.settle(k)
	return w, nil
}

// withdraw takes s out of the queue that it is in, if any.
func (t *table) withdraw(s *session) {
	if w := s.waiting; w != nil {
		w.leave()
		t.settle(w.lock)
	}
}

// release undoes one grant of each of locks to s.
func (t *table) release(s *session, locks ...backend.Lock) {
	for _, l := range locks {
		if k := t.locks[l.Key]; k != nil && k.holders[s][l.Mode] > 0 {
			counts := k.holders[s]
			counts[l.Mode]--
			k.setHolds(s, counts)
			t.settle(k)
		}
	}
}

// releaseAll leaves s with no lock and no place in a queue.
func (t *table) releaseAll(s *session) {
	t.withdraw(s)
	for k := range s.locks {
		k.setHolds(s, perMode{})
		t.settle(k)
	}
}

// settle grants k to the waiters whose turn it is, and forgets it if unused.
// Whoever stands behind a blocked waiter conflicts with it or with its blocker.
func (t *table) settle(k *lock) {
	for w := k.head(); w != nil; w = k.head() {
		if t.policy == grantNone || k.heldAgainst(w.session, w.mode) {
			return
		}
		k.grant(w.session, w.mode)
		w.granted = true
		w.leave()
	}
	if len(k.holders) == 0 {
		delete(t.locks, k.key)
	}
}

func (t *table) lockFor(key keys.Key) *lock {
	k := t.locks[key]
	if k == nil {
		k = &lock{key: key, holders: map[*session]perMode{}}
		t.locks[key] = k
	}
	return k
}

// heldAgainst reports whether a session other than s holds k in conflict with m.
func (k *lock) heldAgainst(s *session, m backend.Mode) bool {
	others := k.held
	for mode, n := range k.holders[s] {
		others[mode] -= min(n, 1)
	}
	return others.conflicts(m)
}

func (k *lock) grant(s *session, m backend.Mode) {
	counts := k.holders[s]
	counts[m]++
	k.setHolds(s, counts)
}

func (k *lock) setHolds(s *session, counts perMode) {
	for mode, before := range k.holders[s] {
		k.held[mode] += min(counts[mode], 1) - min(before, 1)
	}
	if counts == (perMode{}) {
		delete(k.holders, s)
		delete(s.locks, k)
		return
	}
	k.holders[s] = counts
	s.locks[k] = cmp.Or(s.locks[k], s.request)
}

// holdersInOrder lists the holders by when they asked. PostgreSQL searches for
// cycles in that order, which decides how it rearranges a queue.
func (k *lock) holdersInOrder() []*session {
	return slices.SortedFunc(maps.Keys(k.holders), func(a, b *session) int { return cmp.Compare(a.locks[k], b.locks[k]) })
}

func (k *lock) head() *waiter {
	if front := k.queue.Front(); front != nil {
		return front.Value.(*waiter)
	}
	return nil
}

func (k *lock) waiters() []*waiter {
	all := make([]*waiter, 0, k.queue.Len())
	for e := k.queue.Front(); e != nil; e = e.Next() {
		all = append(all, e.Value.(*waiter))
	}
	return all
}

func (w *waiter) leave() {
	w.lock.queue.Remove(w.place)
	w.lock.wanted[w.mode]--
	w.session.waiting = nil
	close(w.left)
}
