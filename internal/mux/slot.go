package mux

import (
	"container/list"
	"errors"
	"fmt"

	"github.com/lockkit/lockkit/backend"
	"github.com/lockkit/lockkit/internal/keyqueue"
	"github.com/lockkit/lockkit/internal/link"
	"github.com/lockkit/lockkit/keys"
)

// slotID is the address of a request's first lock. Calls that wait in one line
// are those that pass the same slice.
type slotID *backend.Lock

// slotLine is the calls that want any one of the same locks. However many they
// are, they share one claim on each lock, and the oldest takes what is granted.
// So a waiter's cost does not depend on the number of locks.
type slotLine struct {
	users int // calls that point to it

	survey *link.Errand      // the last look at which locks other sessions have
	taken  map[keys.Key]bool // its answer

	waiters   list.List // of *Hold
	claims    []claim   // while there are waiters
	undecided int
	answered  []int // the claims that have left their queues
}

// Changed implements [keyqueue.Owner].
func (s *slotLine) Changed(c *keyqueue.Claim, was keyqueue.State) {
	state := c.State()
	if was == keyqueue.Undecided {
		s.undecided--
	}
	switch state {
	case keyqueue.Undecided:
		s.undecided++
	case keyqueue.Granted, keyqueue.Refused:
		s.answered = append(s.answered, c.Index)
		s.wakeFirst()
	case keyqueue.Blocked:
		if s.undecided == 0 {
			s.wakeAnnouncers()
		}
	default: // one that is Lost is in answered already
	}
}

func (s *slotLine) wakeFirst() {
	if first := s.waiters.Front(); first != nil {
		first.Value.(*Hold).signal.Notify()
	}
}

// wakeAnnouncers wakes those that have yet to say that they wait, which are the newest.
func (s *slotLine) wakeAnnouncers() {
	for e := s.waiters.Back(); e != nil && e.Value.(*Hold).announces; e = e.Prev() {
		e.Value.(*Hold).signal.Notify()
	}
}

// full reports whether every lock is known to be taken.
func (s *slotLine) full() bool {
	return s.waiters.Len() > 0 && s.undecided == 0 && len(s.answered) == 0
}

// takeAny takes one of the locks.
func (a *acquisition) takeAny() (index int, err error) {
	m, n := a.m, len(a.Locks)
	id := slotID(&a.Locks[0])
	s := m.slots[id]
	if s == nil {
		s = new(slotLine)
		m.slots[id] = s
	}
	s.users++
	defer func() {
		if s.users--; s.users == 0 {
			delete(m.slots, id)
		}
	}()
	index, err = a.tryEachSlot(s)
	if (waitable(err) || s.full()) && err != nil && a.patience() != keyqueue.Impatient {
		index, err = a.waitInLine(s)
	}
	if errors.Is(err, backend.ErrBusy) {
		err = fmt.Errorf("each of the %d slots is %w", n, err)
	}
	return index, err
}

// tryEachSlot tries the locks one at a time, because taking several to keep one
// would make a free slot look busy to someone else.
func (a *acquisition) tryEachSlot(s *slotLine) (int, error) {
	patient := a.patience() != keyqueue.Impatient
	var (
		taken map[keys.Key]bool
		later []int // those that have claims here, and so are unlikely
	)
	for at := 0; at < len(a.Locks)+len(later); at++ { //nolint:intrange // later grows
		if s.full() {
			return 0, s.claims[0].key.Obstacle(a.m.fleet.Now())
		}
		if patient && s.waiters.Len() > 0 {
			break
		}
		i, likely := at, at < len(a.Locks)
		if !likely {
			i = later[at-len(a.Locks)]
		} else if id := a.Locks[i].Key; a.m.table.inUse(id) || taken[id] {
			if !patient && !taken[id] {
				later = append(later, i)
			}
			continue
		}
		a.h.setClaims(a.Locks[i : i+1])
		won, err := a.Try(0, 1)
		if err != nil || won == 1 {
			return i, err
		}
		if err := a.h.claims[0].Err(); errors.Is(err, link.ErrPromoted) {
			return i, err
		}
		if taken == nil && likely && len(a.Locks) > 2 {
			if taken, err = a.surveySlots(s); err != nil {
				return i, err
			}
		}
	}
	return 0, backend.ErrBusy
}

