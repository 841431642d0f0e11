package memory

import (
	"context"
	"fmt"
	"time"

	"github.com/lockkit/lockkit/backend"
	"github.com/lockkit/lockkit/keys"
)

// conn is a session with a lease.
type conn struct {
	b       *Backend
	ctx     context.Context
	session *session
	lease   time.Duration
	expiry  *time.Timer
	served  time.Time // when the last call ended; guarded by b.mu
	serving bool      // guarded by b.mu
}

// Connect implements [backend.Backend].
func (b *Backend) Connect(ctx context.Context, lease time.Duration) (backend.Conn, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if lease <= 0 {
		return nil, fmt.Errorf("%w: a lease of %v is not positive", backend.ErrInvalid, lease)
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	c := &conn{b: b, ctx: ctx, session: b.newSession(lockerApplication), lease: lease, served: time.Now()}
	c.expiry = time.AfterFunc(lease, c.checkLease)
	return c, nil
}

// checkLease ends a silent session, or comes back when it could next be due.
func (c *conn) checkLease() {
	c.b.mu.Lock()
	defer c.b.mu.Unlock()
	left := c.lease - time.Since(c.served)
	switch {
	case c.session.ended != nil:
	case c.serving:
		c.expiry.Reset(c.lease)
	case left > 0:
		c.expiry.Reset(left)
	default:
		c.b.endSession(c.session, errLeaseExpired)
	}
}

// serve runs one call under b.mu if the session lives, and starts the lease anew.
func (c *conn) serve(call func() error) error {
	c.b.mu.Lock()
	defer c.b.mu.Unlock()
	if err := c.lost(); err != nil {
		return err
	}
	c.serving = true
	err := call()
	c.serving, c.served = false, time.Now()
	return err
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
	return backend.Limits{LockTable: tableSize, DeadlockTimeout: c.b.deadlockTimeout}
}

func (c *conn) Apply(release, try []backend.Lock, granted []bool) error {
	clear(granted)
	return c.serve(func() (err error) {
		c.b.table.release(c.session, release...)
		for i := 0; i < len(try) && err == nil; i++ {
			granted[i], err = c.b.table.try(c.session, try[i])
		}
		if err != nil {
			for i, l := range try {
				if granted[i] {
					c.b.table.release(c.session, l)
				}
			}
			clear(granted)
		}
		return err
	})
}

func (c *conn) Wait(l backend.Lock, d, _ time.Duration) (granted bool, err error) {
	err = c.serve(func() (err error) {
		if granted, err = c.b.table.try(c.session, l); granted || err != nil {
			return err
		}
		if granted, err = c.b.wait(c.ctx, c.session, l, d); err != nil {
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
		if s != nil && s.application == lockerApplication && s.waiting != nil && s.waiting.lock.key == k {
			c.b.table.withdraw(s)
		}
		return nil
	})
}

func (c *conn) Inspect(ks []keys.Key) (entries []backend.Entry, err error) {
	err = c.serve(func() error {
		entries = c.b.table.entries(ks)
		return nil
	})
	return entries, err
}

func (c *conn) Renew() error { return c.serve(func() error { return nil }) }

func (c *conn) Close() error {
	c.b.mu.Lock()
	defer c.b.mu.Unlock()
	c.expiry.Stop()
	if c.session.ended != nil {
		return c.lost()
	}
	c.b.endSession(c.session, errSessionClosed)
	return nil
}
