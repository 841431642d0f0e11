package memory

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
)

// sqlConn passes calls on to the user's driver and follows its transaction.
// Where that driver lacks an optional interface, it does what database/sql would.
type sqlConn struct {
	driver.Conn
	b *Backend

	// b.mu guards these. Only the driver's own calls change tx, so they may read it freely.
	tx      *transaction // nil between transactions
	lockers int          // how many calls of LockConn hold locks
	session *session     // nil while there is neither
}

// observe runs one of the user's statements under PostgreSQL's rules for errors and savepoints.
func observe[R any](c *sqlConn, query string, run func() (R, error)) (result R, err error) {
	t := c.tx
	if t == nil {
		if err := c.check(); err != nil {
			return result, err
		}
		return run()
	}
	commands := parse(query)
	c.b.mu.Lock()
	defer c.b.mu.Unlock()
	if err := t.admit(commands); err != nil {
		return result, err
	}
	t.lease.beginCall()
	defer t.lease.endCall()
	func() {
		c.b.mu.Unlock()
		defer c.b.mu.Lock() // even if the driver panics
		result, err = run()
	}()
	// Neither is a server's error, though mocks often return ErrNoRows.
	if errors.Is(err, driver.ErrSkip) || errors.Is(err, sql.ErrNoRows) {
		return result, err
	}
	for i := 0; i < len(commands) && err == nil; i++ {
		err = t.run(commands[i])
	}
	if err != nil {
		t.abort()
	}
	return result, err
}

// check is broken for callers that do not hold b.mu.
func (c *sqlConn) check() error {
	c.b.mu.Lock()
	defer c.b.mu.Unlock()
	return c.broken()
}

func (c *sqlConn) ExecContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Result, error) {
	if identifies(query) {
		return c.identify(ctx)
	}
	inner, ok := c.Conn.(driver.ExecerContext)
	if !ok {
		return nil, driver.ErrSkip
	}
	return observe(c, query, func() (driver.Result, error) { return inner.ExecContext(ctx, query, args) })
}

func (c *sqlConn) QueryContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Rows, error) {
	inner, ok := c.Conn.(driver.QueryerContext)
	if !ok {
		return nil, driver.ErrSkip
	}
	return observe(c, query, func() (driver.Rows, error) { return inner.QueryContext(ctx, query, args) })
}

func (c *sqlConn) PrepareContext(ctx context.Context, query string) (driver.Stmt, error) {
	if identifies(query) {
		return newStmt(c, nullDriver{}, query), nil
	}
	var stmt driver.Stmt
	var err error
	if inner, ok := c.Conn.(driver.ConnPrepareContext); ok {
		stmt, err = inner.PrepareContext(ctx, query)
	} else {
		stmt, err = c.Prepare(query)
	}
	if err != nil {
		return observe(c, query, func() (driver.Stmt, error) { return nil, err })
	}
	return newStmt(c, stmt, query), nil
}

func (c *sqlConn) CheckNamedValue(v *driver.NamedValue) error {
	if inner, ok := c.Conn.(driver.NamedValueChecker); ok {
		return inner.CheckNamedValue(v)
	}
	return driver.ErrSkip
}

func (c *sqlConn) Ping(ctx context.Context) error {
	if c.check() != nil {
		return driver.ErrBadConn
	}
	if inner, ok := c.Conn.(driver.Pinger); ok {
		return inner.Ping(ctx)
	}
	return nil
}

func (c *sqlConn) ResetSession(ctx context.Context) error {
	if c.check() != nil {
		return driver.ErrBadConn
	}
	if inner, ok := c.Conn.(driver.SessionResetter); ok {
		return inner.ResetSession(ctx)
	}
	return nil
}

func (c *sqlConn) IsValid() bool {
	inner, ok := c.Conn.(driver.Validator)
	return c.check() == nil && (!ok || inner.IsValid())
}

// Unwrap gives [sql.Conn.Raw] a way to the user's own connection.
func (c *sqlConn) Unwrap() driver.Conn { return c.Conn }

func (c *sqlConn) Close() error {
	err := c.Conn.Close()
	c.endTx()
	c.b.mu.Lock()
	defer c.b.mu.Unlock()
	if c.lockers > 0 {
		c.b.kill(c.session, sql.ErrConnDone)
	}
	return err
}
