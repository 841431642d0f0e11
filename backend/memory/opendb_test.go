package memory_test

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/lockkit/lockkit/backend"
	"github.com/lockkit/lockkit/backend/memory"
)

var errSpy = errors.New("refused by the driver")

// spyDriver logs its calls. It has only the methods that every driver must.
type spyDriver struct {
	log    []string
	failOn string // a prefix of the calls that fail
}

func (d *spyDriver) note(call string) error {
	d.log = append(d.log, call)
	if d.failOn != "" && strings.HasPrefix(call, d.failOn) {
		return errSpy
	}
	return nil
}

func (d *spyDriver) Open(string) (driver.Conn, error)          { return d, nil }
func (d *spyDriver) Prepare(query string) (driver.Stmt, error) { return spyStmt{d, query}, nil }
func (d *spyDriver) Begin() (driver.Tx, error)                 { return d, d.note("begin") }
func (d *spyDriver) Commit() error                             { return d.note("commit") }
func (d *spyDriver) Rollback() error                           { return d.note("rollback") }
func (d *spyDriver) Close() error                              { return nil }

type spyStmt struct {
	d     *spyDriver
	query string
}

func (s spyStmt) NumInput() int { return -1 }
func (s spyStmt) Close() error  { return nil }
func (s spyStmt) Exec(args []driver.Value) (driver.Result, error) {
	return driver.RowsAffected(7), s.d.note(fmt.Sprint(s.query, args))
}
func (s spyStmt) Query([]driver.Value) (driver.Rows, error) { return nil, sql.ErrNoRows }

func (spyStmt) ColumnConverter(int) driver.ValueConverter { return driver.Bool }

// modernSpy has the optional interfaces too, and is its own Connector.
type modernSpy struct{ *spyDriver }

func (d modernSpy) Connect(context.Context) (driver.Conn, error) { return d, nil }
func (d modernSpy) Driver() driver.Driver                        { return d }
func (d modernSpy) Close() error                                 { return d.note("close") }
func (d modernSpy) Ping(context.Context) error                   { return d.note("ping") }
func (d modernSpy) ResetSession(context.Context) error           { return d.note("reset") }
func (d modernSpy) IsValid() bool                                { return d.note("valid") == nil }
func (d modernSpy) CheckNamedValue(*driver.NamedValue) error     { return nil }

func (d modernSpy) BeginTx(_ context.Context, opts driver.TxOptions) (driver.Tx, error) {
	return d, d.note(fmt.Sprint("begin", opts))
}

func (d modernSpy) PrepareContext(_ context.Context, query string) (driver.Stmt, error) {
	return modernStmt{spyStmt{d.spyDriver, query}}, d.note("prepare " + query)
}

func (d modernSpy) ExecContext(_ context.Context, query string, args []driver.NamedValue) (driver.Result, error) {
	return driver.ResultNoRows, d.note(fmt.Sprint("exec ", query, args))
}

func (d modernSpy) QueryContext(_ context.Context, query string, _ []driver.NamedValue) (driver.Rows, error) {
	return nil, errors.Join(d.note("query "+query), io.ErrUnexpectedEOF)
}

type modernStmt struct{ spyStmt }

func (s modernStmt) ExecContext(_ context.Context, args []driver.NamedValue) (driver.Result, error) {
	return driver.ResultNoRows, s.d.note(fmt.Sprint("stmt ", s.query, args))
}

// A driver must not be able to tell that it is wrapped, or that locks are taken.
func TestDriverSeesOnlyTheUsersCalls(t *testing.T) {
	for name, connector := range map[string]func(*spyDriver) driver.Connector{
		"minimal": func(d *spyDriver) driver.Connector { return memory.Connector(d, "") },
		"modern":  func(d *spyDriver) driver.Connector { return modernSpy{d} },
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(f fixture) {
				use := func(db *sql.DB, d *spyDriver, lock func(backend.Tx)) []string {
					f.must(db.Ping())
					tx := f.begin(db)
					for _, tx := range []backend.Tx{tx, preparingTx{tx}, taggingTx{tx}} {
						lock(tx)
						for _, arg := range []any{1, []int{1}, sql.Named("n", 1)} {
							_, err := tx.ExecContext(f.Context(), "UPDATE", arg)
							d.log = append(d.log, fmt.Sprint("failed: ", err != nil))
						}
					}
					f.must(tx.Commit())
					d.log = append(d.log, fmt.Sprint(db.QueryRow("SELECT").Err()))
					f.must(db.Close())
					return d.log
				}
				bare, wrapped := new(spyDriver), new(spyDriver)
				want := use(sql.OpenDB(connector(bare)), bare, func(backend.Tx) {})
				got := use(f.OpenDB(connector(wrapped)), wrapped, func(tx backend.Tx) { f.must(<-f.lockTx(tx, 0, exclusive(1))) })
				if !slices.Equal(got, want) {
					f.Errorf("calls:\n got %q\nwant %q", got, want)
				}
			})
		})
	}
}

func TestFailedStatementAborts(t *testing.T) {
	inBubble(t, func(f fixture) {
		spy := &spyDriver{failOn: "INSERT"}
		db := f.OpenDB(memory.Connector(spy, ""))
		defer db.Close()
		tx := f.begin(db, exclusive(1))
		f.wantErr(tx.QueryRow("SELECT").Err(), sql.ErrNoRows)
		f.wantTable("1X@1")
		f.wantErr(exec(tx, "INSERT"), errSpy)
		f.wantTable("")
		f.wantState(exec(tx, "UPDATE"), "25P02")
		f.wantState(tx.Commit(), "25P02")
		if want := []string{"begin", "INSERT[]", "rollback"}; !slices.Equal(spy.log, want) {
			f.Errorf("calls = %q, want %q", spy.log, want)
		}
	})
}

func TestFailedCommitFreesLocks(t *testing.T) {
	inBubble(t, func(f fixture) {
		db := f.OpenDB(memory.Connector(&spyDriver{failOn: "commit"}, ""))
		defer db.Close()
		f.wantErr(f.begin(db, exclusive(1)).Commit(), errSpy)
		f.wantTable("")
	})
}

func TestRawReachesTheDriver(t *testing.T) {
	inBubble(t, func(f fixture) {
		spy := new(spyDriver)
		db := f.OpenDB(memory.Connector(spy, ""))
		defer db.Close()
		conn, err := db.Conn(f.Context())
		f.must(err)
		defer conn.Close()
		f.must(conn.Raw(func(raw any) error {
			if got := raw.(interface{ Unwrap() driver.Conn }).Unwrap(); got != spy {
				f.Errorf("Unwrap = %v", got)
			}
			return nil
		}))
	})
}

func TestNoDriver(t *testing.T) {
	inBubble(t, func(f fixture) {
		db := f.openDB()
		result, err := db.Exec("INSERT INTO t VALUES ($1)", []string{"any argument"})
		f.must(err)
		if n, err := result.RowsAffected(); n != 0 || err != nil {
			f.Errorf("RowsAffected = %d, %v", n, err)
		}
		f.wantErr(db.QueryRow("SELECT 1").Scan(new(int)), sql.ErrNoRows)

		broken := f.OpenDB(memory.Connector(nil, ""))
		defer broken.Close()
		f.wantErr(broken.Ping(), backend.ErrInvalid)
	})
}
