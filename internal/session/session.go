package session

import (
	"fmt"
	"time"

	"github.com/lockkit/lockkit/backend"
	"github.com/lockkit/lockkit/internal/acquire"
	"github.com/lockkit/lockkit/internal/link"
	"github.com/lockkit/lockkit/internal/monitor"
	"github.com/lockkit/lockkit/keys"
)

var errClosed = fmt.Errorf("the Session is %w", backend.ErrClosed)

// Session is one owner and its link. Its exported methods take the mutex.
type Session struct {
	set   *Set
	fleet *link.Fleet
	link  *link.Link
	owner acquire.Owner

	// Calls run on the link one at a time. Slices of waiting go after all others.
	calls, waits link.Errands
	held         ledger
	reserved     int  // in the quota
	opening      bool // has one of set.openings

	err    error // set once it has ended
	result error // of closing the link
	gone   monitor.Signal
}

// linkOwner is a Session as its link sees it.
type linkOwner Session

func (s *linkOwner) Work(time.Duration) bool {
	s.endOpening()
	for _, errands := range []*link.Errands{&s.calls, &s.waits} {
		if errands.Len() > 0 {
			errands.Take(s.link)
			errands.Run(s.link)
			return true
		}
	}
	return false
}

func (s *linkOwner) Tick(time.Duration) time.Duration { return backend.Forever }
func (s *linkOwner) HoldsLocks() bool                 { return len(s.held) > 0 }

func (s *linkOwner) Retired(_ link.State, cause error) {
	s.err = cause
	for _, errands := range []*link.Errands{&s.calls, &s.waits} {
		errands.FailRunning(s.link, cause)
		errands.FailQueued(backend.Forever, cause)
	}
	s.fleet.Quota.Return(s.reserved)
	s.reserved = 0
	delete(s.set.live, (*Session)(s))
	s.owner.End(cause)
}

func (s *linkOwner) Gone(result error) {
	s.endOpening()
	s.result = result
	s.gone.Notify()
}

func (s *linkOwner) endOpening() {
	if s.opening {
		s.opening = false
		<-s.set.openings
	}
}

// submit queues a call, and cuts short a wait that it would have to sit out.
func (s *Session) submit(run func() error) *link.Errand {
	s.link.CutShort(false)
	return s.queue(&s.calls, run)
}

func (s *Session) queue(errands *link.Errands, run func() error) *link.Errand {
	now := s.fleet.Now()
	e := errands.Add(func(*link.Link) error { return run() }, now)
	if s.err != nil {
		errands.FailQueued(now, s.err)
	}
	s.link.Rouse()
	return e
}

// complete runs a call, and gives the session up if that takes nearly a lease:
// its owner could no longer tell what it holds.
func (s *Session) complete(run func() error) error {
	e := s.submit(run)
	finished, err := e.AwaitUntil(s.fleet.Now()+s.fleet.Terms.Trust, s.fleet.Monitor)
	if !finished {
		s.link.Expire()
		return s.err
	}
	return err
}

func (s *Session) reserve(n int) error {
	err := s.fleet.Quota.Reserve(n)
	if err == nil {
		s.reserved += n
	}
	return err
}

func (s *Session) unreserve(n int) {
	if s.err == nil { // or else all was returned
		s.fleet.Quota.Return(n)
		s.reserved -= n
	}
}

// free releases whichever of locks nobody needs, on the link's goroutine. It
// asks the server even if there is none, so that success proves the session.
func (s *Session) free(locks []backend.Lock) error {
	unused := s.held.unused(locks, s.fleet.Now())
	if _ = s.link.Apply(unused, nil, nil); s.err != nil { // a statement that fails still frees
		return s.err
	}
	for _, lock := range unused {
		delete(s.held, lock)
	}
	s.unreserve(len(unused))
	return nil
}

// Holds reports whether the session lives and holds each of locks.
func (s *Session) Holds(locks ...backend.Lock) bool {
	s.fleet.Lock()
	defer s.fleet.Unlock()
	return s.link.Trusted(s.fleet.Now()) && s.held.missing(locks) < 0
}

// Keys returns up to limit of the keys that the session holds.
func (s *Session) Keys(limit int) (ks []keys.Key) {
	s.fleet.Lock()
	defer s.fleet.Unlock()
	for lock := range s.held {
		if s.err != nil || len(ks) == limit {
			break
		}
		ks = append(ks, lock.Key)
	}
	return ks
}

// Unlock gives up one hold on each of locks. If one is not held it changes
// nothing, and returns that one's index.
func (s *Session) Unlock(locks []backend.Lock) (culprit int, err error) {
	s.fleet.Lock()
	defer s.fleet.Unlock()
	missing := -1
	err = s.complete(func() error {
		if missing = s.held.missing(locks); missing >= 0 {
			return backend.ErrNotHeld
		}
		s.held.add(locks, -1, 0)
		return s.free(locks)
	})
	return max(missing, 0), err
}

// UnlockAll gives up every hold. A call of Lock that is in progress keeps what it has.
func (s *Session) UnlockAll() error {
	s.fleet.Lock()
	defer s.fleet.Unlock()
	return s.complete(func() error { return s.free(s.held.disownAll()) })
}

// Close frees the session's locks and its connection. It returns an error
// that matches ErrLost if it had locks that were not held until now. It must
// not be called twice at once.
func (s *Session) Close() error {
	f := s.fleet
	f.Lock()
	defer f.Unlock()
	earlier, hadLocks := s.err, len(s.held) > 0
	s.link.CutShort(true)
	s.link.Retire(errClosed)
	for state, _ := s.link.State(); state != link.Gone; state, _ = s.link.State() {
		f.Sleep(&s.gone, nil, nil)
	}
	switch {
	case !hadLocks:
		return nil
	case earlier != nil:
		return earlier
	}
	return s.result
}
