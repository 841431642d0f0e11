package mux

import (
	"errors"
	"runtime"
	"slices"
	"time"

	"github.com/lockkit/lockkit/backend"
	"github.com/lockkit/lockkit/internal/acquire"
	"github.com/lockkit/lockkit/internal/detach"
	"github.com/lockkit/lockkit/internal/link"
)

// pool is the carriers, and what bounds their number and their use.
type pool struct {
	fleet   *link.Fleet
	table   *table
	backend backend.Backend

	carriers []*carrier // those that are not gone, oldest first
	errands  link.Errands
	budget   int
	shut     bool

	stream     stream
	processors int
	roundTrip  time.Duration // the shortest seen
	crowded    int           // see spreadAfter

	manners      manners
	pinnedUntil  time.Duration // see pinned
	failingSince time.Duration // when connecting began to fail, or zero
	openAfter    time.Duration // no extra link before this, since one just failed
}

func newPool(f *link.Fleet, t *table, b backend.Backend) pool {
	p := pool{fleet: f, table: t, backend: b, processors: runtime.GOMAXPROCS(0), roundTrip: backend.Forever}
	p.refreshBudget()
	return p
}

// refreshBudget follows the current bound of the backend's pool.
func (p *pool) refreshBudget() {
	traits, _ := p.backend.Traits() // the next link to open reports an error
	size := traits.PoolSize
	if !traits.Dedicated {
		size = max(min(size, 1), size/2)
	}
	if p.budget = p.fleet.MaxConns; size > 0 {
		p.budget = min(p.budget, size)
	}
}

// submit gives run to whichever carrier is free next.
func (p *pool) submit(run func(*link.Link) error) *link.Errand {
	now := p.fleet.Now()
	e := p.errands.Add(run, now)
	if p.shut {
		p.errands.FailQueued(now, acquire.ErrLockerClosed)
	}
	p.dispatch(now)
	return e
}

func (p *pool) hasWork() bool {
	return len(p.table.tries.keys)+len(p.table.looks.keys)+p.errands.Len() > 0
}

func (p *pool) waiters() (n int) {
	for _, c := range p.carriers {
		if c.job == waitJob {
			n++
		}
	}
	return n
}

// nextWait returns the key that a free carrier should wait for, or nil. One
// carrier stays out of the server's queues to take tries, if there are two.
func (p *pool) nextWait(now time.Duration) *key {
	if p.table.waits.len() == 0 || p.waiters() >= p.manners.waiters(max(1, p.budget-1), now) {
		return nil
	}
	for k := range p.table.waits.ready {
		if !p.manners.polite(now) || k.Contest().Overdue(now) {
			return k
		}
	}
	return nil
}

// spread is how many carriers may take new locks. One that holds a lock cannot
// wait, so one is kept back, and one more for each contended key. With a
// nearby server, processors are the limit, and more links only shrink the batches.
func (p *pool) spread() int {
	links := p.budget - 1 - p.table.waits.len() - p.waiters()
	if p.roundTrip < nearby {
		links = min(links, p.processors)
	}
	return max(1, links)
}

// serves reports whether c is one of the carriers that take shared work. Those
// that have keys come first, so that the others stay free.
func (p *pool) serves(c *carrier, now time.Duration) bool {
	if !c.available(now) {
		return false
	}
	ahead, older, loaded := 0, true, len(c.keys) > 0
	for _, other := range p.carriers {
		switch otherLoaded := len(other.keys) > 0; {
		case other == c:
			older = false
		case !other.available(now):
		case otherLoaded == loaded && older, otherLoaded && !loaded:
			ahead++
		}
	}
	return ahead == 0 || ahead < p.spread()
}

