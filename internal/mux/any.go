package mux

import (
	"errors"

	"github.com/lockkit/lockkit/backend"
	"github.com/lockkit/lockkit/keys"
)

// takeAny takes one of the locks. It tries them one at a time, because taking
// several to keep one would make a free slot look busy to someone else.
func (a *acquisition) takeAny() (int, error) {
	var taken map[keys.Key]bool // by other sessions
	tried := make([]bool, len(a.Locks))
	// First the keys that nobody here has a claim on: they are the likely ones.
	for _, claimedToo := range []bool{false, true} {
		for i, l := range a.Locks {
			claimed := a.m.keys[l.Key] != nil
			if tried[i] || (claimed && !claimedToo) || taken[l.Key] {
				continue
			}
			if claimed && a.Wait > 0 {
				return a.waitForAny()
			}
			tried[i] = true
			a.h.setClaims(a.Locks[i : i+1]) // one claim, however many locks there are
			won, err := a.try(0, 1)
			if err != nil || won == 1 {
				return i, err
			}
			if taken == nil && !claimed && len(a.Locks) > 2 {
				if taken, err = a.survey(); err != nil {
					return i, err
				}
			}
		}
	}
	if a.Wait == 0 {
		return 0, backend.ErrBusy
	}
	return a.waitForAny()
}

// survey asks the server which of the locks other sessions hold.
func (a *acquisition) survey() (map[keys.Key]bool, error) {
	var ks []keys.Key
	for _, l := range a.Locks {
		if a.m.keys[l.Key] == nil {
			ks = append(ks, l.Key)
		}
	}
	taken := make(map[keys.Key]bool)
	if len(ks) == 0 {
		return taken, nil
	}
	e := a.m.submit(func(l *link) error {
		entries, err := l.inspect(ks)
		for _, entry := range entries {
			taken[entry.Key] = true
		}
		return err
	})
	if err := a.m.awaitErrand(a.ctx, e); errors.Is(err, backend.ErrLost) {
		return map[keys.Key]bool{}, nil // the tries will find another session
	} else if err != nil {
		return nil, err
	}
	return taken, nil
}

// waitForAny queues for every lock and keeps the first that comes. Each queue
// then does its usual work: local order, hand-over, and a turn on the server.
func (a *acquisition) waitForAny() (int, error) {
	h := a.h
	h.setClaims(a.Locks)
	h.needsOne = true
	defer func() { h.needsOne = false }()
	asked := 0
	for asked < len(a.Locks) {
		asked++
		if a.enqueue(asked-1, true).state == granted {
			break
		}
	}
	for {
		winner, failure := -1, error(nil)
		for i := range h.claims[:asked] {
			switch c := &h.claims[i]; {
			case c.state == granted && winner < 0:
				winner = i
			case c.state == refused && !errors.Is(c.err, backend.ErrBusy):
				failure = c.err
			}
		}
		switch {
		case winner >= 0:
			for i := range h.claims[:asked] {
				if i != winner {
					a.m.drop(&h.claims[i], false)
				}
			}
			return winner, nil
		case failure != nil || h.lost != nil:
			return 0, failure // after a loss the caller starts again
		case h.queued == 0:
			return 0, backend.ErrBusy
		}
		if err := a.await(0, asked); err != nil {
			return 0, err
		}
	}
}
