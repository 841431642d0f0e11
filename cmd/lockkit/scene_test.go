//go:build unix

package main

import (
	"database/sql"
	"testing"

	"github.com/lockkit/lockkit/conformance/pgtest"
	"github.com/lockkit/lockkit/keys/fnv"
	"github.com/lockkit/lockkit/test/testenv"
)

// jobKey is the key of the name "job", which most tests lock.
var jobKey = fnv.Key64a("job").String()

// scene is a parallel test with a database of its own.
type scene struct {
	t   *testing.T
	dsn string
	db  *sql.DB
}

func newScene(t *testing.T) *scene {
	t.Parallel()
	dsn := pgtest.DSN(t)
	return &scene{t, dsn, testenv.Open(t, "postgres", dsn)}
}

func (s *scene) env() []string { return []string{"DATABASE_URL=" + s.dsn} }

func (s *scene) start(args ...string) *process {
	s.t.Helper()
	return start(s.t, s.env(), args...)
}

// script runs shell code under the lock "job".
func (s *scene) script(code string, flags ...string) *process {
	s.t.Helper()
	return s.start(append(append([]string{"run"}, flags...), "job", "--", "sh", "-c", code)...)
}

// hold has another application make a call such as pg_advisory_lock(1).
func (s *scene) hold(application, call string) (pid int, release func()) {
	s.t.Helper()
	db := testenv.Open(s.t, "postgres", testenv.WithParam(s.dsn, "application_name", application))
	if err := db.QueryRow("SELECT pg_backend_pid() FROM " + call).Scan(&pid); err != nil {
		s.t.Fatal(err)
	}
	return pid, func() { must(db.Exec("SELECT pg_advisory_unlock_all()")) }
}

func (s *scene) holdJob(application string) (pid int, release func()) {
	s.t.Helper()
	return s.hold(application, "pg_advisory_lock("+jobKey+")")
}

func (s *scene) locks() []testenv.AdvisoryLock { return testenv.AdvisoryLocks(s.t, s.db) }

func (s *scene) awaitLocks(n int) {
	s.t.Helper()
	testenv.Eventually(s.t, "the number of rows in pg_locks", func() bool { return len(s.locks()) == n })
}

func (s *scene) wantLocks(n int) {
	s.t.Helper()
	if locks := s.locks(); len(locks) != n {
		s.t.Errorf("pg_locks has %v, want %d rows", locks, n)
	}
}
