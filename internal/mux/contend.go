package mux

import (
	"slices"
	"time"

	"github.com/lockkit/lockkit/backend"
	"github.com/lockkit/lockkit/internal/contest"
	"github.com/lockkit/lockkit/internal/keyqueue"
	"github.com/lockkit/lockkit/internal/link"
	"github.com/lockkit/lockkit/internal/sidekey"
	"github.com/lockkit/lockkit/keys"
)

// A carrier's jobs for keys that other sessions are in the way of. Each
// returns how many callers to make way for afterwards.

// runLook lists the holders and waiters of every key that wants it, and asks
// what became of the sessions that are no longer among them.
func (c *carrier) runLook(now time.Duration) (woken int) {
	t := c.pool.table
	var ids []keys.Key
	t.looks.take(func(k *key) {
		k.Looking()
		t.advance(k, now)
		c.looking, ids = append(c.looking, k), append(ids, k.id)
	})
	if len(ids) == 0 {
		c.end()
		return 0
	}
	pleas := len(ids) <= maxPleaLooks
	for _, k := range c.looking {
		if pleas {
			ids = append(ids, sidekey.Plea(k.id))
		}
	}
	c.begin(lookJob, now)
	entries, err := c.Inspect(ids)
	byKey := make(map[keys.Key][]backend.Entry, len(ids))
	for _, e := range entries {
		byKey[e.Key] = append(byKey[e.Key], e)
	}
	departed := func(k *key) []backend.Entry {
		if k.Contest() == nil || err != nil {
			return nil
		}
		return k.Contest().Departed(byKey[k.id])
	}
	var suspects []backend.Entry
	for _, k := range c.looking {
		suspects = append(suspects, departed(k)...)
	}
	deaths := c.Deaths(suspects)
	if !c.Ready() {
		return 0
	}
	now = c.end()
	pinned := c.pool.pinned(now)
	for i, k := range c.looking {
		seen := pleas && slices.ContainsFunc(byKey[ids[len(c.looking)+i]], contest.IsPlea)
		if err != nil {
			k.LookFailed(err, 0)
		} else {
			k.Mourn(deaths.Among(departed(k)))
			k.Looked(byKey[k.id], seen, now)
		}
		if k.Contest() != nil && err == nil && k.Phase() == keyqueue.Absent {
			// A standby is quiet, and readers that see a plea take it for a writer's.
			insistent := !k.Quiet() && k.Mode() == backend.Exclusive
			means := contest.Means{CannotQueue: pleas && c.pool.cannotQueue(now), Pinned: pinned && insistent}
			t.setPlea(k, k.Contest().Plead(seen, means, now), now)
		}
		t.advance(k, now)
	}
	woken, c.looking = len(c.looking), emptied(c.looking)
	return woken
}

// runWait spends one slice in the server's queue for the key whose turn it is.
func (c *carrier) runWait(now time.Duration) (woken int) {
	p := c.pool
	k := p.nextWait(now)
	if now < c.Embargo() {
		k.Bar(c.Embargo(), link.ErrPromoted)
		p.table.advance(k, c.end())
		return 0
	}
	rivalry, slice := k.Contest(), p.fleet.Slice()
	if p.budget == 1 {
		slice = min(slice, max(loneSlice, c.Origin().Queued))
	} else if !p.manners.polite(now) {
		slice = rivalry.Slice(slice)
	}
	c.load(k)
	k.Waiting()
	c.job = waitJob
	p.table.advance(k, now)
	c.begin(waitJob, now)

	won, err := c.Wait(k.lock(), slice, rivalry.Waited(now))
	var deaths link.Deaths
	if won {
		deaths = c.Deaths(rivalry.Rivals())
	}
	if p.manners.waited(won, p.fleet.Now()); c.Ready() {
		c.answerKey(k, won, deaths, err, c.end())
	}
	return 2 // enough to yield, so that a winner goes before the heartbeat that follows
}
