package mysql_test

import (
	"context"
	"database/sql"
	"database/sql/driver"

	"github.com/go-sql-driver/mysql"

	mysqlbackend "github.com/lockkit/lockkit/backend/mysql"
)

// rewriting returns another client, whose statements pass through rewrite.
func (c *client) rewriting(rewrite func(string) string) *client {
	connector, err := mysql.NewConnector(configOf(c.t, c.dsn))
	check(c.t, err)
	db := sql.OpenDB(rewriter{Connector: connector, rewrite: rewrite})
	c.t.Cleanup(func() { db.Close() })
	return &client{Backend: mysqlbackend.New(db), t: c.t, dsn: c.dsn, db: db}
}

type rewriter struct {
	driver.Connector
	rewrite func(string) string
}

func (r rewriter) Connect(ctx context.Context) (driver.Conn, error) {
	conn, err := r.Connector.Connect(ctx)
	return rewrittenConn{conn, r.rewrite}, err
}

type rewrittenConn struct {
	driver.Conn
	rewrite func(string) string
}

func (r rewrittenConn) Prepare(query string) (driver.Stmt, error) {
	return r.Conn.Prepare(r.rewrite(query))
}

func (r rewrittenConn) ExecContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Result, error) {
	return r.Conn.(driver.ExecerContext).ExecContext(ctx, r.rewrite(query), args)
}

func (r rewrittenConn) QueryContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Rows, error) {
	return r.Conn.(driver.QueryerContext).QueryContext(ctx, r.rewrite(query), args)
}
