package mux

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/lockkit/lockkit/backend"
)

// Session is one owner with a link of its own. It takes no part in the local
// queues, so the server's rules alone apply to it.
type Session struct {
	m     *Mux
	link  *link
	owner Owner
	// held counts the holds on each lock; the server has each once. Only the
	// link's goroutine writes it, with m.mu, and so may read it without.
	held     map[backend.Lock]int
	reserved int   // in the quota
	err      error // set once it has ended
	hadLocks bool  // when it ended
	gone     signal
}

// Session opens a session for owner.
func (m *Mux) Session(ctx context.Context, owner Owner) (*Session, error) {
	if err := m.awaitOpening(ctx); err != nil {
		return nil, err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if err := m.admissible(ctx, 0); err != nil {
		<-m.pool.openings
		return nil, err
	}
	now := m.now()
	s := &Session{m: m, owner: owner, held: make(map[backend.Lock]int)}
	s.link = m.open(s, m.refusal(now), now)
	s.link.opening = true
	m.pool.sessions[s.link] = struct{}{}
	if err := m.awaitErrand(ctx, s.submit(func(*link) error { return nil })); err != nil {
		m.retire(s.link, err)
		return nil, err
	}
	return s, nil
}

// awaitOpening takes a turn at connecting. The link keeps it even if its
// caller leaves, so callers that give up quickly cannot pile up attempts.
func (m *Mux) awaitOpening(ctx context.Context) error {
	timeout := time.NewTimer(m.terms.connect)
	defer timeout.Stop()
	select {
	case m.pool.openings <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	case <-m.ctx.Done():
		return ErrLockerClosed
	case <-timeout.C:
		return m.unreachable()
	}
}

func (l *link) endOpening() {
	if l.opening {
		l.opening = false
		<-l.m.pool.openings
	}
}

// submit queues run behind the session's earlier calls.
func (s *Session) submit(run func(*link) error) *errand {
	e := &errand{run: run}
	if s.err != nil {
		e.finish(s.err)
		return e
	}
	s.link.errands = append(s.link.errands, e)
	s.link.rouse()
	return e
}

// submitNow is submit for a call that must not sit out a wait in progress.
func (s *Session) submitNow(run func(*link) error) *errand {
	if w := s.link.wait; w != nil && s.err == nil {
		s.m.cutShort(w)
	}
	e := s.submit(run)
	e.urgent = true
	return e
}

// complete waits for e, and gives the session up if that takes nearly a lease:
// its owner could no longer tell what it holds.
func (s *Session) complete(e *errand) error {
	if !s.m.sleepUntil(&e.signal, s.m.terms.trust, func() bool { return e.finished }) {
		s.m.expire(s.link)
	}
	return e.err
}

func (s *Session) ended(cause error) {
	s.err, s.hadLocks = cause, len(s.held) > 0
	s.m.quota.used -= s.reserved
	s.reserved = 0
	s.owner.End(cause)
}

// reserve adds n, which may be negative, to the session's part of the quota.
func (s *Session) reserve(n int) error {
	if s.err != nil {
		return s.err
	}
	if n > 0 {
		if err := s.m.quota.reserve(n); err != nil {
			return err
		}
	} else {
		s.m.quota.used += n
	}
	s.reserved += n
	return nil
}

// Holds reports whether the session lives and holds each of locks.
func (s *Session) Holds(locks ...backend.Lock) bool {
	s.m.mu.Lock()
	defer s.m.mu.Unlock()
	return s.err == nil && s.link.trusted(s.m.now()) && s.missing(locks) < 0
}

// missing returns the index of the first of locks that is not held, or -1.
func (s *Session) missing(locks []backend.Lock) int {
	return slices.IndexFunc(locks, func(l backend.Lock) bool { return s.held[l] == 0 })
}

// Unlock gives up one hold on each of locks. If one is not held it changes
// nothing, and returns that one's index.
func (s *Session) Unlock(locks []backend.Lock) (culprit int, err error) {
	s.m.mu.Lock()
	defer s.m.mu.Unlock()
	missing := new(int)
	err = s.complete(s.submitNow(func(*link) error {
		if i := s.missing(locks); i >= 0 {
			*missing = i
			return backend.ErrNotHeld
		}
		return s.release(locks, false)
	}))
	if err == backend.ErrNotHeld { //nolint:errorlint // only the errand's own result makes missing safe to read
		return *missing, err
	}
	return 0, err
}

// UnlockAll gives up every hold.
func (s *Session) UnlockAll() error {
	s.m.mu.Lock()
	defer s.m.mu.Unlock()
	return s.complete(s.submitNow(func(*link) error { return s.release(slices.Collect(maps.Keys(s.held)), true) }))
}

// release runs on the link's goroutine. It asks the server even if only counts
// change, so that success proves the session.
func (s *Session) release(locks []backend.Lock, everyHold bool) error {
	var last []backend.Lock
	s.m.mu.Lock()
	for _, l := range locks {
		switch count := s.held[l]; {
		case count > 1 && !everyHold:
			s.held[l]--
		case count > 0:
			last = append(last, l)
		}
	}
	s.m.mu.Unlock()

	if err := s.link.apply(last, nil, nil); lost(err) {
		return err
	}
	s.m.mu.Lock()
	defer s.m.mu.Unlock()
	for _, l := range last {
		delete(s.held, l)
	}
	return s.reserve(-len(last))
}

// Close frees the session's locks and its connection. It returns an error
// that matches ErrLost if it had locks that were not held until now. It must
// not be called twice at once.
func (s *Session) Close() error {
	m := s.m
	m.mu.Lock()
	defer m.mu.Unlock()
	earlier := s.err
	if w := s.link.wait; w != nil && earlier == nil {
		m.cutShort(w)
	}
	m.retire(s.link, errSessionClosed)
	for s.link.state != gone {
		m.sleep(&s.gone, nil, nil)
	}
	switch {
	case !s.hadLocks:
		return nil
	case earlier != nil:
		return earlier
	case s.link.result != nil && !lost(s.link.result):
		return fmt.Errorf("%w: %w", backend.ErrLost, s.link.result)
	}
	return s.link.result
}
