package sqlbackend

import (
	"time"

	"github.com/lockkit/lockkit/backend"
	"github.com/lockkit/lockkit/internal/sqlpool"
	"github.com/lockkit/lockkit/keys"
)

// Wait implements [backend.Conn].
func (c *conn) Wait(l backend.Lock, d, waited time.Duration) (bool, error) {
	c.afterWait = true
	rows, err := sqlpool.RowCount(c.pooled.ExecContext(c.ctx, waitSQL(l, d, waited)))
	if err == nil {
		return rows == 1, nil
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
		_, err := c.pooled.ExecContext(c.quickCtx, interruptSQL(pid, k))
		return err
	})
}
