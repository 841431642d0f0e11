package memory

import (
	"context"
	"time"

	"github.com/lockkit/lockkit/backend"
)

// The application names that Inspect shows.
const (
	lockerApplication = "lockkit"
	dbApplication     = "memory.OpenDB"
	holdApplication   = "memory.Hold"
)

// session is an owner of locks: a Conn, a connection from OpenDB or a Hold.
// Backend.mu guards it, and is held by the callers of this file's functions.
type session struct {
	pid         int
	application string
	server      *server
	locks       map[*lock]uint64 // those that it holds, with the request that first won each
	request     uint64           // the number of its latest
	waiting     *waiter
	ended       error // why, or nil while it lives
}

func (b *Backend) newSession(application string) *session {
	b.lastPID++
	s := &session{pid: b.lastPID, application: application, server: b.primary(), locks: map[*lock]uint64{}}
	b.sessions[s.pid] = s
	return s
}

func (s *session) table() *table { return &s.server.table }

// kill ends s without a release.
func (b *Backend) kill(s *session, why error) {
	if s.ended == nil {
		b.died[s.pid] = true
		b.endSession(s, why)
	}
}

func (b *Backend) endSession(s *session, why error) {
	if s.ended == nil {
		s.ended = why
		delete(b.sessions, s.pid)
		s.table().releaseAll(s)
	}
}

// wait queues s for l after a refused try, and lets go of b.mu meanwhile. It
// reports false when d passes, ctx ends or s is withdrawn from the queue.
// The caller must then check that s has not ended, whatever the result.
func (b *Backend) wait(ctx context.Context, s *session, l backend.Lock, d time.Duration, since time.Time) (bool, error) {
	w, err := s.table().enqueue(s, l, since)
	if err != nil {
		return false, err
	}
	defer func() {
		if s.waiting == w {
			s.table().withdraw(s)
		}
	}()
	if patience := b.deadlockTimeout; patience < d {
		if !b.outlasts(ctx, w, patience) {
			return w.granted, nil
		}
		if s.table().deadlocked(w) {
			return false, errDeadlock
		}
		d -= patience
	}
	b.outlasts(ctx, w, d)
	return w.granted, nil
}

// outlasts sleeps without b.mu, and reports whether w is still waiting after d.
func (b *Backend) outlasts(ctx context.Context, w *waiter, d time.Duration) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	b.mu.Unlock()
	select {
	case <-w.left:
	case <-ctx.Done():
	case <-timer.C:
	}
	b.mu.Lock()
	return w.session.waiting == w && ctx.Err() == nil
}
