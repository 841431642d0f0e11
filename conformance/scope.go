package conformance

import (
	"context"
	"database/sql"
	"errors"
	"time"

	"github.com/lockkit/lockkit/advisory"
	"github.com/lockkit/lockkit/backend"
)

// scope is one way to hold a lock.
type scope struct {
	name     string
	sessions int
	needs    *feature // nil if every backend offers it
	open     func(s *scene, name string) *owner
}

var (
	viaConn        = scope{"Conn", 1, nil, func(s *scene, name string) *owner { return s.connect(name).owner }}
	viaBackendTx   = scope{"Backend.LockTx", 1, txLocks, backendTxOwner}
	viaBackendConn = scope{"Backend.LockConn", connSessions, connLocks, backendConnOwner}
	viaLock        = scope{"Lock", lockerSessions, nil, lockOwner}
	viaDo          = scope{"Do", lockerSessions, nil, doOwner}
	viaLockTx      = scope{"LockTx", 1, txLocks, lockTxOwner}
	viaDoTx        = scope{"DoTx", 1, nil, doTxOwner}
	viaLockConn    = scope{"LockConn", connSessions, connLocks, lockConnOwner}
	viaDoConn      = scope{"DoConn", connSessions, connLocks, doConnOwner}
	// A Session's Locker takes a second connection to interrupt a wait.
	viaSession = scope{"Session", 2, nil, sessionOwner}

	publicScopes = []scope{viaLock, viaDo, viaSession, viaLockTx, viaDoTx, viaLockConn, viaDoConn}
	// multiKeyScopes take several locks in one request, all or none.
	multiKeyScopes = append([]scope{viaBackendTx, viaBackendConn}, publicScopes...)
	allScopes      = append([]scope{viaConn}, multiKeyScopes...)
)

// inEach makes a case for each scope. play gets an owner in that scope, and
// may open so many other sessions.
func inEach(scopes []scope, name, rule string, others int, play func(*scene, *owner)) (cases []testCase) {
	for _, via := range scopes {
		cases = append(cases, via.needs.gate(testCase{
			name: name + "/" + via.name, rule: rule, sessions: via.sessions + others,
			play: func(s *scene) { play(s, via.open(s, via.name)) },
		})...)
	}
	return cases
}

// inPairs is like inEach, for two owners in the same scope and no other session.
func inPairs(scopes []scope, name, rule string, play func(s *scene, a, b *owner)) (cases []testCase) {
	for _, via := range scopes {
		cases = append(cases, inEach([]scope{via}, name, rule, via.sessions, func(s *scene, a *owner) {
			play(s, a, via.open(s, "another "+via.name))
		})...)
	}
	return cases
}

func request(wait time.Duration, locks []backend.Lock) advisory.Request {
	parts := make([]advisory.Request, len(locks))
	for i, l := range locks {
		parts[i] = advisory.Key(l.Key)
		if l.Mode == backend.Shared {
			parts[i] = parts[i].Shared()
		}
	}
	if wait == try || wait == forever {
		return advisory.All(parts...)
	}
	return advisory.All(parts...).Within(wait)
}

// method picks between the two forms of one of advisory's calls.
func method[F any](wait time.Duration, trying, waiting F) F {
	if wait == try {
		return trying
	}
	return waiting
}

func lockOwner(s *scene, name string) *owner { return s.goroutineOf(s.locker(), name) }

// goroutineOf returns one of the many owners that can share a Locker.
func (s *scene) goroutineOf(l *advisory.Locker, name string) *owner {
	var held []*advisory.Lock
	return &owner{
		s: s, name: name,
		acquire: func(ctx context.Context, wait time.Duration, locks []backend.Lock) error {
			lock, err := method(wait, l.TryLock, l.Lock)(ctx, request(wait, locks))
			if err == nil {
				held = append(held, lock)
			}
			return err
		},
		free: func() (err error) {
			for _, lock := range held {
				err = errors.Join(err, lock.Unlock())
			}
			held = nil
			return err
		},
	}
}

func sessionOwner(s *scene, name string) *owner {
	session := s.session(s.locker(advisory.WithMaxConns(1)))
	return &owner{
		s: s, name: name, free: session.UnlockAll,
		acquire: func(ctx context.Context, wait time.Duration, locks []backend.Lock) error {
			return method(wait, session.TryLock, session.Lock)(ctx, request(wait, locks))
		},
	}
}

func backendTxOwner(s *scene, name string) *owner {
	return txOwner(s, name, func(ctx context.Context, tx *sql.Tx, wait time.Duration, locks []backend.Lock) error {
		return busyUnless(s.Backend.LockTx(ctx, tx, locks, backend.TxOptions{Wait: wait}))
	})
}

func lockTxOwner(s *scene, name string) *owner {
	l := s.locker()
	return txOwner(s, name, func(ctx context.Context, tx *sql.Tx, wait time.Duration, locks []backend.Lock) error {
		return method(wait, l.TryLockTx, l.LockTx)(ctx, tx, request(wait, locks))
	})
}

// txOwner keeps one transaction from its first request until it is freed.
func txOwner(s *scene, name string, lock func(context.Context, *sql.Tx, time.Duration, []backend.Lock) error) *owner {
	var tx *sql.Tx
	return &owner{
		s: s, name: name,
		acquire: func(ctx context.Context, wait time.Duration, locks []backend.Lock) error {
			if tx == nil {
				tx = s.begin()
			}
			return lock(ctx, tx, wait, locks)
		},
		free: func() error {
			defer func() { tx = nil }()
			return tx.Commit()
		},
	}
}

func doOwner(s *scene, name string) *owner {
	l := s.locker()
	return callbackOwner(s, name, func(ctx context.Context, wait time.Duration, r advisory.Request, hold func() error) error {
		return method(wait, l.TryDo, l.Do)(ctx, r, func(context.Context) error { return hold() })
	})
}

func doTxOwner(s *scene, name string) *owner {
	l := s.locker()
	o := callbackOwner(s, name, func(ctx context.Context, wait time.Duration, r advisory.Request, hold func() error) error {
		return method(wait, l.TryDoTx, l.DoTx)(ctx, s.DB, r, func(context.Context, *sql.Tx) error { return hold() })
	})
	o.mayPoll = true
	return o
}

// callbackOwner holds one request at a time, by staying in a callback until it is freed.
func callbackOwner(s *scene, name string, do func(context.Context, time.Duration, advisory.Request, func() error) error) *owner {
	var inside *visit
	return &owner{
		s: s, name: name,
		acquire: func(ctx context.Context, wait time.Duration, locks []backend.Lock) error {
			v := s.visit(name+" is called", func(stay func() error) error { return do(ctx, wait, request(wait, locks), stay) })
			select {
			case <-v.entered:
				inside = v
				return nil
			case <-v.done:
				s.expectError(name+" without its callback having run", v.err)
				return v.err
			}
		},
		free: func() error {
			if inside == nil {
				return nil
			}
			defer func() { inside = nil }()
			return inside.leave()
		},
	}
}
