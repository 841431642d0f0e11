package advisory

import (
	"time"

	"github.com/lockkit/lockkit/internal/link"
	"github.com/lockkit/lockkit/keys"
	"github.com/lockkit/lockkit/keys/fnv"
)

// maxLease is the longest timeout that the server accepts, rounded down.
const maxLease = 24 * 24 * time.Hour

// Option configures a [Locker]. [New] reports one that is wrong.
type Option func(*config) error

type config struct {
	link.Config
	derive       keys.Deriver
	anyIsolation bool
	observe      Observer
}

func newConfig(opts []Option) (config, error) {
	c := config{Config: link.Config{Lease: 15 * time.Second, Grace: time.Second, MaxConns: 4}, derive: fnv.Key64a}
	for _, opt := range opts {
		if opt == nil {
			return c, invalid("an option is nil")
		}
		if err := opt(&c); err != nil {
			return c, err
		}
	}
	return c, nil
}

// WithDeriver sets how names become keys. The default is [fnv.Key64a]. Every
// program that shares a lock must derive the same key for it.
func WithDeriver(d keys.Deriver) Option {
	return func(c *config) error {
		if c.derive = d; d == nil {
			return invalid("WithDeriver: the deriver is nil")
		}
		return nil
	}
}

// WithLease sets how long the server keeps the locks of a process that has gone
// silent. The holder is told after four fifths of it. The default is 15 s and
// the least is 1 s. A live holder keeps its locks for any time.
func WithLease(d time.Duration) Option {
	return func(c *config) error {
		if c.Lease = d; d < time.Second || d > maxLease {
			return invalid("WithLease(%v): the lease must be at least 1s and at most 24 days", d)
		}
		return nil
	}
}

// WithGrace sets how long a call that was waiting behind a holder pauses if
// that holder's session ends without a release. The holder is told within a
// heartbeat, at most 250 ms, and has the rest to stop. The default is 1 s. Zero
// turns off this pause, and also the pause of one lease after a failover.
func WithGrace(d time.Duration) Option {
	return func(c *config) error {
		if c.Grace = d; d < 0 || d > maxLease {
			return invalid("WithGrace(%v): the grace must be from zero to 24 days", d)
		}
		return nil
	}
}

// WithMaxConns bounds the connections that session-level locks and their
// waiters share. The default is 4. A Locker never uses more than half of the
// pool's current bound, unless the pool is dedicated to it. Each [Session] takes one more.
func WithMaxConns(n int) Option {
	return func(c *config) error {
		if c.MaxConns = n; n < 1 || n > 1<<16 {
			return invalid("WithMaxConns(%d): the number of connections must be from 1 to 65536", n)
		}
		return nil
	}
}

// WithMaxLocks bounds the keys that the Locker and its Sessions hold or wait
// for, and those in one transaction. Past it they get [ErrLimit]. The
// default is half of the server's lock table, which all its clients share.
func WithMaxLocks(n int) Option {
	return func(c *config) error {
		if c.MaxLocks = n; n < 1 {
			return invalid("WithMaxLocks(%d): the number of locks must be at least 1", n)
		}
		return nil
	}
}

// WithAnyIsolation allows transaction locks under REPEATABLE READ and
// SERIALIZABLE. Such a transaction's snapshot is taken before the lock is
// granted, so it does not see what the previous holder wrote.
func WithAnyIsolation() Option {
	return func(c *config) error {
		c.anyIsolation = true
		return nil
	}
}

// WithObserver has o told of every wait, grant, refusal, release and loss.
func WithObserver(o Observer) Option {
	return func(c *config) error {
		if c.observe = o; o == nil {
			return invalid("WithObserver: the observer is nil")
		}
		return nil
	}
}
