package integration

import (
	"context"
	"errors"
	"testing"
	"testing/fstest"

	"github.com/golang-migrate/migrate/v4"
	"github.com/golang-migrate/migrate/v4/database"
	migratemysql "github.com/golang-migrate/migrate/v4/database/mysql"
	"github.com/golang-migrate/migrate/v4/source/iofs"

	"github.com/lockkit/lockkit/advisory"
	mysqlbackend "github.com/lockkit/lockkit/backend/mysql"
	"github.com/lockkit/lockkit/conformance/mysqltest"
	"github.com/lockkit/lockkit/keys/fnv"
	"github.com/lockkit/lockkit/test/testenv"
)

func TestGolangMigrateWaitsForAnAliasOnMySQL(t *testing.T) {
	t.Parallel()
	dsn := mysqltest.DSN(t)
	db := testenv.Open(t, "mysql", dsn)
	s := &scene{t, dsn, db}
	var dbname string
	check(t, db.QueryRow("SELECT DATABASE()").Scan(&dbname))

	name, err := database.GenerateAdvisoryLockId(dbname + ":schema_migrations")
	check(t, err)
	key := fnv.Key64a("migrations")
	b := mysqlbackend.New(db, mysqlbackend.Alias(key, name))
	locker := newLocker(t, b)

	files := must(iofs.New(fstest.MapFS{"1_first.up.sql": {Data: []byte("CREATE TABLE migrated (n INT)")}}, "."))
	pool := testenv.Open(t, "mysql", dsn)
	up := func() error {
		driver, err := migratemysql.WithInstance(pool, &migratemysql.Config{})
		if err != nil {
			return err
		}
		m, err := migrate.NewWithInstance("iofs", files, "mysql", driver)
		if err != nil {
			return err
		}
		return errors.Join(m.Up(), errors.Join(m.Close()))
	}

	const tables = "information_schema.tables WHERE table_schema = DATABASE() AND table_name = 'migrated'"
	done := make(chan error, 1)
	check(t, locker.Do(t.Context(), advisory.Key(key), func(context.Context) error {
		go func() { done <- up() }()
		testenv.Eventually(t, "golang-migrate to wait", func() bool {
			return len(done) > 0 || s.count("information_schema.processlist WHERE db = DATABASE() AND state = 'User lock'") > 0
		})
		if len(done) > 0 || s.count(tables) > 0 {
			t.Error("the migration did not wait")
		}
		return nil
	}))
	check(t, <-done)
	if s.count(tables) != 1 {
		t.Error("the migration did not run")
	}
}
