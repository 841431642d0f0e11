package sqlpool

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"io"
	"net"
	"slices"
)

// Destroy closes a connection for good, where Close would return it to the
// pool. A pool behind database/sql drops it only if a transaction is open.
func Destroy(conn *sql.Conn) {
	_ = conn.Raw(func(any) error { return driver.ErrBadConn })
}

// RowCount takes the results of an ExecContext.
func RowCount(result sql.Result, err error) (int64, error) {
	if err != nil {
		return 0, err
	}
	return result.RowsAffected()
}

var interruptions = []error{
	driver.ErrBadConn, sql.ErrConnDone, sql.ErrTxDone, io.EOF, io.ErrUnexpectedEOF,
	context.Canceled, context.DeadlineExceeded,
}

// Interrupted reports whether a statement failed for want of a live connection,
// context or transaction, and so says nothing about the kind of database.
func Interrupted(err error) bool {
	var network net.Error
	return errors.As(err, &network) || slices.ContainsFunc(interruptions, func(cause error) bool { return errors.Is(err, cause) })
}

// Closed reports whether err says that the *sql.DB, or the pgxpool behind it,
// was closed. It goes by the text, since database/sql does not export the error.
func Closed(err error) bool {
	for ; err != nil; err = errors.Unwrap(err) {
		if text := err.Error(); text == "sql: database is closed" || text == "closed pool" {
			return true
		}
	}
	return false
}
