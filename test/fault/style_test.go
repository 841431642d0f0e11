package fault

import (
	"context"
	"database/sql"
	"errors"
	"sync"
	"time"

	"github.com/lockkit/lockkit/advisory"
	"github.com/lockkit/lockkit/test/testenv"
)

// hold is a lock, however it was taken.
type hold struct {
	ctx     context.Context
	release func() error
	session *advisory.Session // or nil
	conn    connection        // nil unless the lock is the connection's own
}

// connection is a *sql.Conn or a *sql.Tx.
type connection interface {
	execer
	QueryRowContext(context.Context, string, ...any) *sql.Row
}

var errResigned = errors.New("resigned")

// end releases the lock, and closes its Session, which would hide a leak from a check in between.
func (h hold) end() error {
	err := h.release()
	if h.session != nil {
		err = errors.Join(err, h.session.Close())
	}
	return err
}

// style is one of the ways to take a lock.
type style struct {
	name string
	take func(context.Context, client, advisory.Request) (hold, error)
}

var (
	viaLock = style{"Lock", func(ctx context.Context, c client, r advisory.Request) (hold, error) {
		lock, err := c.Lock(ctx, r)
		if err != nil {
			return hold{}, err
		}
		return hold{ctx: lock.Context(), release: lock.Unlock}, nil
	}}

	viaDo = style{"Do", func(ctx context.Context, c client, r advisory.Request) (hold, error) {
		return holdInCallback(func(fn func(context.Context) error) error { return c.Do(ctx, r, fn) })
	}}

	viaSession = style{"Session", func(ctx context.Context, c client, r advisory.Request) (hold, error) {
		session, err := c.Session(ctx)
		if err != nil {
			return hold{}, err
		}
		if err := session.Lock(ctx, r); err != nil {
			go session.Close() // on a silent network it takes a lease
			return hold{}, err
		}
		return hold{ctx: session.Context(), session: session, release: sync.OnceValue(func() error { return session.Unlock(r) })}, nil
	}}

	viaDoTx = style{"DoTx", func(ctx context.Context, c client, r advisory.Request) (hold, error) {
		return holdOnConnection(func(fn func(context.Context, *sql.Tx) error) error { return c.DoTx(ctx, c.db, r, fn) })
	}}

	viaDoConn = style{"DoConn", func(ctx context.Context, c client, r advisory.Request) (hold, error) {
		return holdOnConnection(func(fn func(context.Context, *sql.Conn) error) error { return c.DoConn(ctx, c.db, r, fn) })
	}}

	// viaOneTerm is Lead that does not campaign again once it has led.
	viaOneTerm = style{"Lead", func(ctx context.Context, c client, r advisory.Request) (hold, error) {
		return holdInCallback(func(fn func(context.Context) error) error {
			ctx, retire := context.WithCancel(ctx)
			defer retire()
			served := false
			err := c.Lead(ctx, r, func(term context.Context) error {
				defer retire()
				served = true
				return errors.Join(fn(term), errResigned)
			})
			switch {
			case errors.Is(err, errResigned): // Lead passes this on only if the lock outlived it
				return nil
			case served:
				return errors.Join(advisory.ErrLost, err)
			}
			return err
		})
	}}

	// holders differ in how they are told of a loss, and waiters in how they wait: Do waits as Lock does.
	holders    = []style{viaLock, viaDo, viaSession}
	waiters    = []style{viaLock, viaSession}
	allWaiters = []style{viaLock, viaSession, viaDoTx}
	allStyles  = []style{viaLock, viaDo, viaSession, viaDoTx}
)

// holdInCallback keeps do's callback running until the release. The callback
// returns nil whatever its context says, so any error is the library's.
func holdInCallback(do func(fn func(context.Context) error) error) (hold, error) {
	entered, leave := make(chan context.Context), make(chan struct{})
	result := async(func() error {
		return do(func(ctx context.Context) error {
			entered <- ctx
			<-leave
			return nil
		})
	})
	select {
	case err := <-result:
		return hold{}, err
	case ctx := <-entered:
		return hold{ctx: ctx, release: sync.OnceValue(func() error {
			close(leave)
			return <-result
		})}, nil
	}
}

// holdOnConnection is holdInCallback for a callback that is given a connection.
func holdOnConnection[C connection](do func(fn func(context.Context, C) error) error) (hold, error) {
	var conn connection
	h, err := holdInCallback(func(fn func(context.Context) error) error {
		return do(func(ctx context.Context, given C) error {
			conn = given
			return fn(ctx)
		})
	})
	h.conn = conn
	return h, err
}

