package mux

import (
	"runtime"
	"slices"
	"time"

	"github.com/lockkit/lockkit/backend"
	"github.com/lockkit/lockkit/internal/keyqueue"
	"github.com/lockkit/lockkit/internal/link"
)

// batch is one round trip's releases, tries and receipts. Its slices are reused.
type batch struct {
	freed, tried []*key
	retried      int // how many are in both
	receipts     receipts

	release, try []backend.Lock
	granted      []bool
	deaths       link.Deaths
	// parting says that closing the session stands in for the round trip.
	parting bool
}

func (b *batch) addTry(k *key) {
	k.Trying()
	k.want = keyqueue.Nothing
	b.tried, b.try = append(b.tried, k), append(b.try, k.lock())
}

// runBatch returns how many callers it has answered.
func (c *carrier) runBatch(now time.Duration) (woken int) {
	p, b := c.pool, &c.batch
	c.fillBatch(now)
	woken = len(b.tried) + len(b.receipts.list)
	if woken+len(b.freed) == 0 {
		c.end()
		return 0
	}
	if len(b.freed) == len(c.keys) && len(b.try) == 0 && !b.receipts.wantClock && !p.stream.flows(now) && !p.hasWork() {
		b.parting = true
		c.Retire(nil)
		return 0
	}
	c.begin(batchJob, now)
	var err error
	if len(b.release)+len(b.try) > 0 || !b.receipts.wantClock {
		b.granted = slices.Grow(b.granted[:0], len(b.try))[:len(b.try)]
		err = c.Apply(b.release, b.try, b.granted)
		p.roundTrip = min(p.roundTrip, p.fleet.Now()-now)
	}
	if b.receipts.wantClock {
		b.receipts.stamp(c.Clock())
	}
	var rivals []backend.Entry
	for i, k := range b.tried {
		if err == nil && b.granted[i] && k.Contest() != nil {
			rivals = append(rivals, k.Contest().Rivals()...)
		}
	}
	b.deaths = c.Deaths(rivals)
	if c.Ready() {
		c.answerBatch(err, c.end())
	}
	return woken
}

// fillBatch gathers c's releases and, if it serves, every queued try.
func (c *carrier) fillBatch(now time.Duration) {
	p, b := c.pool, &c.batch
	// Only a link that takes new tries retakes a key. One that won its key by
	// waiting would otherwise never be free to wait for another.
	serves := p.serves(c, now)
	c.releases.take(func(k *key) {
		k.want = keyqueue.Nothing
		b.freed, b.release = append(b.freed, k), append(b.release, k.lock())
		if retry := k.Freeing(now); retry && serves {
			b.addTry(k)
			b.retried++
		}
	})
	b.receipts, c.receipts = c.receipts, b.receipts
	if !serves {
		return
	}
	p.table.tries.take(func(k *key) {
		switch {
		case now < c.Embargo():
			k.Bar(c.Embargo(), link.ErrPromoted)
		case p.table.reserve(k):
			c.load(k)
			b.addTry(k)
			return
		}
		p.table.advance(k, now)
	})
}

func (c *carrier) answerBatch(err error, now time.Duration) {
	t, b := c.pool.table, &c.batch
	for _, k := range b.freed {
		if k.Phase() == keyqueue.Freeing {
			k.Freed(now)
			t.advance(k, now)
		}
	}
	for i, k := range b.tried {
		c.answerKey(k, err == nil && b.granted[i], b.deaths, err, now)
	}
	if !b.parting {
		err = nil // a statement that fails still frees, and proves the session
	}
	b.receipts.settle(err)
	*b = batch{
		freed: emptied(b.freed), tried: emptied(b.tried), receipts: b.receipts,
		release: b.release[:0], try: b.try[:0], granted: b.granted,
	}
}

// answerKey gives k the outcome of a try or a wait.
func (c *carrier) answerKey(k *key, won bool, deaths link.Deaths, err error, now time.Duration) {
	switch {
	case err != nil:
		k.Failed(err)
	case won:
		if contest := k.Contest(); contest != nil {
			k.Mourn(deaths.Among(contest.Rivals()))
		}
		k.Won(now)
	default:
		if contest := k.Contest(); contest != nil {
			contest.Polled(c.queuedFor())
		}
		k.Denied(now)
	}
	c.pool.table.advance(k, now)
}

// gather gives the callers just woken a moment to join the next batch.
func (c *carrier) gather(woken int) {
	f := c.pool.fleet
	pending := func() int { return len(c.pool.table.tries.keys) + len(c.receipts.list) }
	expected := woken + pending()
	for yields := 0; expected > 1 && pending() < expected && yields < maxYields && c.Ready(); yields++ {
		if yields > 0 && f.Now()-c.used > maxGather {
			return
		}
		f.Unlocked(runtime.Gosched)
	}
}
