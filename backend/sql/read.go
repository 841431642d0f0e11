package sqlbackend

import (
	"context"
	"database/sql"
	"reflect"
	"sync"
)

// A query's rows are read in one round trip where the driver can be kept from
// naming the statement. A name belongs to one server connection, and behind a
// pooler the next query may reach another. Any other driver gets a statement
// that is prepared and closed inside one transaction.

const (
	beginReadSQL = `BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL idle_in_transaction_session_timeout = '10s'`
	endReadSQL   = `COMMIT`
)

// rowScanner is called for each row of a query.
type rowScanner func(*sql.Rows) error

// read runs query on a connection that is outside a transaction. After an
// error it may be inside one.
func read(ctx context.Context, pooled *sql.Conn, query string, scan rowScanner) error {
	if unnamed := unnamedQueryOn(pooled); unnamed.possible {
		return scan.all(pooled.QueryContext(ctx, query, unnamed.args...))
	}
	if _, err := pooled.ExecContext(ctx, beginReadSQL); err != nil {
		return err
	}
	if err := readInTx(ctx, pooled, query, scan); err != nil {
		return err
	}
	_, err := pooled.ExecContext(ctx, endReadSQL)
	return err
}

// readInTx runs query on a connection that is inside a transaction.
func readInTx(ctx context.Context, pooled *sql.Conn, query string, scan rowScanner) error {
	if unnamed := unnamedQueryOn(pooled); unnamed.possible {
		return scan.all(pooled.QueryContext(ctx, query, unnamed.args...))
	}
	stmt, err := pooled.PrepareContext(ctx, query)
	if err != nil {
		return err
	}
	defer stmt.Close()
	return scan.all(stmt.QueryContext(ctx))
}

func (scan rowScanner) all(rows *sql.Rows, err error) error {
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
		if err := scan(rows); err != nil {
			return err
		}
	}
	return rows.Err()
}

// unnamedQuery says how to make a driver send a query with no name.
type unnamedQuery struct {
	possible bool
	args     []any
}

// unnamedQueries remembers an unnamedQuery for each type of driver connection.
var unnamedQueries sync.Map

func unnamedQueryOn(pooled *sql.Conn) unnamedQuery {
	var connType reflect.Type
	if err := pooled.Raw(func(c any) error { connType = reflect.TypeOf(c); return nil }); err != nil {
		return unnamedQuery{} // the query reports it too
	}
	known, ok := unnamedQueries.Load(connType)
	if !ok {
		known, _ = unnamedQueries.LoadOrStore(connType, unnamedQueryFor(connType))
	}
	return known.(unnamedQuery)
}

// unnamedQueryFor goes by reflection, since this package imports no driver.
func unnamedQueryFor(connType reflect.Type) unnamedQuery {
	if connType.Kind() != reflect.Pointer {
		return unnamedQuery{}
	}
	switch connType.Elem().PkgPath() {
	case "github.com/lib/pq":
		return unnamedQuery{possible: true} // it names no query that has no arguments
	case "github.com/jackc/pgx/v5/stdlib":
		if mode, ok := pgxExecMode(connType); ok {
			return unnamedQuery{possible: true, args: []any{mode}}
		}
	}
	return unnamedQuery{}
}

// pgxExecMode returns pgx.QueryExecModeExec, which pgx takes as a query's first
// argument. Its type is that of conn.Conn().Config().DefaultQueryExecMode.
func pgxExecMode(connType reflect.Type) (any, bool) {
	const queryExecModeExec = 4
	native, ok := connType.MethodByName("Conn")
	if !ok {
		return nil, false
	}
	config, ok := native.Type.Out(0).MethodByName("Config")
	if !ok {
		return nil, false
	}
	field, ok := config.Type.Out(0).Elem().FieldByName("DefaultQueryExecMode")
	if !ok {
		return nil, false
	}
	return reflect.ValueOf(queryExecModeExec).Convert(field.Type).Interface(), true
}
