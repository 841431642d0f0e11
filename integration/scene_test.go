package integration

import (
	"database/sql"
	"errors"
	"testing"

	"github.com/lockkit/lockkit/advisory"
	"github.com/lockkit/lockkit/backend"
	sqlbackend "github.com/lockkit/lockkit/backend/sql"
	"github.com/lockkit/lockkit/conformance/pgtest"
	"github.com/lockkit/lockkit/test/testenv"
)

// scene is a parallel test with a database of its own.
type scene struct {
	t   *testing.T
	dsn string
	// db is the test's own view of the database.
	db *sql.DB
}

func newScene(t *testing.T) *scene {
	t.Parallel()
	dsn := pgtest.DSN(t)
	return &scene{t, dsn, testenv.Open(t, "postgres", dsn)}
}

// replica returns the Locker of one more process.
func (s *scene) replica(opts ...advisory.Option) *advisory.Locker {
	return newLocker(s.t, sqlbackend.New(testenv.Open(s.t, "pgx", s.dsn)), opts...)
}

func (s *scene) locks() []testenv.AdvisoryLock { return testenv.AdvisoryLocks(s.t, s.db) }

func (s *scene) awaitLocks(n int) {
	s.t.Helper()
	testenv.Eventually(s.t, "the number of rows in pg_locks", func() bool { return len(s.locks()) == n })
}

func (s *scene) terminateHolder() {
	must(s.db.Exec("SELECT pg_terminate_backend($1, 10000)", s.locks()[0].PID))
}

func newLocker(t *testing.T, b backend.Backend, opts ...advisory.Option) *advisory.Locker {
	locker := must(advisory.New(b, opts...))
	t.Cleanup(func() { locker.Close() })
	return locker
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func wantErr(t *testing.T, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Fatalf("got error %v, want %v", got, want)
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	wantErr(t, err, nil)
}