// dispatch makes sure that a carrier will come for the shared work, and one for the next wait.
func (p *pool) dispatch(now time.Duration) {
	if p.hasWork() {
		serving := 0
		for _, c := range p.carriers {
			if !p.serves(c, now) {
				continue
			}
			if serving++; c.idle(now) {
				c.Rouse()
				return // it dispatches again when it has taken its job
			}
		}
		if p.crowded++; serving == 0 || serving < p.spread() && p.crowded > spreadAfter {
			p.grow(now)
		}
	}
	if p.nextWait(now) == nil {
		return
	}
	for _, c := range p.carriers {
		if c.Ready() && len(c.keys) == 0 && !c.stalled(now) {
			c.Rouse() // or it will ask when its job is done
			return
		}
	}
	p.grow(now)
}

// grow opens a link if the budget allows and no connection is on its way.
func (p *pool) grow(now time.Duration) {
	if p.shut || len(p.carriers) >= p.fleet.MaxConns {
		return
	}
	_, stuck := p.fleet.Goroutines()
	for _, c := range p.carriers {
		switch state, since := c.State(); {
		case state == link.Connecting && (now < since+stalledAfter || stuck > p.fleet.MaxConns),
			state == link.Closing && now < since+reuseWithin,
			state == link.Ready && now < p.openAfter:
			return
		}
	}
	if p.refreshBudget(); len(p.carriers) < p.budget {
		c := &carrier{pool: p, opened: now, gone: make(chan struct{})}
		c.Link = p.fleet.Open(c, now)
		p.carriers = append(p.carriers, c)
	}
}

func (p *pool) connected(origin backend.Origin, now time.Duration) {
	p.failingSince = 0
	p.manners.connected(origin.Queued, now)
}

// connectFailed fails the work that c was opened for, unless another carrier can do it.
//
// A call that is already waiting outlasts a server or pooler that does not
// answer, and for a while one that refuses. It has seen its holder, which a
// new call would not have, and that holder may have just died of the same cause.
func (p *pool) connectFailed(c *carrier, cause error, now time.Duration) {
	p.openAfter = now + p.fleet.Terms.Heartbeat
	if slices.ContainsFunc(p.carriers, func(other *carrier) bool { return other.Ready() && other.job != waitJob }) {
		return
	}
	outlast := errors.Is(cause, detach.ErrNoAnswer)
	if !outlast && !errors.Is(cause, backend.ErrClosed) {
		if p.failingSince == 0 {
			p.failingSince = now
		}
		outlast = now < p.failingSince+p.fleet.Grace+outageBeyondGrace
	}
	if !p.failWork(c.opened, cause, outlast) {
		p.failingSince = 0
	}
}

// failWork fails the shared work that was queued by the given time, and
// reports whether any waiting call was spared.
func (p *pool) failWork(queuedBy time.Duration, cause error, spareWaiting bool) (spared bool) {
	t, now := p.table, p.fleet.Now()
	fail := func(k *key) {
		if k.Unreachable(cause, queuedBy, spareWaiting) {
			k.Bar(p.openAfter, cause)
			spared = true
		}
		t.advance(k, now)
	}
	t.tries.take(fail)
	t.looks.take(fail)
	for _, k := range slices.Collect(t.waits.ready) {
		fail(k)
	}
	p.errands.FailQueued(queuedBy, cause)
	return spared
}

// awaitUnpinning gives the connections that are on their way back to the pool
// a moment to get there, so that a call leaves nothing pinned when it returns.
func (p *pool) awaitUnpinning() {
	for _, c := range p.carriers {
		if state, since := c.State(); state == link.Closing && p.fleet.Now() < since+acquire.CleanupTime {
			p.fleet.Pause(since+acquire.CleanupTime, c.gone)
			return
		}
	}
}

// stream tells a steady stream of calls from one now and then.
type stream struct {
	calls [streamCalls]time.Duration // when the last few began
	next  int
}

func (s *stream) record(now time.Duration) { s.calls[s.next], s.next = now, (s.next+1)%streamCalls }

func (s *stream) flows(now time.Duration) bool {
	oldest := s.calls[s.next]
	return oldest != 0 && now < oldest+streamWindow
}
