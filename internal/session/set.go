// Package session is one owner on a link of its own. It takes no part in the
// queues inside the process, so the server's rules alone apply to it.
package session

import (
	"context"
	"time"

	"github.com/lockkit/lockkit/backend"
	"github.com/lockkit/lockkit/internal/acquire"
	"github.com/lockkit/lockkit/internal/detach"
	"github.com/lockkit/lockkit/internal/link"
)

// maxOpenings bounds the Sessions that are connecting at once.
const maxOpenings = 4

// Set is the Sessions of one Locker. Its fleet's mutex guards it and them.
type Set struct {
	fleet    *link.Fleet
	live     map[*Session]struct{}
	openings chan struct{} // a semaphore
}

// NewSet returns an empty Set.
func NewSet(f *link.Fleet) *Set {
	return &Set{fleet: f, live: make(map[*Session]struct{}), openings: make(chan struct{}, maxOpenings)}
}

// Open opens a Session for owner. It is called without the mutex.
func (set *Set) Open(ctx context.Context, owner acquire.Owner) (*Session, error) {
	f := set.fleet
	ctx, stop := f.Lifetime.Bind(ctx)
	defer stop()
	// The link keeps its turn even if its caller leaves, so that callers who
	// give up quickly cannot pile up attempts.
	select {
	case set.openings <- struct{}{}:
	case <-ctx.Done():
		return nil, acquire.EndOf(ctx)
	case <-time.After(f.Terms.Connect):
		return nil, detach.ErrNoAnswer
	}
	f.Lock()
	defer f.Unlock()
	if err := f.Lifetime.Admits(ctx); err != nil {
		<-set.openings
		return nil, err
	}
	s := &Session{set: set, fleet: f, owner: owner, held: make(ledger), opening: true}
	s.link = f.Open((*linkOwner)(s), f.Now())
	set.live[s] = struct{}{}
	if err := s.submit(func() error { return nil }).Await(ctx, f.Monitor); err != nil {
		s.link.Retire(err)
		return nil, err
	}
	return s, nil
}

// Holds reports whether any Session holds lock. It is called with the mutex.
func (set *Set) Holds(lock backend.Lock, now time.Duration) bool {
	for s := range set.live {
		if s.held[lock].owned > 0 && s.link.Trusted(now) {
			return true
		}
	}
	return false
}

// EndOwners tells every Session's owner of cause. It is called with the mutex.
func (set *Set) EndOwners(cause error) {
	for s := range set.live {
		s.owner.End(cause)
	}
}
