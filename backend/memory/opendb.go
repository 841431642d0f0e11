package memory

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"io"
)

// OpenDB returns a database whose transactions and connections can hold the fake's locks.
// The caller closes it.
//
// Statements go to c, and taking a lock sends it nothing. If c is nil they
// succeed and do nothing: no row is changed and a query finds none.
//
// As in PostgreSQL, ROLLBACK TO frees the locks taken since the savepoint, and
// a statement that fails aborts its transaction.
func (b *Backend) OpenDB(c driver.Connector) *sql.DB {
	if c == nil {
		c = Connector(nullDriver{}, "")
	}
	return sql.OpenDB(connector{Connector: c, b: b})
}

// Connector adapts a driver that has no [driver.Connector], such as SQLite's or
// sqlmock's, for [Backend.OpenDB].
func Connector(d driver.Driver, dsn string) driver.Connector { return dsnConnector{d, dsn} }

type dsnConnector struct {
	driver driver.Driver
	dsn    string
}

func (c dsnConnector) Connect(context.Context) (driver.Conn, error) {
	if c.driver == nil {
		return nil, errNilDriver
	}
	return c.driver.Open(c.dsn)
}

func (c dsnConnector) Driver() driver.Driver { return c.driver }

// connector wraps the user's connections in [sqlConn].
type connector struct {
	driver.Connector
	b *Backend
}

func (c connector) Connect(ctx context.Context) (driver.Conn, error) {
	inner, err := c.Connector.Connect(ctx)
	if err != nil {
		return nil, err
	}
	return &sqlConn{Conn: inner, b: c.b}, nil
}

func (c connector) Close() error {
	if closer, ok := c.Connector.(io.Closer); ok {
		return closer.Close()
	}
	return nil
}