// once takes r and gives it back.
func (st style) once(ctx context.Context, c client, r advisory.Request) error {
	return st.around(ctx, c, r, func() {})
}

// around runs work under r.
func (st style) around(ctx context.Context, c client, r advisory.Request, work func()) error {
	h, err := st.take(ctx, c, r)
	if err != nil {
		return err
	}
	work()
	return h.end()
}

type outcome struct {
	hold
	err error
}

// waiter is a call in progress.
type waiter <-chan outcome

// start begins to take r. What is still held when the test ends is released.
func (s *site) start(ctx context.Context, c client, st style, r advisory.Request) waiter {
	return async(func() outcome {
		h, err := st.take(ctx, c, r)
		if err == nil {
			context.AfterFunc(s.Context(), func() { _ = h.end() })
		}
		return outcome{h, err}
	})
}

// startBehind is start for a call that must wait, on a Locker from [site.watchedClient].
// It returns once the call has seen who is in its way.
func (s *site) startBehind(c client, st style, r advisory.Request) waiter {
	s.Helper()
	ctx, waiting := context.WithCancel(s.Context())
	defer waiting()
	w := s.start(context.WithValue(s.Context(), onWaiting{}, waiting), c, st, r)
	receive(s, st.name+" to wait", ctx.Done(), testenv.Timeout)
	return w
}

// onWaiting is the key of a context's function for the Waiting event.
type onWaiting struct{}

func (s *site) watchedClient(dsn string, opts ...advisory.Option) client {
	return s.client(dsn, append(opts, advisory.WithObserver(func(ctx context.Context, e advisory.Event) {
		if waiting, ok := ctx.Value(onWaiting{}).(context.CancelFunc); ok && e.Kind == advisory.Waiting {
			waiting()
		}
	}))...)
}

func (s *site) take(c client, st style, r advisory.Request) hold {
	s.Helper()
	return s.granted(s.start(s.Context(), c, st, r), testenv.Timeout)
}

func (s *site) granted(w waiter, bound time.Duration) hold {
	s.Helper()
	got := receive(s, "the grant", w, bound)
	s.must(got.err)
	return got.hold
}

func (s *site) refused(w waiter, bound time.Duration) error {
	s.Helper()
	got := receive(s, "the call's return", w, bound)
	if got.err == nil {
		s.Fatal("the lock was granted")
	}
	return got.err
}

// awaitSent returns when w's statement has sprung a proxy's trap.
func (s *site) awaitSent(what string, sent <-chan struct{}, w waiter) {
	s.Helper()
	select {
	case <-sent:
	case got := <-w:
		s.Fatalf("the call returned before %s was sent, with error %v", what, got.err)
	case <-time.After(testenv.Timeout):
		s.Fatalf("%s was not sent within %v", what, testenv.Timeout)
	}
}

// stillWaiting checks that none of ws has returned after d.
func (s *site) stillWaiting(d time.Duration, ws ...waiter) {
	s.Helper()
	time.Sleep(d)
	for i, w := range ws {
		select {
		case got := <-w:
			s.Fatalf("waiter %d returned early, with error %v", i, got.err)
		default:
		}
	}
}

// call is one use of the API that needs the database.
type call func(context.Context) error

// sessionCalls are the calls that take session-level locks.
func (c client) sessionCalls(r advisory.Request) map[string]call {
	return map[string]call{
		"Lock":       func(ctx context.Context) error { return viaLock.once(ctx, c, r) },
		"TryLock":    func(ctx context.Context) error { return viaLock.once(ctx, c, r.Within(0)) },
		"Do, within": func(ctx context.Context) error { return viaDo.once(ctx, c, r.Within(50*time.Millisecond)) },
		"Session":    func(ctx context.Context) error { return viaSession.once(ctx, c, r) },
		"TryEach": func(ctx context.Context) error {
			locks, err := c.TryEach(ctx, r)
			return errors.Join(err, advisory.UnlockAll(locks...))
		},
	}
}

// calls adds the inspections to sessionCalls.
func (c client) calls(r advisory.Request) map[string]call {
	calls := c.sessionCalls(r)
	calls["Held"] = func(ctx context.Context) error {
		_, err := c.Held(ctx, r)
		return err
	}
	calls["Inspect"] = func(ctx context.Context) error {
		_, err := c.Inspect(ctx, r)
		return err
	}
	return calls
}

func (c client) leadCall(r advisory.Request) call {
	return func(ctx context.Context) error { return c.Lead(ctx, r, func(context.Context) error { return nil }) }
}

func (c client) txCall(r advisory.Request) call {
	return func(ctx context.Context) error { return viaDoTx.once(ctx, c, r) }
}
