package memory

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/lockkit/lockkit/backend"
	"github.com/lockkit/lockkit/keys"
)

// conn is a session with a lease.
type conn struct {
	b       *Backend
	ctx     context.Context
	session *session
	lease   *lease
}

// Connect implements [backend.Backend].
func (b *Backend) Connect(ctx context.Context, lease time.Duration) (backend.Conn, error) {
	if err := cmp.Or(ctx.Err(), checkLease(lease)); err != nil {
		return nil, err
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	s := b.newSession(lockerApplication)
	return &conn{b: b, ctx: ctx, session: s, lease: b.newLease(s, lease)}, nil
}

// serve runs one call under b.mu if the session lives, and starts the lease anew.
func (c *conn) serve(call func() error) error {
	c.b.mu.Lock()
	defer c.b.mu.Unlock()
	if err := c.lost(); err != nil {
		return err
	}
	c.lease.beginCall()
	defer c.lease.endCall()
	return call()
}

func (c *conn) lost() error {
	why := c.session.ended
	if why == nil {
		why = c.ctx.Err()
	}
	if why == nil {
		return nil
	}
	return fmt.Errorf("%w: %w", backend.ErrLost, why)
}

func (c *conn) Limits() backend.Limits {
	c.b.mu.Lock()
	defer c.b.mu.Unlock()
	return backend.Limits{LockTable: tableSize, DeadlockTimeout: c.b.deadlockTimeout, HarmlessWait: c.b.deadlockTimeout / 2}
}

func (c *conn) Origin() backend.Origin {
	return backend.Origin{Server: c.session.server.id, Promoted: c.session.server.promoted}
}

func (c *conn) Apply(release, try []backend.Lock, granted []bool) error {
	clear(granted)
	return c.serve(func() (err error) {
		c.session.table().release(c.session, release...)
		for i := 0; i < len(try) && err == nil; i++ {
			granted[i], err = c.session.table().try(c.session, try[i])
		}
		if err != nil {
			for i, l := range try {
				if granted[i] {
					c.session.table().release(c.session, l)
				}
			}
			clear(granted)
		}
		return err
	})
}

func (c *conn) Wait(l backend.Lock, d, waited time.Duration) (granted bool, err error) {
	err = c.serve(func() (err error) {
		if granted, err = c.session.table().try(c.session, l); granted || err != nil {
			return err
		}
		if granted, err = c.b.wait(c.ctx, c.session, l, d, time.Now().Add(-waited)); err != nil {
			return err
		}
		return c.lost()
	})
	return granted && err == nil, err
}

func (c *conn) PID() (int, error) { return c.session.pid, nil }

func (c *conn) Interrupt(pid int, k keys.Key) error {
	return c.serve(func() error {
		s := c.b.sessions[pid]
		if s != nil && s.server == c.session.server && s.application == lockerApplication && s.waiting != nil && s.waiting.lock.key == k {
			s.table().withdraw(s)
		}
		return nil
	})
}

func (c *conn) Inspect(ks []keys.Key) (entries []backend.Entry, err error) {
	err = c.serve(func() error {
		entries = c.session.table().entries(ks)
		return nil
	})
	return entries, err
}

func (c *conn) Died(seen []backend.Entry) (pids []int, err error) {
	err = c.serve(func() error {
		for _, e := range seen {
			if c.b.died[e.PID] && !slices.Contains(pids, e.PID) {
				pids = append(pids, e.PID)
			}
		}
		return nil
	})
	return pids, err
}

func (c *conn) Clock() (micros int64, err error) {
	err = c.serve(func() error {
		// Time stands still in a synctest bubble.
		c.b.clock = max(c.b.clock+1, time.Now().UnixMicro())
		micros = c.b.clock
		return nil
	})
	return micros, err
}

func (c *conn) Renew() error { return c.serve(func() error { return nil }) }

func (c *conn) Close() error {
	c.b.mu.Lock()
	defer c.b.mu.Unlock()
	c.lease.stop()
	if c.session.ended != nil {
		return c.lost()
	}
	c.b.endSession(c.session, errSessionClosed)
	return nil
}
