package fault

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"testing"

	"github.com/lockkit/lockkit/backend"
	sqlbackend "github.com/lockkit/lockkit/backend/sql"
	"github.com/lockkit/lockkit/test/testenv"
)

// tracingConnector hides the type of its driver's connections, as tracing libraries do.
type tracingConnector struct {
	inner driver.Driver
	dsn   string
}

type tracedConn interface {
	driver.Conn
	driver.ExecerContext
	driver.QueryerContext
}

func (c tracingConnector) Driver() driver.Driver { return c.inner }

func (c tracingConnector) Connect(context.Context) (driver.Conn, error) {
	conn, err := c.inner.Open(c.dsn)
	if err != nil {
		return nil, err
	}
	return struct{ tracedConn }{conn.(tracedConn)}, nil
}

func (s *site) openTraced(dsn string) *sql.DB {
	db := sql.OpenDB(tracingConnector{s.open(dsn).Driver(), dsn})
	s.Cleanup(func() { db.Close() })
	return db
}

func TestRowsAreReadThroughAWrappedDriverAndAPooler(t *testing.T) {
	t.Parallel()
	onEachDriver(t, func(s *site) {
		unlock := s.connUser(s.openTraced(s.dsn)).lock(exclusive(contested))
		dsn := testenv.StartPgBouncer(s.T, s.dsn, testenv.TransactionMode, "server_round_robin=1")
		for range 3 {
			db := s.openTraced(dsn)
			if entries, err := sqlbackend.New(db).Inspect(s.Context(), nil); err != nil || len(entries) != 1 {
				s.Fatalf("Inspect = %+v, %v; want one holder", entries, err)
			}
			c := s.pinOn(db, defaultLease)
			if died, err := c.Died(s.seeHolder(c)); err != nil || len(died) > 0 {
				s.Fatalf("Died of a living holder = %v, %v", died, err)
			}
			s.must(c.Close())
			s.connUser(db).wantRefusal("LockConn", backend.ErrUnsupported)
		}
		s.must(unlock())
	})
}
