package integration

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"testing"
	"testing/fstest"

	"github.com/golang-migrate/migrate/v4"
	"github.com/golang-migrate/migrate/v4/database/postgres"
	"github.com/golang-migrate/migrate/v4/source/iofs"
	"github.com/lib/pq"
	"github.com/pressly/goose/v3"
	gooselock "github.com/pressly/goose/v3/lock"

	"github.com/lockkit/lockkit/advisory"
	"github.com/lockkit/lockkit/internal/testserver"
	"github.com/lockkit/lockkit/keys/compat"
	"github.com/lockkit/lockkit/test/testenv"
)

const migration = "-- +goose Up\nCREATE TABLE migrated ();\n"

func (s *scene) count(query string) (n int) {
	check(s.t, s.db.QueryRow("SELECT count(*) FROM "+query).Scan(&n))
	return n
}

// url is the scene's DSN as a URL, which it need not be.
func (s *scene) url() string {
	if _, isURL := testserver.ParseURL(s.dsn); isURL {
		return s.dsn
	}
	c := must(pq.NewConfig(s.dsn))
	query := url.Values{"host": {c.Host}, "port": {fmt.Sprint(c.Port)}, "sslmode": {string(cmp.Or(c.SSLMode, pq.SSLModePrefer))}}
	return (&url.URL{Scheme: "postgres", User: url.UserPassword(c.User, c.Password), Path: "/" + c.Database, RawQuery: query.Encode()}).String()
}

// checkMigrationWaits checks that up does nothing while a job holds the tool's key.
func (s *scene) checkMigrationWaits(migrations advisory.Request, up func() error, refused func() bool) {
	t, ctx, locker := s.t, s.t.Context(), s.replica()
	const tables = "pg_tables WHERE tablename = 'migrated'"
	done := make(chan error, 1)
	backfill := func(context.Context) error {
		go func() { done <- up() }()
		testenv.Eventually(t, "the tool to be refused the lock", func() bool { return len(done) > 0 || refused() })
		if len(done) > 0 || s.count(tables) > 0 {
			t.Error("the migration did not wait")
		}
		return nil
	}
	err := locker.Do(ctx, migrations.Shared(), backfill)
	check(t, err)
	check(t, <-done)
	if s.count(tables) != 1 {
		t.Error("the migration did not run")
	}
}

func TestGolangMigrateWaits(t *testing.T) {
	t.Parallel()
	for opened, prefix := range map[string]string{"by instance": "", "by URL": "/"} {
		t.Run(opened, func(t *testing.T) {
			s := newScene(t)
			var dbname string
			check(t, s.db.QueryRow("SELECT current_database()").Scan(&dbname))
			dbname = prefix + dbname
			files := must(iofs.New(fstest.MapFS{"1_first.up.sql": {Data: []byte(migration)}}, "."))
			open := func() (*migrate.Migrate, error) {
				if prefix != "" {
					return migrate.NewWithSourceInstance("iofs", files, s.url())
				}
				driver, err := postgres.WithInstance(testenv.Open(t, "postgres", s.dsn), &postgres.Config{})
				if err != nil {
					return nil, err
				}
				return migrate.NewWithInstance("iofs", files, "postgres", driver)
			}
			migrations := advisory.Key(compat.GolangMigrate(dbname, "public", "schema_migrations"))
			s.checkMigrationWaits(migrations, func() error {
				m, err := open()
				if err != nil {
					return err
				}
				return errors.Join(m.Up(), errors.Join(m.Close()))
			}, func() bool { return len(s.locks()) == 2 })
		})
	}
}

func TestGooseWaits(t *testing.T) {
	s := newScene(t)
	provider := must(goose.NewProvider(goose.DialectPostgres, testenv.Open(t, "postgres", s.dsn),
		fstest.MapFS{"1_first.sql": {Data: []byte(migration)}},
		goose.WithSessionLocker(must(gooselock.NewPostgresSessionLocker(gooselock.WithLockTimeout(1, 30))))))
	s.checkMigrationWaits(advisory.Key(compat.Goose()), func() error {
		_, err := provider.Up(t.Context())
		return err
	}, func() bool {
		// goose polls, so its refusal shows only as a session that idles after a try.
		return s.count(`pg_stat_activity WHERE datname = current_database() AND state = 'idle'
			AND query LIKE 'SELECT pg_try_advisory_lock%' AND now() - state_change > '200 ms'`) > 0
	})
}
