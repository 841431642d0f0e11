package mux

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/lockkit/lockkit/backend"
)

// spreadAfter is how often, between two heartbeats, work must find every link
// busy before another is opened for speed alone.
const spreadAfter = 32

// nearby is a round trip that is mostly computing, not travel.
const nearby = 200 * time.Microsecond

const maxOpenings = 4

var errPoolOfOne = fmt.Errorf("%w: the pool allows one connection (SetMaxOpenConns), and a lock would keep it "+
	"from the work that it guards: open a second *sql.DB for the Locker, or allow two or more", backend.ErrUnsupported)

// pool is the set of links, and what bounds it.
type pool struct {
	links      []*link // shared ones that are not gone, oldest first
	sessions   map[*link]struct{}
	openings   chan struct{} // a semaphore for the Sessions that are connecting
	budget     int           // for links
	processors int
	roundTrip  time.Duration // the shortest seen
	limits     backend.Limits

	goroutines int           // of all links, stuck ones included
	stuck      int           // goroutines left in a driver
	unanswered int           // attempts in a row that timed out
	lastOpened time.Duration // the last real attempt
	openAfter  time.Duration // no extra link before this, since one just failed
	crowded    int
	shut       bool
}

func (p *pool) all() []*link { return slices.AppendSeq(slices.Clone(p.links), maps.Keys(p.sessions)) }

func (m *Mux) setBudget(poolSize int) {
	m.pool.budget = m.config.MaxConns
	if poolSize > 0 {
		m.pool.budget = max(1, min(m.config.MaxConns, poolSize/2))
	}
}

// refreshBudget follows the pool's current bound, and says if no link can work.
func (m *Mux) refreshBudget() error {
	traits, err := m.backend.Traits()
	if err != nil {
		return err
	}
	if m.setBudget(traits.PoolSize); traits.PoolSize == 1 {
		return errPoolOfOne
	}
	return nil
}

func (m *Mux) hasWork() bool { return len(m.tries)+len(m.probes)+len(m.errands) > 0 }

// occupied reports whether l holds a lock or may be about to.
func (l *link) occupied() bool { return l.held > 0 || (l.job.kind == batchJob && len(l.job.tried) > 0) }

// available reports whether l could answer a try without delay.
func (l *link) available() bool { return l.state == ready && l.wait == nil && !l.stalled }

// free reports whether l could wait on the server without keeping anyone waiting.
func (l *link) free() bool { return l.available() && !l.occupied() && len(l.confirms) == 0 }

func (m *Mux) availableLinks() (n int) {
	for _, l := range m.pool.links {
		if l.available() {
			n++
		}
	}
	return n
}

// spread is how many links may take new locks. A link that holds one cannot
// wait, so one is kept back, and one more for each contended key. With a
// nearby server, processors are the limit, and more links only shrink the batches.
func (m *Mux) spread() int {
	p := &m.pool
	links := p.budget - 1 - m.contended
	if p.roundTrip < nearby {
		links = min(links, p.processors/2)
	}
	return max(1, links)
}

// serves reports whether l is one of the links that take shared work. Occupied
// links come first, so that the others stay free.
func (m *Mux) serves(l *link) bool {
	if !l.available() {
		return false
	}
	ahead, older, occupied := 0, true, l.occupied()
	for _, other := range m.pool.links {
		switch {
		case other == l:
			older = false
		case !other.available():
		case other.occupied() == occupied && older, other.occupied() && !occupied:
			ahead++
		}
	}
	return ahead < m.spread()
}

// dispatch makes sure that a link will take the shared work.
func (m *Mux) dispatch() {
	if !m.hasWork() {
		return
	}
	serving := 0
	for _, l := range m.pool.links {
		if !m.serves(l) {
			continue
		}
		if serving++; l.job.kind == noJob {
			l.rouse()
			return
		}
	}
	if m.pool.crowded++; serving == 0 || (serving < m.spread() && m.pool.crowded > spreadAfter) {
		m.grow()
	}
}

// grow opens a shared link if the budget allows and none is on its way.
func (m *Mux) grow() {
	p := &m.pool
	if p.shut || len(p.links) >= m.config.MaxConns {
		return
	}
	now := m.now()
	for _, l := range p.links {
		// A slow attempt may have met a dead connection; a second does no harm
		// unless attempts keep getting stuck.
		if l.state == connecting && (now < l.opened+m.terms.heartbeat || p.stuck > m.config.MaxConns) {
			return
		}
		if l.state == ready && now < p.openAfter {
			return
		}
	}
	refusal := m.refusal(now)
	if len(p.links) < p.budget {
		p.links = append(p.links, m.open(nil, refusal, now))
	}
}

// refusal says why no link may be opened now, if so. Past a few stuck
// goroutines, each further one doubles the pause before the next attempt.
func (m *Mux) refusal(now time.Duration) error {
	p := &m.pool
	if excess := min(p.stuck, p.unanswered) - 2*m.config.MaxConns - 2; excess > 0 && now-p.lastOpened < m.terms.connect<<min(excess, 8) {
		return fmt.Errorf("the database is not answering: %d connections are stuck on the network", p.stuck)
	}
	return m.refreshBudget()
}

// open starts a link. Even a refusal is reported from the link's goroutine, so
// that no queue changes under the caller.
func (m *Mux) open(session *Session, refusal error, now time.Duration) *link {
	l := &link{m: m, session: session, wake: make(chan struct{}, 1), seq: m.nextSeq(), opened: now}
	l.ctx, l.abandon = context.WithCancel(m.ctx)
	l.expiry.Store(int64(now + m.terms.connect))
	l.timer = time.AfterFunc(m.terms.heartbeat, l.tick)
	if refusal == nil {
		m.pool.lastOpened = now
	}
	m.pool.goroutines++
	go l.run(refusal)
	return l
}

func (m *Mux) connected(l *link) {
	l.endOpening()
	if l.state != connecting {
		return
	}
	now := m.now()
	l.state, l.renewed, l.used = ready, now, now
	m.pool.unanswered = 0
	// It holds nothing until a later call is answered, so this may count from now.
	l.expiry.Store(int64(now + m.terms.trust))
	m.pool.limits = l.conn.Limits()
	if m.config.MaxLocks == 0 {
		m.quota.limit = max(1, m.pool.limits.LockTable/2)
	}
	m.assignWaits(now)
}

// remove stops counting l, whose close had the given result.
func (m *Mux) remove(l *link, result error) {
	l.state, l.result = gone, result
	l.timer.Stop()
	l.endOpening()
	m.pool.links = slices.DeleteFunc(m.pool.links, func(other *link) bool { return other == l })
	delete(m.pool.sessions, l)
	if l.session != nil {
		l.session.gone.notify()
	}
	m.progress.notify()
	m.dispatch()
	m.assignWaits(m.now())
}

func (m *Mux) exited(l *link, result error) {
	l.abandon()
	m.pool.goroutines--
	if l.stuck {
		m.pool.stuck--
		m.progress.notify()
	} else {
		m.remove(l, result)
	}
}
