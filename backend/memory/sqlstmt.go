package memory

import (
	"context"
	"database/sql/driver"
	"fmt"
)

// sqlStmt is to a prepared statement what [sqlConn] is to a connection.
type sqlStmt struct {
	driver.Stmt
	conn  *sqlConn
	query string
}

// columnConverter is the deprecated driver.ColumnConverter. Its mere presence
// changes how database/sql checks arguments, so sqlStmt cannot always have it.
type columnConverter interface {
	ColumnConverter(index int) driver.ValueConverter
}

func newStmt(c *sqlConn, inner driver.Stmt, query string) driver.Stmt {
	s := &sqlStmt{Stmt: inner, conn: c, query: query}
	if converter, ok := inner.(columnConverter); ok {
		return struct {
			*sqlStmt
			columnConverter
		}{s, converter}
	}
	return s
}

func (s *sqlStmt) ExecContext(ctx context.Context, args []driver.NamedValue) (driver.Result, error) {
	if s.query == identifyQuery {
		return s.conn.identify(ctx)
	}
	return observe(s.conn, s.query, func() (driver.Result, error) {
		if inner, ok := s.Stmt.(driver.StmtExecContext); ok {
			return inner.ExecContext(ctx, args)
		}
		return positional(s.Exec, args) //nolint:staticcheck // The driver has nothing newer.
	})
}

func (s *sqlStmt) QueryContext(ctx context.Context, args []driver.NamedValue) (driver.Rows, error) {
	return observe(s.conn, s.query, func() (driver.Rows, error) {
		if inner, ok := s.Stmt.(driver.StmtQueryContext); ok {
			return inner.QueryContext(ctx, args)
		}
		return positional(s.Query, args) //nolint:staticcheck // The driver has nothing newer.
	})
}

func (s *sqlStmt) CheckNamedValue(v *driver.NamedValue) error {
	if inner, ok := s.Stmt.(driver.NamedValueChecker); ok {
		return inner.CheckNamedValue(v)
	}
	return s.conn.CheckNamedValue(v)
}

// positional calls a method that predates named arguments.
func positional[R any](call func([]driver.Value) (R, error), args []driver.NamedValue) (none R, err error) {
	values := make([]driver.Value, len(args))
	for i, arg := range args {
		if arg.Name != "" {
			return none, fmt.Errorf("memory: the wrapped driver takes no named argument such as %q", arg.Name)
		}
		values[i] = arg.Value
	}
	return call(values)
}
