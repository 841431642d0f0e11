package advisory_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/lockkit/lockkit/advisory"
	"github.com/lockkit/lockkit/backend"
	"github.com/lockkit/lockkit/backend/memory"
	"github.com/lockkit/lockkit/keys"
)

// network delays a backend's calls. It can also make the connections opened so
// far silent, so that their calls block as they do in lib/pq.
type network struct {
	*memory.Backend
	poolSize                int
	roundTrip               atomic.Int64
	batchStall              atomic.Int64 // delays batches, and not heartbeats
	txStall                 atomic.Int64 // delays transaction locks on their way
	connectTime             time.Duration
	refusing                atomic.Bool
	connects, open, batches atomic.Int32
	txWaits                 atomic.Int32
	lastTxWait              atomic.Int64
	poolFull                atomic.Bool
	era                     atomic.Int32 // connections of an earlier one are silent
	ended                   <-chan struct{}
}

func (w world) network() *network { return &network{Backend: w.fake, ended: w.ctx.Done()} }

func (n *network) Traits() (backend.Traits, error) { return backend.Traits{PoolSize: n.poolSize}, nil }

func (n *network) Connect(ctx context.Context, lease time.Duration) (backend.Conn, error) {
	if n.poolFull.Load() {
		<-ctx.Done()
		return nil, ctx.Err()
	}
	if n.connectTime > 0 { // a timer that is already due can crash the race detector; see golang/go#78156
		select {
		case <-time.After(n.connectTime):
		case <-ctx.Done():
		}
	}
	if n.refusing.Load() {
		return nil, errRefused
	}
	n.connects.Add(1)
	n.open.Add(1)
	conn, err := n.Backend.Connect(ctx, lease)
	return &distantConn{conn, n, n.era.Load()}, err
}

// Origin counts the time to connect as time in a pooler's queue.
func (c *distantConn) Origin() backend.Origin {
	origin := c.Conn.Origin()
	origin.Queued = c.network.connectTime
	return origin
}

var errRefused = errors.New("connection refused")

type distantConn struct {
	backend.Conn
	network *network
	era     int32
}

func (c *distantConn) travel() {
	if c.era != c.network.era.Load() {
		<-c.network.ended
	}
	if half := time.Duration(c.network.roundTrip.Load() / 2); half > 0 {
		time.Sleep(half + rand.N(half/10))
	}
}

func (c *distantConn) Apply(release, try []backend.Lock, granted []bool) error {
	c.network.batches.Add(1)
	time.Sleep(time.Duration(c.network.batchStall.Load()))
	c.travel()
	defer c.travel()
	return c.Conn.Apply(release, try, granted)
}

// Close may be what releases the last lock.
func (c *distantConn) Close() error {
	time.Sleep(time.Duration(c.network.batchStall.Load()))
	c.travel()
	defer c.network.open.Add(-1)
	return c.Conn.Close()
}

func (c *distantConn) Renew() error {
	c.travel()
	defer c.travel()
	return c.Conn.Renew()
}

func (c *distantConn) Wait(l backend.Lock, d, waited time.Duration) (bool, error) {
	c.travel()
	defer c.travel()
	return c.Conn.Wait(l, d, waited)
}

func (c *distantConn) Inspect(ks []keys.Key) ([]backend.Entry, error) {
	c.travel()
	defer c.travel()
	return c.Conn.Inspect(ks)
}

func (c *distantConn) Died(rivals []backend.Entry) ([]int, error) {
	c.travel()
	defer c.travel()
	return c.Conn.Died(rivals)
}

func TestRoundTripsLongerThanAHeartbeatLeaveRoomForWork(t *testing.T) {
	inWorld(t, func(w world) {
		net := w.network()
		lock := w.lock(w.processOn(net), advisory.Name("job"))
		net.roundTrip.Store(int64(800 * time.Millisecond))
		time.Sleep(time.Minute)
		defer time.AfterFunc(time.Hour, func() { net.roundTrip.Store(0) }).Stop()
		w.takesAtMost(2*time.Second, lock.Unlock)
	})
}

