package sqlbackend

import (
	"context"
	"database/sql"
	"fmt"
	"time"

	"github.com/lockkit/lockkit/backend"
	"github.com/lockkit/lockkit/internal/detach"
	"github.com/lockkit/lockkit/internal/sqlpool"
)

// addressCheckTimeout bounds the look at where the backend's own address leads.
const addressCheckTimeout = time.Second

var (
	errGuardElsewhere = fmt.Errorf("%w: the transaction is not on the lock's server and database", backend.ErrInvalid)
	errGuardReplaced  = fmt.Errorf("%w: the transaction and the lock are on different servers, "+
		"after a restart or a failover", backend.ErrLost)
)

// GuardTx implements [backend.Backend].
func (b *Backend) GuardTx(ctx context.Context, tx backend.Tx, guards []backend.Lock, server backend.ServerID, lease time.Duration) error {
	result, err := ask(ctx, tx, guardSQL(guards, server, lease, !b.txLocksShown.Load()))
	switch {
	case err != nil:
		return err
	case result == outDone:
		b.txLocksShown.Store(true)
		return nil
	case result == outPromotedServer, result == outOtherServer && (b.pool.JustMoved() || b.hasLeft(ctx, server)):
		return errGuardReplaced
	case result == outOtherServer, result == outOtherDatabase, result == outReplica:
		return errGuardElsewhere
	case result == outNoEffect:
		return errLocksDoNothing
	}
	return fmt.Errorf("%w: it reported a row count of %d", errNotPostgres, result)
}

// hasLeft reports whether the backend's address is not seen to lead to server any more.
func (b *Backend) hasLeft(ctx context.Context, server backend.ServerID) bool {
	rows, _ := detach.Call(ctx, addressCheckTimeout, func(ctx context.Context) (rows int64, err error) {
		err = b.borrow(ctx, func(pooled *sql.Conn) (err error) {
			rows, err = sqlpool.RowCount(pooled.ExecContext(ctx, "SELECT WHERE "+onServerSQL(server)))
			return err
		})
		return rows, err
	})
	return rows != 1
}

// guardSQL bounds the transaction before it waits, so that it never holds a guard unbounded.
func guardSQL(guards []backend.Lock, server backend.ServerID, lease time.Duration, unproven bool) string {
	elsewhere := "CASE" + when("NOT "+inDatabaseSQL(server), outOtherDatabase) + when(wasPromotedSQL, outPromotedServer) +
		when("true", outOtherServer) + " END"
	take := fmt.Sprintf(takeGuardsFormat, fmt.Sprintf(boundIdlingFormat, timeoutMillis(lease)), watchClientSQL(lease, forTx),
		rowsOfLocks(guards))
	branches := when(onReplicaSQL, outReplica) + " WHEN NOT " + onServerSQL(server) + " THEN " + elsewhere + when(take+" IS NULL", outBusy)
	if unproven && len(guards) > 0 {
		branches += unlessShown(guards)
	}
	return outcomeSQL(branches + when("true", outDone))
}

// inDatabaseSQL is true in a database of the name that server has, on any server.
func inDatabaseSQL(server backend.ServerID) string {
	return fmt.Sprintf(inDatabaseFormat, serverSQL, textSQL(string(server)))
}

var (
	inDatabaseFormat = qualify(`@texteq(@split_part(%s, '/', -1), @split_part(%s, '/', -1))`)
	wasPromotedSQL   = qualify(`@pg_last_wal_replay_lsn() IS NOT NULL`)
	takeGuardsFormat = qualify(`@concat(%s, %s, (SELECT @count(` + callEach(fnWaitTx) + `) FROM (%s) AS guards))`)

	// boundIdlingFormat keeps a timeout that is shorter already.
	boundIdlingFormat = qualify(`CASE WHEN @texteq(` + settingSQL(idleTimeout) + `, '0')
	OR @interval_in(@textout(` + settingSQL(idleTimeout) + `), '0', -1) @> interval '%[1]d ms'
	THEN ` + forTx.set(idleTimeout, `'%[1]d'`) + ` END`)
)

const idleTimeout = "idle_in_transaction_session_timeout"
