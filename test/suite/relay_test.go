package suite_test

import (
	"context"
	"database/sql"
	"database/sql/driver"
)

// relay is a connector whose connections are those of the fake's database, with
// their statements, commits and rollbacks as altered.
type relay struct {
	a  *altered
	db *sql.DB // keeps no idle connection
}

type fakeConn interface {
	driver.Conn
	driver.ConnBeginTx
	driver.Pinger
	driver.Validator
}

type relayConn struct {
	fakeConn
	a        *altered
	borrowed *sql.Conn
}

type relayTx struct {
	inner driver.Tx
	a     *altered
}

func (r relay) Driver() driver.Driver { return r.db.Driver() }

func (r relay) Connect(ctx context.Context) (driver.Conn, error) {
	borrowed, err := r.db.Conn(ctx)
	if err != nil {
		return nil, err
	}
	c := &relayConn{a: r.a, borrowed: borrowed}
	return c, borrowed.Raw(func(inner any) error {
		c.fakeConn = inner.(fakeConn) // Nothing else uses it until Close.
		return nil
	})
}

func (c *relayConn) Close() error { return c.borrowed.Close() }

func (c *relayConn) Prepare(query string) (driver.Stmt, error) {
	return c.fakeConn.(driver.ConnPrepareContext).PrepareContext(context.Background(), c.a.statement(query))
}

func (c *relayConn) BeginTx(ctx context.Context, opts driver.TxOptions) (driver.Tx, error) {
	tx, err := c.fakeConn.BeginTx(ctx, opts)
	return relayTx{tx, c.a}, err
}

func (t relayTx) Commit() error   { return t.a.commit(t.inner) }
func (t relayTx) Rollback() error { return t.a.rollback(t.inner) }
