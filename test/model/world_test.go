package model

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lockkit/lockkit/backend"
	"github.com/lockkit/lockkit/keys"
)

// The first actors are sessions and the rest are transactions.
const sessionActors, allActors = 3, 6

// scriptKeys are few, so that actors meet, and in locking order.
var scriptKeys = []keys.Key{keys.Int64(-5), keys.Int64(1), keys.Pair(0, 1)}

// server is the fake or PostgreSQL.
type server struct {
	backend.Backend
	db        *sql.DB
	terminate func(pid int) error
	stirred   chan struct{} // a call has ended, or the server has spoken
}

func (s server) stir() {
	select {
	case s.stirred <- struct{}{}:
	default:
	}
}

// world is a server with the actors of one script.
type world struct {
	server
	actors [allActors]actor
}

// actor makes one call at a time, in the background.
type actor struct {
	conn   backend.Conn
	tx     *sql.Tx
	pid    atomic.Int64
	cancel context.CancelFunc // ends the latest call's context
	call   sync.WaitGroup
	result atomic.Value // a string: the latest call's outcome
}

const pending = "pending"

// start begins a step and does not wait for it.
func (w *world) start(s step) {
	a := &w.actors[s.actor]
	if s.op == opCancel {
		a.cancel()
		return
	}
	a.call.Wait()
	ctx, cancel := context.WithCancel(context.Background())
	a.cancel = cancel
	a.result.Store(pending)
	a.call.Go(func() {
		defer cancel()
		a.result.Store(w.perform(ctx, a, s))
		w.stir()
	})
}

func (w *world) perform(ctx context.Context, a *actor, s step) string {
	switch s.op {
	case opConnect:
		return outcome(nil, w.connect(a))
	case opApply:
		granted := make([]bool, len(s.locks))
		err := a.conn.Apply(s.release, s.locks, granted)
		return outcome(granted, err)
	case opWait:
		granted, err := a.conn.Wait(s.locks[0], s.options.Wait, 0)
		return outcome([]bool{granted}, err)
	case opInterrupt:
		return outcome(nil, a.conn.Interrupt(int(w.actors[s.target].pid.Load()), s.locks[0].Key))
	case opRenew:
		return outcome(nil, a.conn.Renew())
	case opClose, opRollback:
		return outcome(nil, a.finish())
	case opBegin:
		return outcome(nil, w.begin(a, s))
	case opLockTx:
		granted, err := w.LockTx(ctx, a.tx, s.locks, s.options)
		if ctx.Err() != nil && err != nil {
			_ = a.finish() // Whether the transaction is ruined is up to the driver.
			return "cancelled"
		}
		return outcome([]bool{granted}, err)
	case opExec:
		_, err := a.tx.ExecContext(ctx, s.sql)
		return outcome(nil, err)
	case opCommit:
		defer func() { _ = a.finish() }()
		return fmt.Sprint("committed ", a.tx.Commit() == nil)
	case opTerminate:
		if err := w.terminate(int(a.pid.Load())); err != nil {
			return outcome(nil, err)
		}
		defer func() { _ = a.finish() }()
		if a.conn != nil {
			return outcome(nil, a.conn.Renew())
		}
		return fmt.Sprint("committed ", a.tx.Commit() == nil)
	}
	panic(s.op)
}

func (w *world) connect(a *actor) (err error) {
	if a.conn, err = w.Connect(context.Background(), 24*time.Hour); err != nil {
		return err
	}
	pid, err := a.conn.PID()
	a.pid.Store(int64(pid))
	return err
}

// begin learns the transaction's pid by having it lock a key of its own.
func (w *world) begin(a *actor, s step) (err error) {
	ctx := context.Background()
	if a.tx, err = w.db.BeginTx(ctx, &sql.TxOptions{Isolation: s.isolation}); err != nil {
		return err
	}
	own := keys.Pair(1, int32(s.actor))
	opts := backend.TxOptions{Wait: backend.Forever, AnyIsolation: true}
	if _, err := w.LockTx(ctx, a.tx, []backend.Lock{{Key: own}}, opts); err != nil {
		return err
	}
	entries, err := w.Inspect(ctx, []keys.Key{own})
	if err != nil || len(entries) != 1 {
		return errors.Join(err, fmt.Errorf("the transaction's own key has the entries %v", entries))
	}
	a.pid.Store(int64(entries[0].PID))
	return nil
}

func (a *actor) finish() (err error) {
	if a.conn != nil {
		err = a.conn.Close()
	} else if a.tx != nil {
		err = a.tx.Rollback()
	}
	a.conn, a.tx = nil, nil
	a.pid.Store(0) // The pool gives the connection to another actor.
	return err
}

// close lets every actor finish. Each wait ends, as no deadlock is left standing.
func (w *world) close() {
	var all sync.WaitGroup
	for i := range w.actors {
		all.Go(func() {
			w.actors[i].call.Wait()
			_ = w.actors[i].finish()
		})
	}
	all.Wait()
}
