package mux

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/lockkit/lockkit/backend"
	"github.com/lockkit/lockkit/backend/memory"
	"github.com/lockkit/lockkit/keys"
)

// weather is what may go wrong in a run. Its seed fixes the choices, but not
// the order of goroutines that wake at one instant.
type weather struct {
	latency                 time.Duration // at most, each way
	errors, kills, silences bool
	calm                    atomic.Bool

	mu  sync.Mutex
	rng *rand.Rand
}

func (w *weather) intN(n int) int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.rng.IntN(n)
}

func (w *weather) upTo(d time.Duration) time.Duration { return time.Duration(w.intN(int(d) + 1)) }
func (w *weather) strikes(on bool, oneIn int) bool {
	return on && !w.calm.Load() && w.intN(oneIn) == 0
}

// faultyBackend is one process's way to the server.
type faultyBackend struct {
	*memory.Backend
	t    *testing.T
	w    *weather
	open atomic.Int32
}

func (b *faultyBackend) Connect(ctx context.Context, lease time.Duration) (backend.Conn, error) {
	time.Sleep(b.w.upTo(4 * b.w.latency))
	if b.w.strikes(b.w.errors, 10) {
		return nil, errInjected
	}
	conn, err := b.Backend.Connect(ctx, lease)
	if err != nil {
		return nil, err
	}
	b.open.Add(1)
	return &faultyConn{Conn: conn, b: b, lease: lease, held: map[backend.Lock]bool{}}, nil
}

// faultyConn also checks the caller's side of the backend.Conn contract.
type faultyConn struct {
	backend.Conn
	b     *faultyBackend
	lease time.Duration
	held  map[backend.Lock]bool
	lost  bool
}

func (c *faultyConn) travel() {
	w := c.b.w
	time.Sleep(w.upTo(w.latency))
	if w.strikes(w.silences, 300) {
		time.Sleep(w.upTo(2 * c.lease))
	}
	if w.strikes(w.kills, 150) {
		pid, _ := c.PID()
		c.b.Terminate(pid)
	}
}

// call makes a round trip. failing, unless nil, is what a failed statement still does.
func (c *faultyConn) call(working, failing func() error) error {
	if c.lost {
		c.b.t.Error("a call followed ErrLost")
	}
	c.travel()
	var err error
	if failing == nil || !c.b.w.strikes(c.b.w.errors, 40) {
		err = working()
	} else if err = failing(); err == nil {
		err = errInjected
	}
	c.travel()
	c.lost = lost(err)
	return err
}

func (c *faultyConn) note(l backend.Lock, granted bool) {
	if c.held[l] {
		c.b.t.Errorf("asked for %v, which the session holds", l)
	}
	c.held[l] = granted
}

func (c *faultyConn) Apply(release, try []backend.Lock, granted []bool) error {
	for _, l := range release {
		if !c.held[l] {
			c.b.t.Errorf("released %v, which the session does not hold", l)
		}
		c.held[l] = false
	}
	err := c.call(func() error { return c.Conn.Apply(release, try, granted) },
		func() error { return c.Conn.Apply(release, nil, nil) })
	for i, l := range try {
		c.note(l, err == nil && granted[i])
	}
	return err
}

func (c *faultyConn) Wait(l backend.Lock, d, waited time.Duration) (won bool, err error) {
	err = c.call(func() (err error) { won, err = c.Conn.Wait(l, d, waited); return err }, c.Conn.Renew)
	c.note(l, won)
	return won, err
}

func (c *faultyConn) Inspect(ks []keys.Key) (entries []backend.Entry, err error) {
	err = c.call(func() (err error) { entries, err = c.Conn.Inspect(ks); return err }, c.Conn.Renew)
	return entries, err
}

func (c *faultyConn) Interrupt(pid int, k keys.Key) error {
	return c.call(func() error { return c.Conn.Interrupt(pid, k) }, c.Conn.Renew)
}

func (c *faultyConn) Died(seen []backend.Entry) (pids []int, err error) {
	err = c.call(func() (err error) { pids, err = c.Conn.Died(seen); return err }, c.Conn.Renew)
	return pids, err
}

func (c *faultyConn) Clock() (micros int64, err error) {
	err = c.call(func() (err error) { micros, err = c.Conn.Clock(); return err }, c.Conn.Renew)
	return micros, err
}

func (c *faultyConn) Renew() error { return c.call(c.Conn.Renew, nil) }

func (c *faultyConn) Close() error {
	defer c.b.open.Add(-1)
	c.travel()
	return c.Conn.Close()
}

func lost(err error) bool { return errors.Is(err, backend.ErrLost) }
