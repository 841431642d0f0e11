package sqlbackend

import (
	"time"

	"github.com/lockkit/lockkit/backend"
	"github.com/lockkit/lockkit/internal/sqlpool"
	"github.com/lockkit/lockkit/keys"
)

// sliceGap is the longest pause after which a wait still continues the last one.
const sliceGap = 100 * time.Millisecond

// Wait implements [backend.Conn].
func (c *conn) Wait(l backend.Lock, d, _ time.Duration) (bool, error) {
	last := &c.lastWait
	if last.lock != l || time.Since(last.ended) > sliceGap {
		last.lock, last.began = l, time.Now()
	}
	c.afterWait = true
	rows, err := sqlpool.RowCount(c.pooled.ExecContext(c.ctx, waitSQL(l, d, time.Since(last.began))))
	if err == nil && rows == 1 {
		last.ended = time.Time{}
		return true, nil
	}
	last.ended = time.Now()
	if err == nil {
		return false, nil
	}
	if err := c.repair(err, l); err != nil {
		return false, err
	}
	// A timeout or an interrupt can land just outside the statement's handler.
	if state := sqlState(err); state == stateCanceled || state == stateLockTimeout {
		return false, nil
	}
	return false, explain(err)
}

// Interrupt implements [backend.Conn].
func (c *conn) Interrupt(pid int, k keys.Key) error {
	return c.attempt(func() error {
		_, err := c.pooled.ExecContext(c.ctx, interruptSQL(pid, k))
		return err
	})
}
