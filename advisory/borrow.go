package advisory

import (
	"cmp"
	"context"
	"database/sql/driver"
	"errors"
	"slices"
	"time"

	"github.com/lockkit/lockkit/backend"
	"github.com/lockkit/lockkit/internal/acquire"
	"github.com/lockkit/lockkit/internal/contest"
	"github.com/lockkit/lockkit/internal/detach"
	"github.com/lockkit/lockkit/internal/turnstile"
	"github.com/lockkit/lockkit/keys"
)

// DoTx and DoConn lock on a connection that they borrow from the application's
// pool. Were each waiter to keep one, a busy key would take the pool, and its
// holder could get no other. So waiters queue here, and give the connection
// back between attempts.

const (
	// perKey callers of one key may have a connection: its holder and the next.
	perKey = 2
	// One connection in poolShare may wait on the server. The other callers poll.
	poolShare = 4
	// assumedPool stands in for a bound that cannot be seen. It is PgBouncer's default.
	assumedPool = 20
	// pollersPerPause bounds the rate of all polls together.
	pollersPerPause = 16
)

// borrowers is the callers of one Locker that lock on borrowed connections.
type borrowers struct {
	byKey    turnstile.Turnstiles[keys.Key]
	onServer turnstile.Turnstiles[struct{}]
}

// borrower asks for a call's locks on a connection of the application's.
type borrower interface {
	// attempt keeps nothing unless it reports true.
	attempt(ctx context.Context, a ask) (granted bool, err error)
}

// ask is the terms of one attempt. The zero value only tries.
type ask struct {
	// wait bounds it, and waited is how long the call has waited before.
	wait, waited time.Duration
	brief        bool // see backend.TxOptions
	// mustTry, unless nil, is asked once the attempt has reached the server. If
	// it reports true, the attempt does not wait.
	mustTry func() bool
}

// pooledWait is one call's way through the turnstiles.
type pooledWait struct {
	*call
	ctx      context.Context
	borrower borrower
	db       Beginner

	since    time.Time
	contest  *contest.Contest
	moved    chan struct{}
	turn     *turnstile.Ticket[keys.Key]
	seat     *turnstile.Ticket[struct{}]
	plea     *Lock // or nil
	crowding crowding
}

// borrow attempts until the locks are granted. The caller then calls leave when they end.
func (c *call) borrow(ctx context.Context, b borrower, db Beginner) (leave func(), err error) {
	w := &pooledWait{call: c, ctx: ctx, borrower: b, db: db}
	granted := false
	defer func() { // also after a panic in the observer
		w.setPlea(false)
		if w.seat.Leave(); !granted || w.reads() {
			w.turn.Leave()
		}
	}()
	// A reader need not queue behind readers, and only the server knows of any writer.
	if c.wait == 0 || w.reads() {
		if granted, err = w.attempt(ask{}); granted || err != nil {
			return func() {}, err
		}
	}
	if c.wait > 0 {
		granted, err = w.wait()
	}
	if errors.Is(err, detach.ErrNoAnswer) && w.turn != nil && !w.turn.Position().Refused {
		// Those in line have been waiting for the same pool, and would each wait as long again.
		w.turn.RefuseWaiting(c.locker.terms.Connect / 2)
	}
	if granted {
		w.turn.Served()
	} else if err == nil {
		err = c.busy()
	}
	return func() { w.turn.Leave() }, err
}

// gate returns the lock that the call queues on: its least exclusive one, or else its least.
func (w *pooledWait) gate() int {
	return max(0, slices.IndexFunc(w.locks, func(l backend.Lock) bool { return l.Mode == Exclusive }))
}

func (w *pooledWait) reads() bool { return w.locks[w.gate()].Mode == Shared }

func (w *pooledWait) elapsed() time.Duration { return time.Since(w.since) + 1 } // zero means unset

func (w *pooledWait) left() time.Duration { return w.call.wait - time.Since(w.since) }

