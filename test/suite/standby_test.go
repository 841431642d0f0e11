package suite_test

import (
	"database/sql"
	"fmt"
	"strings"
	"testing"

	"github.com/lockkit/lockkit/backend"
	sqlbackend "github.com/lockkit/lockkit/backend/sql"
	"github.com/lockkit/lockkit/conformance"
	"github.com/lockkit/lockkit/conformance/pgtest"
	"github.com/lockkit/lockkit/test/testenv"
)

// runWithStandbys gives each failover case a primary and a standby of its own.
// The other cases share one database.
func runWithStandbys(t *testing.T, driver string) {
	const sessions = 10 + 3*conformance.MinSessions // the failover cases keep theirs while servers start
	shared := openPool(t, driver, pgtest.DSN(t))
	conformance.RunAsPostgres(t, conformance.Harness{MaxSessions: sessions, Open: func(t *testing.T) conformance.Fixture {
		if !strings.Contains(t.Name(), "/failover/") {
			return postgresFixture(shared)
		}
		primary := testenv.StartServer(t)
		standby, address := primary.StartStandby(t), testenv.StartProxy(t, primary.DSN())
		f := postgresFixture(openPool(t, driver, address.DSN()))
		f.Failover = func() error {
			standby.Promote()
			address.Repoint(standby.DSN())
			return nil
		}
		return f
	}})
}

func postgresFixture(db *sql.DB) conformance.Fixture {
	return conformance.Fixture{Backend: sqlbackend.New(db), DB: db, Terminate: func(e backend.Entry) error {
		_, err := db.Exec(fmt.Sprintf("SELECT pg_terminate_backend(%d)", e.PID))
		return err
	}}
}
