package integration

import (
	"context"
	"database/sql"
	"errors"
	"io/fs"
	"sync/atomic"
	"testing"
	"testing/fstest"

	"github.com/golang-migrate/migrate/v4"
	"github.com/golang-migrate/migrate/v4/database/postgres"
	"github.com/golang-migrate/migrate/v4/source"
	"github.com/golang-migrate/migrate/v4/source/iofs"
	"github.com/pressly/goose/v3"
	"golang.org/x/sync/errgroup"

	"github.com/lockkit/lockkit/advisory"
	sqlbackend "github.com/lockkit/lockkit/backend/sql"
	"github.com/lockkit/lockkit/keys/compat"
	"github.com/lockkit/lockkit/test/testenv"
)

type gooseLocker struct {
	locker *advisory.Locker
	db     *sql.DB
	lock   *advisory.Lock
}

func (g *gooseLocker) SessionLock(ctx context.Context, conn *sql.Conn) error {
	lock, err := g.locker.LockConn(ctx, g.db, conn, advisory.Key(compat.Goose()))
	if err == nil {
		g.lock = lock
	}
	return err
}

func (g *gooseLocker) SessionUnlock(context.Context, *sql.Conn) error { return g.lock.Unlock() }

func migrateUp(ctx context.Context, locker *advisory.Locker, db *sql.DB, files source.Driver) (err error) {
	conn, err := db.Conn(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	lock, err := locker.LockConn(ctx, db, conn, advisory.Name("migrations"))
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, lock.Unlock()) }()
	driver, err := postgres.WithConnection(ctx, conn, &postgres.Config{})
	if err != nil {
		return err
	}
	m, err := migrate.NewWithInstance("files", files, "postgres", driver)
	if err == nil {
		err = m.Up()
	}
	if errors.Is(err, migrate.ErrNoChange) {
		return nil
	}
	return err
}

var migrationTools = map[string]func(context.Context, *advisory.Locker, *sql.DB, fs.FS) error{
	"goose": func(ctx context.Context, locker *advisory.Locker, db *sql.DB, files fs.FS) error {
		provider := must(goose.NewProvider(goose.DialectPostgres, db, files, goose.WithSessionLocker(&gooseLocker{locker: locker, db: db})))
		_, err := provider.Up(ctx)
		return err
	},
	"golang-migrate": func(ctx context.Context, locker *advisory.Locker, db *sql.DB, files fs.FS) error {
		return migrateUp(ctx, locker, db, must(iofs.New(files, ".")))
	},
}

// gatedMigrations suit both tools. The first runs for as long as the test keeps the table gate locked.
var gatedMigrations = fstest.MapFS{
	"1_fill.up.sql":  {Data: []byte("-- +goose Up\nINSERT INTO applied SELECT count(*) FROM gate;\n")},
	"2_index.up.sql": {Data: []byte("-- +goose NO TRANSACTION\n-- +goose Up\nCREATE INDEX CONCURRENTLY built ON applied (n);\n")},
}

func init() {
	testenv.Role("migrate", func(args []string) error {
		db := must(sql.Open("postgres", args[1]))
		return migrationTools[args[0]](context.Background(), must(advisory.New(sqlbackend.New(db))), db, gatedMigrations)
	})
}

func eachMigrationTool(t *testing.T, test func(s *scene, tool string, gate *sql.Tx)) {
	t.Parallel()
	for tool := range migrationTools {
		t.Run(tool, func(t *testing.T) {
			s := newScene(t)
			must(s.db.Exec(`CREATE TABLE gate (); CREATE TABLE applied (n int)`))
			gate := must(s.db.Begin())
			defer gate.Rollback()
			must(gate.Exec(`LOCK TABLE gate`))
			test(s, tool, gate)
		})
	}
}

// atGate lists the sessions that are in the first migration.
const atGate = `pg_locks WHERE relation = 'gate'::regclass AND NOT granted
	AND database = (SELECT oid FROM pg_database WHERE datname = current_database())`

// With golang-migrate's lock alone, the waiters and the index build would deadlock.
func TestReplicasMigrateOnceAndLetAnIndexBuild(t *testing.T) {
	eachMigrationTool(t, func(s *scene, tool string, gate *sql.Tx) {
		var (
			t        = s.t
			replicas errgroup.Group
			waits    atomic.Int32
		)
		start := func(driver string) {
			locker, db := s.waitingReplica(&waits), testenv.Open(t, driver, s.dsn)
			replicas.Go(func() error { return migrationTools[tool](t.Context(), locker, db, gatedMigrations) })
		}
		start("postgres")
		testenv.Eventually(t, "the migration to start", func() bool { return s.count(atGate) == 1 })
		start("postgres")
		start("pgx")
		testenv.Eventually(t, "two replicas to wait", func() bool { return waits.Load() == 2 })
		check(t, gate.Rollback())
		check(t, replicas.Wait())
		if rows, indexes := s.count("applied"), s.count("pg_index WHERE indexrelid = 'built'::regclass AND indisvalid"); rows != 1 || indexes != 1 {
			t.Errorf("the migrations left %d rows and %d valid indexes, want one of each", rows, indexes)
		}
		s.awaitLocks(0)
	})
}

// A killed process's statement runs on until the server notices.
func TestKilledMigrationNeverOverlapsItsSuccessor(t *testing.T) {
	eachMigrationTool(t, func(s *scene, tool string, gate *sql.Tx) {
		t := s.t
		child := testenv.StartChild(t, "migrate", tool, s.dsn)
		testenv.Eventually(t, "the migration to start", func() bool { return s.count(atGate) == 1 })
		waiting, overlaps := make(chan struct{}), make(chan int, 1)
		successor := s.replica(advisory.WithObserver(func(_ context.Context, e advisory.Event) {
			switch e.Kind {
			case advisory.Waiting:
				close(waiting)
			case advisory.Granted:
				overlaps <- s.count(atGate)
			}
		}))
		db, done := testenv.Open(t, "postgres", s.dsn), make(chan error, 1)
		go func() { done <- migrationTools[tool](t.Context(), successor, db, gatedMigrations) }()
		<-waiting
		child.Kill()
		testenv.Eventually(t, "the successor's turn", func() bool { return len(overlaps) > 0 })
		if <-overlaps > 0 {
			t.Error("the successor began while the killed statement was running")
		}
		check(t, gate.Rollback())

		wantRows, wantErrors := 1, error(nil)
		if tool == "golang-migrate" { // it leaves an interrupted migration to an operator
			wantRows, wantErrors = 0, migrate.ErrDirty{Version: 1}
		}
		wantErr(t, <-done, wantErrors)
		if rows := s.count("applied"); rows != wantRows {
			t.Errorf("the migration was applied %d times, want %d", rows, wantRows)
		}
	})
}
