package memory

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"strings"
)

// identifyQuery asks a connection from OpenDB who it is. It answers in the
// *identity that the context has under identifyKey. On any other database the
// query is harmless.
const identifyQuery = "SELECT 1 AS lockkit_memory_transaction"

// identifies allows for wrappers that add comments to a query.
func identifies(query string) bool { return strings.Contains(query, identifyQuery) }

type identifyKey struct{}

type identity struct {
	conn *sqlConn
	tx   *transaction // nil between transactions
}

// executor is a transaction or a connection.
type executor interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
}

// identify finds the fake's connection under e. If there is none, the error matches unknown.
func (b *Backend) identify(ctx context.Context, e executor, unknown error) (identity, error) {
	var found identity
	_, err := e.ExecContext(context.WithValue(ctx, identifyKey{}, &found), identifyQuery)
	switch {
	case found.conn != nil && found.conn.b == b:
		return found, err
	case err == nil:
		return identity{}, unknown
	case errors.Is(err, sql.ErrTxDone), errors.Is(err, sql.ErrConnDone),
		errors.Is(err, context.Canceled), errors.Is(err, context.DeadlineExceeded):
		return identity{}, err
	}
	return identity{}, fmt.Errorf("%w (its driver said: %w)", unknown, err)
}

// identify answers identifyQuery.
func (c *sqlConn) identify(ctx context.Context) (driver.Result, error) {
	if answer, ok := ctx.Value(identifyKey{}).(*identity); ok {
		*answer = identity{conn: c, tx: c.tx}
	}
	return driver.RowsAffected(0), nil
}