// The heartbeat between the stalls renews the lease, so the lease alone does not bound the call.
func TestUnlockReturnsWithinTheLeaseThroughTwoStalls(t *testing.T) {
	for _, kind := range []string{"Lock", "Session"} {
		t.Run(kind, func(t *testing.T) {
			inWorld(t, func(w world) {
				net := w.network()
				net.poolSize = 2 // one link, which both calls must share
				locker, job, other := w.processOn(net), advisory.Name("job"), advisory.Name("other")
				var unlock func() error
				try := func() error { return locker.TryDo(w.ctx, other, nothing) }
				if kind == "Lock" {
					unlock = w.lock(locker, job).Unlock
				} else {
					session, err := locker.Session(w.ctx)
					w.must(err)
					w.must(session.Lock(w.ctx, job))
					unlock, try = func() error { return session.Unlock(job) }, func() error { return session.TryLock(w.ctx, other) }
				}
				net.batchStall.Store(int64(10 * time.Second))
				tried := start(try)
				w.takesAtMost(15*time.Second, func() error {
					w.wantIs(unlock(), advisory.ErrLost)
					return nil
				})
				net.batchStall.Store(0)
				if err := <-tried; err != nil {
					w.wantIs(err, advisory.ErrLost)
				}
				time.Sleep(15 * time.Second)
				if w.held(locker, "job") {
					w.Error("the lock outlived its unconfirmed release")
				}
			})
		})
	}
}

func TestLockerWorksAfterAFailoverThatStrandedManySessions(t *testing.T) {
	inWorld(t, func(w world) {
		net := w.network()
		locker := w.processOn(net)
		for range 20 {
			_, err := locker.Session(w.ctx)
			w.must(err)
		}
		net.era.Add(1)
		time.Sleep(20 * time.Second)
		w.must(locker.TryDo(w.ctx, advisory.Name("job"), nothing))
	})
}

func TestLongWaitIsCancelledThoughThePoolHasFilled(t *testing.T) {
	inWorld(t, func(w world) {
		net := w.network()
		locker, other := w.processOn(net), w.process()
		w.fake.Name("job").HoldShared() // two holders make the slices grow
		w.lock(other, advisory.Name("job").Shared())
		ctx, cancel := context.WithCancel(w.ctx)
		done := start(func() error { return locker.Do(ctx, advisory.Name("job"), nothing) })
		time.Sleep(time.Minute)

		net.poolFull.Store(true)
		cancel()
		w.wantIs(<-done, context.Canceled)
		time.Sleep(1900 * time.Millisecond)
		if entries, err := other.Inspect(w.ctx); err != nil || len(entries) != 2 {
			w.Errorf("got %+v, %v; want the two readers alone", entries, err)
		}
	})
}

// The link yields after a batch, so that the callers it woke are all in the next.
func TestCallersThatAreWokenTogetherShareARoundTrip(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	inWorld(t, func(w world) {
		const callers, rounds = 8, 100
		net := w.network()
		net.roundTrip.Store(int64(time.Millisecond))
		locker := w.processOn(net, advisory.WithMaxConns(1))
		var group sync.WaitGroup
		for i := range callers {
			group.Go(func() {
				time.Sleep(time.Duration(i) * 300 * time.Microsecond) // out of step at first
				for round := range rounds {
					if err := locker.Do(w.ctx, advisory.Name(fmt.Sprint(i, "/", round)), nothing); err != nil {
						w.Error(err)
					}
				}
			})
		}
		if group.Wait(); net.batches.Load() > 2*rounds*11/10 {
			w.Errorf("%d rounds of a lock and an unlock took %d round trips", rounds, net.batches.Load())
		}
	})
}

// LockConn only tries, as on PostgreSQL.
func (n *network) LockConn(ctx context.Context, conn *sql.Conn, locks []backend.Lock, opts backend.ConnOptions) (backend.Unlock, bool, error) {
	opts.Wait = 0
	return n.Backend.LockConn(ctx, conn, locks, opts)
}

func (n *network) LockTx(ctx context.Context, tx backend.Tx, locks []backend.Lock, opts backend.TxOptions) (bool, error) {
	if time.Sleep(time.Duration(n.txStall.Load())); opts.Wait > 0 {
		n.txWaits.Add(1)
		n.lastTxWait.Store(int64(opts.Wait))
	}
	return n.Backend.LockTx(ctx, tx, locks, opts)
}
