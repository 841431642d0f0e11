package testenv

import (
	"database/sql"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/go-sql-driver/mysql"

	"github.com/lockkit/lockkit/internal/testserver"
)

// The shared servers run until the process ends.
var (
	sharedServer = startOnce(postgresTemplate, "autovacuum=off")
	sharedMySQL  = startOnce(mysqlTemplate)
)

func startOnce(template func() (*testserver.Server, error), settings ...string) func() (*testserver.Server, error) {
	return sync.OnceValues(func() (*testserver.Server, error) {
		original, err := template()
		if err != nil {
			return nil, err
		}
		server, err := original.Copy()
		if err != nil {
			return nil, err
		}
		return server, server.Start(settings...)
	})
}

var mysqlDatabases atomic.Int64

// MySQLDatabase returns the DSN of a new, empty database on a shared MySQL or MariaDB server.
func MySQLDatabase(tb testing.TB) string {
	tb.Helper()
	dsn := installed(tb, sharedMySQL).DSN()
	config := parse(tb, mysql.ParseDSN, dsn)
	config.DBName = "test_" + strconv.FormatInt(mysqlDatabases.Add(1), 10)
	must(tb, "create a database", execOnce(MySQLDriver, dsn, "CREATE DATABASE "+config.DBName))
	return config.FormatDSN()
}

var databases struct {
	sync.Mutex
	made int
	free []string
}

// BorrowDatabase returns the DSN of a database that no other running test has.
// Later tests reuse it, since creating and dropping one costs more than most
// tests do, so the caller must drop whatever it creates there.
func BorrowDatabase(tb testing.TB) string {
	tb.Helper()
	cluster := installed(tb, sharedServer)

	name, isNew := nextDatabase()
	if isNew {
		must(tb, "create a database", execOnce("postgres", cluster.DSN(), "CREATE DATABASE "+name+" TEMPLATE template0"))
	}
	cleanup(tb, "return a database", func() error {
		err := execOnce("postgres", cluster.DSN(), `DO $$BEGIN LOOP
			PERFORM pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = '`+name+`';
			EXIT WHEN NOT FOUND;
			PERFORM pg_sleep(0.01), pg_stat_clear_snapshot();
		END LOOP; END$$`)
		if err == nil && !tb.Failed() {
			databases.Lock()
			defer databases.Unlock()
			databases.free = append(databases.free, name)
		}
		return err
	})
	return WithParam(cluster.DSN(), "dbname", name)
}

func nextDatabase() (name string, isNew bool) {
	databases.Lock()
	defer databases.Unlock()
	if len(databases.free) > 0 {
		name, databases.free = databases.free[0], databases.free[1:]
		return name, false
	}
	databases.made++
	return "borrowed_" + strconv.Itoa(databases.made), true
}

func execOnce(driver, dsn, statement string) error {
	db, err := sql.Open(driver, dsn)
	if err != nil {
		return err
	}
	defer db.Close()
	_, err = db.Exec(statement)
	return err
}
