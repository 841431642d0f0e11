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
	if identifies(s.query) {
		return s.conn.identify(ctx)
	}
	if inner, ok := s.Stmt.(driver.StmtExecContext); ok {
		return observe(s.conn, s.query, func() (driver.Result, error) { return inner.ExecContext(ctx, args) })
	}
	return observePositional(s, s.Exec, args)
}

func (s *sqlStmt) QueryContext(ctx context.Context, args []driver.NamedValue) (driver.Rows, error) {
	if inner, ok := s.Stmt.(driver.StmtQueryContext); ok {
		return observe(s.conn, s.query, func() (driver.Rows, error) { return inner.QueryContext(ctx, args) })
	}
	return observePositional(s, s.Query, args)
}

func (s *sqlStmt) CheckNamedValue(v *driver.NamedValue) error {
	if inner, ok := s.Stmt.(driver.NamedValueChecker); ok {
		return inner.CheckNamedValue(v)
	}
	return s.conn.CheckNamedValue(v)
}

// observePositional calls a method that predates named arguments.
func observePositional[R any](s *sqlStmt, call func([]driver.Value) (R, error), args []driver.NamedValue) (none R, err error) {
	values := make([]driver.Value, len(args))
	for i, arg := range args {
		if arg.Name != "" {
			return none, fmt.Errorf("memory: the wrapped driver takes no named argument such as %q", arg.Name)
		}
		values[i] = arg.Value
	}
	return observe(s.conn, s.query, func() (R, error) { return call(values) })
}
