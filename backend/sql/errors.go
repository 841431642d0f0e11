package sqlbackend

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/lockkit/lockkit/backend"
	"github.com/lockkit/lockkit/internal/sqlpool"
)

var (
	errReplica = fmt.Errorf("%w: the server is a read replica (a hot standby, in recovery), "+
		"whose locks exclude nobody on the primary: connect to the primary", backend.ErrUnsupported)
	errStatementMode = fmt.Errorf("%w: the connection is closed whenever a transaction begins, "+
		"as by a pooler in statement mode: use session or transaction pooling", backend.ErrUnsupported)
	errPreparingTx = fmt.Errorf("%w: the transaction prepares every statement, as GORM's PrepareStmt does: "+
		"pass the *sql.Tx inside it", backend.ErrInvalid)
	errNotPostgres = fmt.Errorf("%w: it does not answer as PostgreSQL 14 or later does (for MySQL and MariaDB, use package backend/mysql)", backend.ErrUnsupported)
)

// The SQLSTATEs that change what happens next.
const (
	stateDeadlock           = "40P01"
	stateOutOfMemory        = "53200"
	stateLockTimeout        = "55P03"
	stateCanceled           = "57014"
	stateDuplicateStatement = "42P05"
	stateProtocolViolation  = "08P01"
	stateSyntax             = "42601"
	stateUndefinedFunction  = "42883"
	stateUndefinedObject    = "42704"
	stateUndefinedColumn    = "42703"
	stateNoPrivilege        = "42501"
	stateUnknownDatabase    = "3D000"
	stateUnknownRole        = "28000"
	stateBadPassword        = "28P01"
)

// sqlState returns the code of an error that the server sent, or "".
func sqlState(err error) string {
	var standard interface{ SQLState() string }
	if errors.As(err, &standard) {
		return standard.SQLState()
	}
	var bun interface{ Field(byte) string }
	if errors.As(err, &bun) {
		return bun.Field('C')
	}
	return ""
}

// explain adds the library's own error to that of a failed statement.
func explain(err error) error {
	switch sqlState(err) {
	case stateDeadlock:
		return fmt.Errorf("%w: %w", backend.ErrDeadlock, err)
	case stateOutOfMemory:
		return fmt.Errorf("%w: the server's lock table is full: %w", backend.ErrLimit, err)
	case stateNoPrivilege:
		return fmt.Errorf("%w: %w", backend.ErrUnsupported, err)
	case stateProtocolViolation:
		if strings.Contains(err.Error(), "statement pooling") {
			return fmt.Errorf("%w: %w", errStatementMode, err)
		}
	case stateSyntax, stateUndefinedFunction, stateUndefinedObject, stateUndefinedColumn:
		if strings.Contains(err.Error(), replicaMark) {
			return fmt.Errorf("%w (a load balancer sent it one statement: %w)", errReplica, err)
		}
		if strings.Contains(err.Error(), "prepared statement") {
			return fmt.Errorf("%w: %w", errPreparingTx, err)
		}
		return fmt.Errorf("%w: %w", errNotPostgres, err)
	case "":
		if !sqlpool.Interrupted(err) && !strings.Contains(err.Error(), "closed") {
			return fmt.Errorf("%w (is the database PostgreSQL?)", err)
		}
	}
	return err
}

type execer interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
}

func answers(ctx context.Context, db execer) bool {
	_, err := db.ExecContext(ctx, probeSQL)
	return err == nil
}

// notPostgres returns an error if db, which is in working order, turned a
// statement down with a failure that no PostgreSQL server sends.
func notPostgres(ctx context.Context, db execer, failure error) error {
	if sqlState(failure) == "" && !sqlpool.Interrupted(failure) && answers(ctx, db) {
		return fmt.Errorf("%w: %w", errNotPostgres, failure)
	}
	return nil
}

// explainConnect marks the refusals of a login that no retry cures.
func explainConnect(err error) error {
	switch sqlState(err) {
	case stateUnknownDatabase, stateUnknownRole, stateBadPassword:
		return fmt.Errorf("%w: %w", backend.ErrUnsupported, err)
	}
	return fmt.Errorf("connecting to the database: %w", err)
}

// retryable reports whether the same statement may well succeed at once: it
// was cancelled, or its name was taken on a pooler's server connection.
func retryable(err error) bool {
	state := sqlState(err)
	return state == stateCanceled || state == stateDuplicateStatement
}

// anotherConnMayWork reports whether err is the fault of one connection: it was
// broken, ended by the server, or left in a transaction.
func anotherConnMayWork(err error) bool {
	state := sqlState(err)
	return state == "" || retryable(err) || slices.Contains([]string{"08", "25", "57"}, state[:min(2, len(state))])
}

func isStale(err error) bool {
	return !errors.Is(err, backend.ErrUnsupported) && anotherConnMayWork(err)
}

// judge tells [sqlpool.Pool.Search] what to do after a statement on pooled ended
// with err. After a failure the connection may be inside a transaction, so it is not reused.
func judge(ctx context.Context, pooled *sql.Conn, err error) (sqlpool.Verdict, error) {
	if err == nil {
		return sqlpool.Return, nil
	}
	if err := notPostgres(ctx, pooled, err); err != nil {
		return sqlpool.Return, err
	}
	if err = explain(err); !isStale(err) {
		return sqlpool.Discard, err
	}
	return sqlpool.Retry, err
}

func sessionLost(err error) error {
	return fmt.Errorf("%w: the database session ended: %w", backend.ErrLost, err)
}
