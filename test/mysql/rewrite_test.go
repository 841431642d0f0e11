package mysql_test

import (
	"context"
	"database/sql"
	"database/sql/driver"

	"github.com/go-sql-driver/mysql"

	mysqlbackend "github.com/lockkit/lockkit/backend/mysql"
)

// rewriting returns another client, whose unprepared statements pass through rewrite.
func (c *client) rewriting(rewrite func(string) string) *client {
	connector, err := mysql.NewConnector(configOf(c.t, c.dsn))
	check(c.t, err)
	db := sql.OpenDB(rewriter{Connector: connector, rewrite: rewrite})
	c.t.Cleanup(func() { db.Close() })
	return &client{Backend: mysqlbackend.New(db), t: c.t, dsn: c.dsn, db: db}
}

type rewriter struct {
	driver.Connector
	driver.Conn
	rewrite func(string) string
}

func (r rewriter) Connect(ctx context.Context) (_ driver.Conn, err error) {
	r.Conn, err = r.Connector.Connect(ctx)
	return r, err
}

func (r rewriter) ExecContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Result, error) {
	return r.Conn.(driver.ExecerContext).ExecContext(ctx, r.rewrite(query), args)
}

func (r rewriter) QueryContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Rows, error) {
	return r.Conn.(driver.QueryerContext).QueryContext(ctx, r.rewrite(query), args)
}
