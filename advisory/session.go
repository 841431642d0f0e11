package advisory

import (
	"context"
	"errors"
	"sync"

	"github.com/lockkit/lockkit/backend"
	"github.com/lockkit/lockkit/internal/session"
	"github.com/lockkit/lockkit/keys"
)

// Session is one owner on a connection of its own, with PostgreSQL's rules:
// it is granted what it already holds, each grant needs its own Unlock, and
// the server finds its deadlocks, given a lease of three deadlock_timeouts.
//
// It is safe for concurrent use, but goroutines that share it do not exclude
// each other. A Session that is lost stays lost: close it and open another.
type Session struct {
	scope   scope
	ctx     context.Context
	cancel  context.CancelCauseFunc
	session *session.Session
	grants  grantLog
	close   func() error
}

// Session opens a Session, which must be closed. ctx bounds the opening only.
func (l *Locker) Session(ctx context.Context) (*Session, error) {
	s := new(Session)
	s.scope.init(context.WithoutCancel(ctx), l, s)
	s.ctx, s.cancel = context.WithCancelCause(&s.scope)
	var err error
	if s.session, err = l.mux.Session(ctx, (*sessionOwner)(s)); err != nil {
		s.cancel(nil)
		return nil, &Error{Op: "Session", Err: err}
	}
	s.close = sync.OnceValue(func() error { return s.endAll("Session.Close", s.session.Close()) })
	return s, nil
}

// sessionOwner is a Session as the engine sees it, which keeps End out of the public API.
type sessionOwner Session

func (o *sessionOwner) End(cause error) {
	s := (*Session)(o)
	err := &Error{Op: "Session", Err: cause}
	s.cancel(err)
	if errors.Is(cause, ErrLost) && s.scope.locker.config.observe != nil {
		go s.grants.endAll(err)
	}
}

// Lock waits for r's locks, and adds one hold on each. After an error the
// Session holds what it held before, unless it was lost.
func (s *Session) Lock(ctx context.Context, r Request) error { return s.lock(ctx, "Session.Lock", &r) }

// TryLock is [Session.Lock] that returns [ErrBusy] instead of waiting.
func (s *Session) TryLock(ctx context.Context, r Request) error {
	r = r.Within(0)
	return s.lock(ctx, "Session.TryLock", &r)
}

func (s *Session) lock(ctx context.Context, op string, r *Request) error {
	c := new(call)
	if err := c.start(ctx, s.scope.locker, op, r, 0); err != nil {
		return err
	}
	defer c.doneWaiting()
	i, err := c.vet(s.is)
	if err != nil {
		return c.failed(i, err)
	}
	if c.nest(); c.nested != nil {
		c.nested.self = s
	}
	if i, err := s.session.Lock(c.waitCtx(), c.request()); err != nil {
		return c.failed(i, err)
	}
	if c.doneWaiting(); !c.began.IsZero() {
		grants := s.grants.begin(c)
		orUndo(func() {
			for i, g := range grants {
				g.announce(i, i+1)
			}
		}, func() { _ = s.Unlock(*r) })
	}
	return nil
}

func (s *Session) is(h holder) bool { return h == holder(s) }

// Unlock gives up one hold on each of r's locks, in r's mode. If one is not
// held it changes nothing and returns [ErrNotHeld]. Nil proves that they were
// held until now.
func (s *Session) Unlock(r Request) error {
	p := new(plan)
	if err := s.scope.locker.makePlan(p, "Session.Unlock", &r, 0); err != nil {
		return err
	}
	if i, err := s.session.Unlock(p.locks); err != nil {
		return p.errorAt(i, err)
	}
	s.grants.release(p.locks)
	return nil
}

// UnlockAll gives up every hold. The Session stays open.
func (s *Session) UnlockAll() error { return s.endAll("Session.UnlockAll", s.session.UnlockAll()) }

// Close frees the Session's locks and its connection, and ends its context
// with [ErrClosed]. An error matches [ErrLost]: the locks that the Session had
// were not held until now. Repeated calls return the same.
func (s *Session) Close() error { return s.close() }

func (s *Session) endAll(op string, err error) error {
	if err != nil {
		err = &Error{Op: op, Err: err}
	}
	s.grants.endAll(err)
	return err
}

// Holds reports whether the Session holds every one of r's locks, in r's mode.
// It does no I/O, and is false once the Session is known to be lost.
func (s *Session) Holds(r Request) bool {
	var p plan
	return s.scope.locker.makePlan(&p, "Session.Holds", &r, 0) == nil && s.session.Holds(p.locks...)
}

// Context returns a context that ends when the Session is lost, with a cause
// that matches [ErrLost], or closed.
func (s *Session) Context() context.Context { return s.ctx }

func (s *Session) heldMode(k keys.Key) (Mode, bool) {
	if s.session.Holds(backend.Lock{Key: k, Mode: Exclusive}) {
		return Exclusive, true
	}
	return Shared, s.session.Holds(backend.Lock{Key: k, Mode: Shared})
}

func (s *Session) heldKeys(limit int) []keys.Key { return s.session.Keys(limit) }
