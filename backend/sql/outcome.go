package sqlbackend

import (
	"cmp"
	"context"
	"fmt"
	"strconv"

	"github.com/lockkit/lockkit/backend"
	"github.com/lockkit/lockkit/internal/sqlpool"
	"github.com/lockkit/lockkit/keys"
)

// outcome is the row count of a statement on the caller's transaction or connection.
type outcome int64

const (
	outBusy outcome = iota
	outDone
	outReplica
	outIsolation
	outLimit
	// outNoEffect: the server reported a lock that its lock table does not show.
	outNoEffect
	outInTransaction
	outHeldAlready
	outNotHeld
	outOtherDatabase
	outOtherServer
	outPromotedServer
)

var (
	errLocksDoNothing = fmt.Errorf("%w: the server grants advisory locks that pg_locks does not show, "+
		"so they may exclude nobody", backend.ErrUnsupported)
	errTooManyLocks = fmt.Errorf("%w: one transaction or connection may hold no more than WithMaxLocks allows, "+
		"by default half of the server's lock table", backend.ErrLimit)
	errConnInTransaction = fmt.Errorf("%w: the connection is inside a transaction: end it first, or use LockTx", backend.ErrInvalid)
)

// ask runs a statement whose row count is its outcome.
func ask(ctx context.Context, on execer, sql string) (outcome, error) {
	rows, err := sqlpool.RowCount(on.ExecContext(ctx, sql))
	if err != nil {
		return outBusy, cmp.Or(notPostgres(ctx, on, err), explain(err))
	}
	return outcome(rows), nil
}

// granted turns the outcome of taking locks into the results of the call.
func (o outcome) granted() (bool, error) {
	switch o {
	case outBusy, outDone:
		return o == outDone, nil
	case outReplica:
		return false, errReplica
	case outIsolation:
		return false, backend.ErrIsolation
	case outLimit:
		return false, errTooManyLocks
	case outNoEffect:
		return false, errLocksDoNothing
	case outInTransaction:
		return false, errConnInTransaction
	}
	return false, fmt.Errorf("%w: it reported a row count of %d", errNotPostgres, o)
}

// when is one branch of outcomeSQL. The server goes through the branches in
// order and stops at the first that holds, so a condition may also act.
func when(condition string, o outcome) string {
	return " WHEN " + condition + " THEN " + strconv.Itoa(int(o))
}

// doing is a last branch, which evaluates a list of expressions for their effects.
func doing(effects string) string {
	return when(catalog+"concat("+effects+") IS NOT NULL", outDone)
}

// outcomeSQL reports the first of branches that holds, or else outBusy.
func outcomeSQL(branches string) string { return rowsFor("CASE" + branches + " ELSE 0 END") }

// onReplicaSQL belongs in the very statement that takes a lock: a load balancer
// may send any single SELECT to a standby.
const onReplicaSQL = catalog + "pg_is_in_recovery()"

// holdsAnySQL is true if this session holds one of locks' keys, in any mode and scope.
func holdsAnySQL(locks []backend.Lock) string {
	ks := make([]keys.Key, len(locks))
	for i, l := range locks {
		ks[i] = l.Key
	}
	return "EXISTS (SELECT FROM " + sessionLocksSQL + " AND " + onKeysSQL(ks) + ")"
}

// unlessShown is the branch that follows a grant of locks until one has been
// seen in the lock table. Some servers that speak PostgreSQL's protocol report
// a grant and lock nothing.
func unlessShown(locks []backend.Lock) string {
	return when("NOT "+holdsAnySQL(locks[:1]), outNoEffect)
}
