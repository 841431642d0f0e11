package conformance

import (
	"database/sql"
	"fmt"
	"slices"
	"testing"

	"github.com/lockkit/lockkit/backend"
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
			return Fixture{Backend: sqlbackend.New(db), DB: db, Terminate: func(e backend.Entry) error {
				_, err := db.ExecContext(t.Context(), terminateStatement(e))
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
		original = s.settings(s.begin())
	}})
	h.run(t, slices.Concat(allCases(), postgresRuleCases(), sqlCases()))
	h.run(t, []testCase{poolCase(db, original)})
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