func (w *pooledWait) wait() (granted bool, err error) {
	w.since, w.moved = time.Now(), make(chan struct{}, 1)
	for try := !w.reads(); ; try = false {
		// A nested reader passes, since a writer in line would be waiting for its ancestor.
		if w.turn == nil && w.joins == nil && w.db != nil {
			if err := w.awaitTurn(); err != nil {
				return false, err
			}
		}
		left := w.left()
		if left <= 0 { // whatever was in the way here may have gone
			return w.attempt(ask{})
		}
		if try && (w.turn == nil || w.turn.Position().First) {
			if granted, _, err = w.timedAttempt(ask{}); granted || err != nil {
				return granted, err
			}
		}
		w.announce()
		if granted, err = w.oneRound(); granted || err != nil {
			return granted, err
		}
		if len(w.locks) > 1 {
			// It may be waiting for another key, whose holder is in this line.
			w.turn.Leave()
			w.turn = nil
		}
	}
}

func (w *pooledWait) announce() {
	if w.contest == nil {
		w.contest = contest.New(w.elapsed())
		w.waiting(0, len(w.locks))
	}
}

func (w *pooledWait) awaitTurn() error {
	w.turn = w.locker.borrowers.byKey.Join(w.locks[w.gate()].Key, perKey, w.moved)
	for {
		switch at := w.turn.Position(); {
		case at.Refused:
			return detach.ErrNoAnswer
		case at.Admitted || w.left() <= 0:
			return nil
		}
		w.leaveSeat() // which would be no use to anyone meanwhile
		w.announce()
		if err := w.sleep(w.left()); err != nil {
			return err
		}
	}
}

// sleep returns after d, or when the call has moved up at a turnstile.
func (w *pooledWait) sleep(d time.Duration) error {
	w.count(w.gate())
	defer w.uncount()
	var timeout <-chan time.Time
	if d < backend.Forever/2 {
		timeout = time.After(d)
	}
	select {
	case <-w.moved:
	case <-timeout:
	case <-w.ctx.Done():
	}
	return acquire.EndOf(w.ctx)
}

// oneRound is a slice on the server if there is a seat, or else a pause and a try.
func (w *pooledWait) oneRound() (granted bool, err error) {
	if w.crowding.seen {
		return w.pollInCrowd()
	}
	if w.seat == nil {
		w.seat = w.locker.borrowers.onServer.Join(struct{}{}, max(1, w.poolSize()/poolShare), w.moved)
	}
	seat := w.seat.Position()
	if !seat.Admitted {
		if err := w.pause(seat.Line); err != nil || w.seat.Position().Admitted {
			return false, err
		}
		return w.attempt(ask{})
	}
	whole := w.locker.mux.Slice()
	if !w.crowding.congested { // long slices that filled a pooler would shut the holder out
		whole = w.contest.Slice(whole)
	}
	slice, last := beforeDeadline(w.ctx, min(w.left(), whole))
	brief := slice == whole && w.turn != nil && w.turn.Position().Brisk
	began := time.Now()
	granted, queued, err := w.timedAttempt(ask{wait: max(0, slice), waited: time.Since(w.since), brief: brief})
	w.leaveSeat()
	switch {
	case granted || err != nil || w.left() <= 0:
		return granted, err
	case w.crowding.seen:
		w.contest.Polled(queued)
		return false, nil
	case time.Since(began) <= slice/2: // this kind of lock only tries
		w.plead()
		return false, w.pause(0)
	case last:
		<-w.ctx.Done()
		return false, acquire.EndOf(w.ctx)
	}
	w.contest.Unserved()
	if w.look(); !w.contest.Queues(false) {
		w.pollFromNow()
	}
	return false, nil
}

func (w *pooledWait) leaveSeat() {
	w.seat.Leave()
	w.seat = nil
}

func (w *pooledWait) pause(pollers int) error {
	now := w.elapsed()
	pause := (w.contest.NextPoll(now, false) - now) + contest.MaxPoll*time.Duration(pollers/pollersPerPause)
	return w.sleep(min(pause, w.left()))
}

func (w *pooledWait) poolSize() int {
	size := 0
	if pool, ok := w.db.(connSource); ok {
		size = pool.Stats().MaxOpenConnections
	}
	return cmp.Or(size, assumedPool)
}

// attempt repeats while it meets dead connections in the pool. database/sql
// does that only for some calls and some drivers.
func (w *pooledWait) attempt(a ask) (granted bool, err error) {
	granted, err = w.borrower.attempt(w.ctx, a)
	if pool, ok := w.db.(connSource); ok && errors.Is(err, driver.ErrBadConn) {
		for stale := pool.Stats().Idle + 1; stale > 0 && errors.Is(err, driver.ErrBadConn); stale-- {
			granted, err = w.borrower.attempt(w.ctx, a)
		}
	}
	return granted, err
}
