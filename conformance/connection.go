package conformance

import (
	"context"
	"database/sql"
	"errors"
	"time"

	"github.com/lockkit/lockkit/advisory"
	"github.com/lockkit/lockkit/backend"
	"github.com/lockkit/lockkit/keys"
)

// connSessions allows for a second connection, with which LockConn may check the first.
const connSessions = 2

func connectionCases() []testCase {
	return connLocks.gate(
		testCase{
			name: "connection/outlasts", rule: "a connection keeps its locks through its own transactions, and while idle for longer than the lease",
			sessions: connSessions + 1, play: connectionKeepsLocks,
		},
		testCase{
			name: "connection/own-lock", rule: "a key that the connection holds already is busy if it came from the pool, and otherwise ErrDeadlock",
			sessions: connSessions + 1, play: connectionMeetsItself,
		},
		testCase{
			name: "connection/killed", rule: "a connection that has lost its locks runs no statement, and its unlock gets ErrLost",
			sessions: connSessions + 2, play: killedConnectionStops,
		},
		testCase{
			name: "connection/killed-DoConn", rule: "a DoConn whose connection is ended runs no statement beside its successor, and gets ErrLost",
			sessions: connSessions + 2, play: killedDoConnStops,
		},
	)
}

func (s *scene) borrow() *sql.Conn {
	conn, err := s.DB.Conn(s.ctx)
	s.must("DB.Conn", err)
	return conn
}

// lockOn calls Backend.LockConn once, and reports a refusal as ErrBusy.
func lockOn(ctx context.Context, s *scene, conn *sql.Conn, locks []backend.Lock, opts backend.ConnOptions) (func() error, error) {
	opts.DB = s.DB
	unlock, granted, err := s.Backend.LockConn(ctx, conn, locks, opts)
	return func() error { return unlock(s.ctx) }, busyUnless(granted, err)
}

// backendConnOwner polls, because LockConn may give up before its Wait is over.
func backendConnOwner(s *scene, name string) *owner {
	return connOwner(s, name, func(ctx context.Context, conn *sql.Conn, wait time.Duration, locks []backend.Lock) (func() error, error) {
		for began, left := time.Now(), wait; ; time.Sleep(min(left, moment/4)) {
			unlock, err := lockOn(ctx, s, conn, locks, backend.ConnOptions{Wait: min(left, time.Second), Lease: longLease})
			left = wait - time.Since(began)
			if left <= 0 || !errors.Is(err, backend.ErrBusy) {
				return unlock, err
			}
		}
	})
}

func lockConnOwner(s *scene, name string) *owner {
	l := s.locker()
	return connOwner(s, name, func(ctx context.Context, conn *sql.Conn, wait time.Duration, locks []backend.Lock) (func() error, error) {
		held, err := l.LockConn(ctx, s.DB, conn, tryingIf(wait, request(wait, locks)))
		return held.Unlock, err
	})
}

func doConnOwner(s *scene, name string) *owner {
	l := s.locker()
	o := callbackOwner(s, name, func(ctx context.Context, wait time.Duration, r advisory.Request, hold func() error) error {
		return l.DoConn(ctx, s.DB, tryingIf(wait, r), func(context.Context, *sql.Conn) error { return hold() })
	})
	o.mayPoll = true
	return o
}

// tryingIf serves the calls that have no Try form.
func tryingIf(wait time.Duration, r advisory.Request) advisory.Request {
	if wait == try {
		return r.Within(0)
	}
	return r
}