// surveySlots asks the server which of the locks other sessions have. Calls
// that come before the question is sent share it.
func (a *acquisition) surveySlots(s *slotLine) (map[keys.Key]bool, error) {
	m, locks := a.m, a.Locks
	if s.survey == nil || s.survey.Finished() {
		taken := make(map[keys.Key]bool)
		s.taken, s.survey = taken, m.pool.submit(func(l *link.Link) error {
			s.survey = nil
			ids := make([]keys.Key, len(locks))
			for i, lock := range locks {
				ids[i] = lock.Key
			}
			entries, err := l.Inspect(ids)
			for _, e := range entries {
				taken[e.Key] = !m.table.inUse(e.Key)
			}
			return err
		})
	}
	ctx, stop := m.fleet.Lifetime.Bind(a.ctx)
	defer stop()
	taken := s.taken
	err := s.survey.Await(ctx, m.fleet.Monitor)
	if errors.Is(err, backend.ErrLost) {
		err = nil // the tries will find another session
	}
	return taken, err
}

func (a *acquisition) waitInLine(s *slotLine) (int, error) {
	f, h := a.m.fleet, a.h
	h.announces = a.Watcher != nil
	place := s.waiters.PushBack(h)
	if s.claims == nil {
		s.claims = make([]claim, len(a.Locks))
		for i := range s.claims {
			a.claimSlot(s, i)
		}
	}
	leave := func() {
		if place != nil {
			a.leaveLine(s, place)
			place = nil
		}
	}
	defer leave()
	for {
		if place == s.waiters.Front() {
			if i, found, err := a.collect(s); found {
				return i, err
			}
		}
		switch err := f.Lifetime.Admits(a.ctx); {
		case err != nil:
			return 0, err
		case a.timedUp && s.undecided == 0:
			return 0, s.claims[0].key.Obstacle(f.Now())
		case a.timedUp: // before the server has answered, which is no reason to say busy
			leave()
			return a.tryEachSlot(s)
		case h.announces && s.undecided == 0:
			h.announces = false
			f.Unlocked(func() { a.Watcher.Waiting(0) })
		default:
			a.timedUp = f.Sleep(&h.signal, a.ctx.Done(), a.timeout)
		}
	}
}

func (a *acquisition) claimSlot(s *slotLine, i int) {
	lock, patience := a.Locks[i], max(a.patience(), keyqueue.Patient)
	s.claims[i] = claim{Claim: keyqueue.Claim{Owner: s, Index: i, Mode: lock.Mode, Patience: patience}, id: lock.Key}
	a.m.table.add(&s.claims[i], a.m.fleet.Now())
}

// collect takes the line's next grant or failure, if there is one. The claim
// that brought it queues again for those behind.
func (a *acquisition) collect(s *slotLine) (i int, found bool, err error) {
	for len(s.answered) > 0 && !found {
		i, s.answered = s.answered[0], s.answered[1:]
		switch c := &s.claims[i]; c.State() {
		case keyqueue.Granted:
			a.h.setClaims(a.Locks[i : i+1])
			mine := &a.h.claims[0]
			mine.key = c.key
			c.key.Transfer(&c.Claim, &mine.Claim)
			found = true
		case keyqueue.Refused:
			found, err = true, c.Err()
		default:
		}
		if !found || s.waiters.Len() > 1 {
			a.claimSlot(s, i)
		}
	}
	return i, found, err
}

func (a *acquisition) leaveLine(s *slotLine, place *list.Element) {
	if s.waiters.Remove(place); s.waiters.Len() > 0 {
		if len(s.answered) > 0 {
			s.wakeFirst()
		}
		return
	}
	r := &a.h.receipt
	if a.h.claims[0].State() == keyqueue.Granted {
		r = nil // the winner does not wait for the rest to be given back
	}
	for now, i := a.m.fleet.Now(), 0; i < len(s.claims); i++ {
		a.m.table.drop(&s.claims[i], r, now)
	}
	s.claims, s.answered = nil, nil
}
