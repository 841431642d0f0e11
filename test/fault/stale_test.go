package fault

import (
	"context"
	"database/sql"
	"testing"
)

func TestDeadConnectionsInThePoolFailNoDoConn(t *testing.T) {
	t.Parallel()
	onEachProduct(t, func(s *site) {
		c := s.client(s.dsn)
		for range 2 { // the second time, the check for a pooler is not repeated
			for _, conn := range s.borrow(c.db, 4) {
				s.must(conn.Close())
			}
			s.terminateAll()
			s.must(c.DoConn(s.Context(), c.db, key(contested), func(ctx context.Context, conn *sql.Conn) error { return conn.PingContext(ctx) }))
		}
	})
}
