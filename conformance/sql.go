package conformance

import (
	"database/sql"
	"fmt"
	"slices"
	"testing"

	"github.com/lockkit/lockkit/backend"
	mysqlbackend "github.com/lockkit/lockkit/backend/mysql"
	sqlbackend "github.com/lockkit/lockkit/backend/sql"
)

// sqlSessions lets two runs at once fit in PgBouncer's default pool of 20.
const sqlSessions = 10

// RunSQL checks the PostgreSQL backend on the caller's driver, pooler and
// server: every case of [RunAsPostgres], and some that only SQL can check.
//
// It calls open once, and neither closes the pool nor changes its settings.
// It uses 10 connections at once, or as many as SetMaxOpenConns allows, which
// must be at least [MinSessions]. The role needs no privileges.
func RunSQL(t *testing.T, open func(*testing.T) *sql.DB) {
	t.Helper()
	sqlServer{
		newBackend: func(db *sql.DB) backend.Backend { return sqlbackend.New(db) },
		terminate:  terminateStatement,
		settings:   postgresSettings,
		cases:      slices.Concat(allCases(), postgresRuleCases(), sqlCases()),
	}.run(t, open)
}

// RunMySQL checks the MySQL and MariaDB backend on the caller's driver and
// server: every case of [Run], and that the pool's connections keep their
// settings. It uses the pool as [RunSQL] does, and the account needs no privileges.
func RunMySQL(t *testing.T, open func(*testing.T) *sql.DB) {
	t.Helper()
	sqlServer{
		newBackend: func(db *sql.DB) backend.Backend { return mysqlbackend.New(db) },
		terminate:  func(e backend.Entry) string { return fmt.Sprintf("KILL %d", e.PID) },
		settings:   "SELECT CONCAT('wait_timeout=', @@session.wait_timeout, ' autocommit=', @@session.autocommit) LIMIT 1",
		cases:      allCases(),
	}.run(t, open)
}

// sqlServer is what differs between the servers that lockkit has a backend for.
type sqlServer struct {
	newBackend func(*sql.DB) backend.Backend
	terminate  func(backend.Entry) (statement string)
	settings   string // a query for those that a backend might change
	cases      []testCase
}

func (server sqlServer) run(t *testing.T, open func(*testing.T) *sql.DB) {
	t.Helper()
	if open == nil {
		t.Fatal("conformance: open is nil")
	}
	db := open(t)
	if db == nil {
		t.Fatal("conformance: open returned nil")
	}
	h := Harness{
		MaxSessions: sqlSessions,
		Open: func(t *testing.T) Fixture {
			return Fixture{Backend: server.newBackend(db), DB: db, Terminate: func(e backend.Entry) error {
				_, err := db.ExecContext(t.Context(), server.terminate(e))
				return err
			}}
		},
	}
	if bound := db.Stats().MaxOpenConnections; bound > 0 {
		h.MaxSessions = min(h.MaxSessions, bound)
	}
	h.validate(t)

	// A database that cannot work fails once, and not in every case.
	var original string
	h.check(t, testCase{rule: "the database can be reached, and can hold locks", play: func(s *scene) {
		s.connect("A").takes(exclusive(s.key()))
		original = queryText(s, s.begin(), server.settings)
	}})
	h.run(t, server.cases)
	h.run(t, []testCase{server.poolCase(original)})
}

// poolCase must run alone, so that it draws the connections that the other cases used.
func (server sqlServer) poolCase(original string) testCase {
	return testCase{
		name: "sql/pool-settings", rule: "no connection returns to the pool with a changed setting",
		sessions: MinSessions,
		play: func(s *scene) {
			for range min(max(s.DB.Stats().Idle, 1), MinSessions) {
				expectEqual(s, "a pooled connection's settings", queryText(s, s.begin(), server.settings), original)
			}
		},
	}
}

// queryText prepares and closes its statement within tx, as a pooler requires.
func queryText(s *scene, tx *sql.Tx, query string) (text string) {
	statement, err := tx.PrepareContext(s.ctx, query)
	s.must("prepare "+query, err)
	defer statement.Close()
	s.must(query, statement.QueryRowContext(s.ctx).Scan(&text))
	return text
}

// terminateStatement ends e's session only if the server agrees that it has
// e's key, which is random: a wrong pid cannot end a stranger's session.
func terminateStatement(e backend.Entry) string {
	class, id, isPair := e.Key.Pair()
	form := 2
	if !isPair {
		v, _ := e.Key.Int64()
		class, id, form = int32(v>>32), int32(v), 1
	}
	return fmt.Sprintf(`SELECT pg_terminate_backend(pid) FROM pg_locks
		WHERE locktype = 'advisory' AND pid = %d AND classid::bigint = %d AND objid::bigint = %d AND objsubid = %d`,
		e.PID, uint32(class), uint32(id), form)
}
