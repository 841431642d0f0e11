package integration

import (
	"context"
	"database/sql"
	"errors"
	"sync/atomic"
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

func (s *scene) terminateHolder() { s.terminate(s.locks()[0].PID) }

func (s *scene) terminate(pid int) { must(s.db.Exec("SELECT pg_terminate_backend($1, 10000)", pid)) }

// evict ends the session that holds r, as an operator would.
func (s *scene) evict(r advisory.Request) {
	s.terminate(must(s.replica().Inspect(s.t.Context(), r))[0].PID)
}

// waitingReplica is a replica that counts the calls that had to wait.
func (s *scene) waitingReplica(waits *atomic.Int32) *advisory.Locker {
	return s.replica(advisory.WithObserver(func(_ context.Context, e advisory.Event) {
		if e.Kind == advisory.Waiting {
			waits.Add(1)
		}
	}))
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