// connOwner keeps one connection from its first request until it is freed.
func connOwner(s *scene, name string, lock func(context.Context, *sql.Conn, time.Duration, []backend.Lock) (func() error, error)) *owner {
	var conn *sql.Conn
	var unlocks []func() error
	turn := make(chan struct{}, 1) // the end of the case may come during a request
	o := &owner{s: s, name: name, mayPoll: true}
	o.acquire = func(ctx context.Context, wait time.Duration, locks []backend.Lock) error {
		turn <- struct{}{}
		defer func() { <-turn }()
		// A refusal may have closed the last one for good.
		if conn != nil && len(unlocks) == 0 && conn.PingContext(s.ctx) != nil {
			_ = conn.Close()
			conn = nil
		}
		if conn == nil {
			conn = s.borrow()
		}
		unlock, err := lock(ctx, conn, wait, locks)
		if err == nil {
			unlocks = append(unlocks, unlock)
		}
		return err
	}
	o.free = func() (err error) {
		turn <- struct{}{}
		defer func() { <-turn }()
		for _, unlock := range unlocks {
			err = errors.Join(err, unlock())
		}
		if conn != nil {
			_ = conn.Close() // It may have been closed for good.
		}
		conn, unlocks = nil, nil
		return err
	}
	s.atEnd(o.free)
	return o
}

// lockedConnection returns a connection that holds k, and its owner.
func lockedConnection(s *scene, k keys.Key, lease time.Duration) (conn *sql.Conn, o *owner) {
	o = connOwner(s, "a connection", func(ctx context.Context, c *sql.Conn, _ time.Duration, locks []backend.Lock) (func() error, error) {
		conn = c
		return lockOn(ctx, s, c, locks, backend.ConnOptions{Lease: lease})
	})
	o.takes(exclusive(k))
	return conn, o
}

func execOn(s *scene, conn *sql.Conn) error {
	_, err := conn.ExecContext(s.ctx, "SELECT 1")
	return err
}

func connectionKeepsLocks(s *scene) {
	rival, k := s.connect("a rival"), s.key()
	conn, o := lockedConnection(s, k, s.shortLease)
	for _, end := range []func(*sql.Tx) error{(*sql.Tx).Commit, (*sql.Tx).Rollback} {
		tx, err := conn.BeginTx(s.ctx, nil)
		s.must("BeginTx on the connection", err)
		s.expect("the end of a transaction on the connection", end(tx), nil)
		rival.findsHeld(exclusive(k))
	}
	s.step("the connection is idle for longer than its lease")
	time.Sleep(pastLease(s))
	rival.findsHeld(exclusive(k))
	s.expect("a statement on the connection", execOn(s, conn), nil)
	o.releases()
	rival.findsFree(k)
}

func connectionMeetsItself(s *scene) {
	rival, k := s.connect("a rival"), s.keys(2)
	conn, o := lockedConnection(s, k[1], longLease)
	for _, mode := range modes {
		again := []backend.Lock{exclusive(k[0]), {Key: k[1], Mode: mode}}
		_, err := lockOn(s.ctx, s, conn, again, backend.ConnOptions{Lease: longLease, Pooled: true})
		s.expect("LockConn again, as if from the pool", err, backend.ErrBusy)
		_, err = lockOn(s.ctx, s, conn, again, backend.ConnOptions{Lease: longLease})
		s.expect("LockConn again", err, backend.ErrDeadlock)
		rival.findsFree(k[0])
		rival.findsHeld(exclusive(k[1]))
	}
	o.releases()
	rival.findsFree(k[1])
}

func killedConnectionStops(s *scene) {
	rival, k := s.connect("a rival"), s.key()
	conn, o := lockedConnection(s, k, longLease)
	rival.terminate(k, writer)
	rival.takes(exclusive(k))
	s.expectError("a statement on the connection", execOn(s, conn))
	s.expect("the unlock", o.free(), backend.ErrLost)
}

func killedDoConnStops(s *scene) {
	rival, k := s.connect("a rival"), s.key()
	err := s.locker().DoConn(s.ctx, s.DB, advisory.Key(k), func(_ context.Context, conn *sql.Conn) error {
		s.expect("a statement", execOn(s, conn), nil)
		rival.terminate(k, writer)
		rival.takes(exclusive(k))
		s.expectError("a statement beside the successor", execOn(s, conn))
		return nil
	})
	s.expect("DoConn", err, advisory.ErrLost)
}
