package fault

import (
	"context"
	"database/sql"
	"testing"
)

func TestDeadConnectionsInThePoolFailNoDoConnOrDoTx(t *testing.T) {
	t.Parallel()
	onEachProduct(t, func(s *site) {
		c := s.client(s.dsn)
		doConn := func(ctx context.Context) error {
			return c.DoConn(ctx, c.db, key(contested), func(ctx context.Context, conn *sql.Conn) error { return conn.PingContext(ctx) })
		}
		// The second time, the check for a pooler is not repeated.
		for _, call := range []call{doConn, doConn, c.txCall(key(contested))} {
			s.fillPool(c.db, 4)
			s.terminateAll()
			s.must(call(s.Context()))
		}
	})
}
