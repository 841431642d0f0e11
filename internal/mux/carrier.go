package mux

import (
	"slices"
	"time"

	"github.com/lockkit/lockkit/internal/link"
)

// job is one thing that a carrier can do.
type job uint8

const (
	noJob job = iota
	// These three take turns, so that none starves.
	batchJob
	lookJob
	errandJob

	waitJob
	unpinJob
)

// carrier is a link that many owners share.
type carrier struct {
	*link.Link
	pool         *pool
	opened, used time.Duration
	gone         chan struct{}

	keys     []*key // held, being freed or being asked for
	releases workList
	receipts receipts // for the next batch

	job, last job
	batch     batch  // on the wire
	looking   []*key // likewise
}

// next is the one place that decides what a link does.
func (c *carrier) next(now time.Duration) job {
	p, t := c.pool, c.pool.table
	serves := p.hasWork() && p.serves(c, now)
	due := [...]bool{
		batchJob:  len(c.releases.keys)+len(c.receipts.list) > 0 || serves && len(t.tries.keys) > 0,
		lookJob:   serves && len(t.looks.keys) > 0,
		errandJob: serves && p.errands.Len() > 0,
	}
	for step := range errandJob {
		if j := batchJob + (c.last+step)%errandJob; due[j] { // from the one after the last
			return j
		}
	}
	if len(c.keys) > 0 {
		return noJob
	}
	_, connected := c.State()
	streaming := p.stream.flows(now)
	switch {
	// Between two slices the connection goes back, so that a pooler can serve others.
	case p.nextWait(now) != nil && (streaming || now < connected+p.fleet.Slice()):
		return waitJob
	case streaming && now < max(c.used, connected)+streamWindow:
		return noJob
	}
	return unpinJob
}

// Work implements [link.Owner].
func (c *carrier) Work(now time.Duration) bool {
	p := c.pool
	if c.used == 0 {
		p.connected(c.Origin(), now)
	}
	j, woken := c.next(now), 0
	switch j {
	case noJob:
		p.dispatch(now)
		return false
	case unpinJob:
		c.Retire(nil)
		return false
	case batchJob:
		woken = c.runBatch(now)
	case lookJob:
		woken = c.runLook(now)
	case waitJob:
		woken = c.runWait(now)
	case errandJob:
		p.errands.Take(c.Link)
		c.begin(errandJob, now)
		p.errands.Run(c.Link)
		c.end()
	}
	// Callers must find the link closing when they wake, to wait for that.
	if c.last = j; c.Ready() && len(c.keys) == 0 && c.next(c.used) == unpinJob {
		c.Retire(nil)
	}
	c.gather(woken)
	return true
}

// begin follows the taking of a job, and offers what it left to other carriers.
func (c *carrier) begin(j job, now time.Duration) {
	c.job = j
	c.pool.dispatch(now)
}

// end precedes the handing out of a job's answer, and returns the time.
func (c *carrier) end() time.Duration {
	c.job, c.used = noJob, c.pool.fleet.Now()
	return c.used
}

func (c *carrier) stalled(now time.Duration) bool {
	took, busy := c.BusyFor(now)
	return busy && took >= min(stalledAfter, c.pool.fleet.Terms.Lease/4)
}

// queuedFor returns how long the job in hand had to queue at a pooler, as only a link's first does.
func (c *carrier) queuedFor() time.Duration {
	if c.last != noJob {
		return 0
	}
	return max(0, c.Origin().Queued-c.pool.roundTrip)
}

// available reports whether c could answer a try without delay.
func (c *carrier) available(now time.Duration) bool {
	return c.Ready() && c.job != waitJob && !c.stalled(now)
}

func (c *carrier) idle(now time.Duration) bool {
	_, busy := c.BusyFor(now)
	return c.job == noJob && !busy
}

func (c *carrier) load(k *key) {
	k.on, k.onIndex = c, len(c.keys)
	c.keys = append(c.keys, k)
}

func (c *carrier) unload(k *key) {
	last := len(c.keys) - 1
	c.keys[k.onIndex], c.keys[last].onIndex = c.keys[last], k.onIndex
	c.keys[last], c.keys, k.on = nil, c.keys[:last], nil
}

// confirm keeps r open until c's next batch is answered.
func (c *carrier) confirm(r *receipt, now time.Duration) {
	c.receipts.add(r, now)
	c.Rouse()
}

// HoldsLocks implements [link.Owner]. A key that is only being asked for does not count.
func (c *carrier) HoldsLocks() bool {
	return len(c.keys) > len(c.batch.tried)-c.batch.retried && c.job != waitJob
}

// Tick implements [link.Owner].
func (c *carrier) Tick(now time.Duration) time.Duration {
	p := c.pool
	p.crowded = 0
	p.refreshBudget()
	if c.HoldsLocks() {
		p.table.uncongest(now) // polls go on this link, which has its place at the pooler
	}
	p.dispatch(now)
	return min(c.receipts.failOverdue(p.fleet, now), c.batch.receipts.failOverdue(p.fleet, now))
}

// Retired implements [link.Owner]. Holders are told before the mutex is let
// go, and so before any of their keys can be granted again.
func (c *carrier) Retired(was link.State, cause error) {
	p, now := c.pool, c.pool.fleet.Now()
	switch {
	case was == link.Connecting:
		p.connectFailed(c, cause, now)
	case cause != nil:
		c.job = noJob
		c.disown(cause, now)
	}
	p.dispatch(now)
}

func (c *carrier) disown(cause error, now time.Duration) {
	f, t := c.pool.fleet, c.pool.table
	c.pool.errands.FailRunning(c.Link, cause)
	c.batch.receipts.settle(cause)
	c.receipts.settle(cause)
	c.releases.take(func(*key) {})
	for _, k := range slices.Clone(c.keys) {
		// Every link may have died together, so that many retries prove nothing.
		k.SessionEnded(cause, now+f.Grace, f.MaxConns+1)
		t.advance(k, now)
	}
	for _, k := range c.looking {
		k.LookFailed(cause, f.MaxConns+1)
		t.advance(k, now)
	}
}

// Gone implements [link.Owner].
func (c *carrier) Gone(result error) {
	p, now := c.pool, c.pool.fleet.Now()
	p.carriers = slices.DeleteFunc(p.carriers, func(other *carrier) bool { return other == c })
	close(c.gone)
	if c.batch.parting {
		c.answerBatch(result, now)
	}
	p.dispatch(now)
}
