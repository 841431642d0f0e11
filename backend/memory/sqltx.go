package memory

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
)

// sqlTx frees a transaction's locks after the user's driver has ended it, so
// that the next holder sees its rows.
type sqlTx struct {
	inner driver.Tx
	conn  *sqlConn
}

func (c *sqlConn) BeginTx(ctx context.Context, opts driver.TxOptions) (driver.Tx, error) {
	if err := c.check(); err != nil {
		return nil, err
	}
	var tx driver.Tx
	var err error
	if inner, ok := c.Conn.(driver.ConnBeginTx); ok {
		tx, err = inner.BeginTx(ctx, opts)
	} else {
		tx, err = c.Begin()
	}
	if err != nil {
		return nil, err
	}
	c.b.mu.Lock()
	defer c.b.mu.Unlock()
	c.tx = c.b.newTransaction(c.openSession(), sql.IsolationLevel(opts.Isolation) >= sql.LevelRepeatableRead)
	return sqlTx{inner: tx, conn: c}, nil
}

func (c *sqlConn) endTx() {
	if c.tx == nil {
		return
	}
	c.b.mu.Lock()
	defer c.b.mu.Unlock()
	c.tx.finish()
	c.tx = nil
	c.closeIdleSession()
}

func (t sqlTx) Commit() error {
	defer t.conn.endTx()
	t.conn.b.mu.Lock()
	err := t.conn.tx.usable()
	t.conn.tx.lease.stop()
	t.conn.b.mu.Unlock()
	if err != nil {
		return errors.Join(err, t.inner.Rollback())
	}
	return t.inner.Commit()
}

func (t sqlTx) Rollback() error {
	defer t.conn.endTx()
	return t.inner.Rollback()
}
