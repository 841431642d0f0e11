package memory

import (
	"database/sql/driver"
	"io"
)

// nullDriver accepts every statement and stores nothing. It is its own
// connection, transaction, statement and empty result.
type nullDriver struct{}

func (d nullDriver) Open(string) (driver.Conn, error)          { return d, nil }
func (d nullDriver) Prepare(string) (driver.Stmt, error)       { return d, nil }
func (d nullDriver) Begin() (driver.Tx, error)                 { return d, nil }
func (d nullDriver) Query([]driver.Value) (driver.Rows, error) { return d, nil }

func (nullDriver) Exec([]driver.Value) (driver.Result, error) { return driver.RowsAffected(0), nil }
func (nullDriver) CheckNamedValue(*driver.NamedValue) error   { return driver.ErrRemoveArgument }
func (nullDriver) NumInput() int                              { return -1 }
func (nullDriver) Columns() []string                          { return nil }
func (nullDriver) Next([]driver.Value) error                  { return io.EOF }
func (nullDriver) Commit() error                              { return nil }
func (nullDriver) Rollback() error                            { return nil }
func (nullDriver) Close() error                               { return nil }
