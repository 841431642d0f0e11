package mux

import (
	"container/list"
	"context"
	"fmt"
	"runtime"
	"sync"
	"time"

	"github.com/lockkit/lockkit/backend"
	"github.com/lockkit/lockkit/internal/testhook"
	"github.com/lockkit/lockkit/keys"
)

// Config holds a Mux's settings, already validated.
type Config struct {
	Lease    time.Duration
	MaxConns int
	// MaxLocks is zero for half of the server's lock table.
	MaxLocks int
}

// Mux is one process's session-level locks on one backend.
type Mux struct {
	backend   backend.Backend
	config    Config
	terms     terms
	grantsAll bool
	epoch     time.Time
	// ctx is the parent of every link's, and ends when Close is done waiting.
	ctx     context.Context
	abandon context.CancelFunc

	// mu guards all that follows, and every Hold, claim, key, link and Session
	// except where a field says otherwise. It is never held across a backend call.
	mu sync.Mutex
	// seq orders claims against messages. An answer speaks only for the claims
	// that were made before its question was sent.
	seq   uint64
	keys  map[keys.Key]*key
	holds *Hold // every Hold from enrolment to release, as a list
	quota quota

	// Work for whichever link is free next.
	tries   []*key
	probes  []*key
	errands []*errand

	pool      pool
	contended int       // keys that another session holds
	eager     list.List // of *key: contended keys that want a link to wait on, oldest first
	polls     pollSchedule

	spareChans []chan struct{}
	spareKeys  []*key

	closed    bool
	callbacks int    // what Close gives a lease to finish
	progress  signal // wakes Close
}

// New returns a Mux. It does no I/O and starts no goroutine.
func New(b backend.Backend, traits backend.Traits, config Config) *Mux {
	m := &Mux{
		backend:   b,
		config:    config,
		terms:     termsOf(config.Lease),
		grantsAll: testhook.Of(b).GrantsAll,
		epoch:     time.Now(),
		keys:      make(map[keys.Key]*key),
		quota:     quota{limit: config.MaxLocks},
	}
	m.ctx, m.abandon = context.WithCancel(context.Background())
	m.pool.sessions = make(map[*link]struct{})
	m.pool.openings = make(chan struct{}, maxOpenings)
	m.pool.processors, m.pool.roundTrip = runtime.GOMAXPROCS(0), backend.Forever
	m.setBudget(traits.PoolSize)
	return m
}

// now reads the monotonic clock.
func (m *Mux) now() time.Duration { return time.Since(m.epoch) }

func (m *Mux) nextSeq() uint64 {
	m.seq++
	return m.seq
}

// HasConnected reports whether any session has ever been opened.
func (m *Mux) HasConnected() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.pool.limits.LockTable > 0
}

// Fits returns ErrLimit if n locks are known to be more than can ever be held at once.
func (m *Mux) Fits(n int) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.quota.fits(n)
}

// Owners returns the owner of every Hold that is held or being acquired.
func (m *Mux) Owners() []Owner {
	m.mu.Lock()
	defer m.mu.Unlock()
	var owners []Owner
	for h := m.holds; h != nil; h = h.next {
		owners = append(owners, h.owner)
	}
	return owners
}

// quota counts the entries that this process may take in the server's lock table.
type quota struct {
	limit int // zero until the first session has seen the server
	used  int
}

func (q *quota) fits(n int) error {
	if q.limit > 0 && n > q.limit {
		return fmt.Errorf("%w: %d in one request is over this Locker's limit of %d", backend.ErrLimit, n, q.limit)
	}
	return nil
}

func (q *quota) reserve(n int) error {
	if q.used+n > q.limit {
		return fmt.Errorf("%w: this Locker holds or awaits %d of its limit of %d", backend.ErrLimit, q.used, q.limit)
	}
	q.used += n
	return nil
}
