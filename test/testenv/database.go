package testenv

import (
	"database/sql"
	"strconv"
	"sync"
	"testing"

	"github.com/lockkit/lockkit/internal/testserver"
)

// sharedServer runs until the process ends.
var sharedServer = sync.OnceValues(func() (*testserver.Server, error) {
	original, err := postgresTemplate()
	if err != nil {
		return nil, err
	}
	cluster, err := original.Copy()
	if err != nil {
		return nil, err
	}
	return cluster, cluster.Start("autovacuum=off")
})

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
		must(tb, "create a database", execOnce(cluster.DSN(), "CREATE DATABASE "+name+" TEMPLATE template0"))
	}
	cleanup(tb, "return a database", func() error {
		err := execOnce(cluster.DSN(), `DO $$BEGIN LOOP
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

func execOnce(dsn, statement string) error {
	db, err := sql.Open("postgres", dsn)
	if err != nil {
		return err
	}
	defer db.Close()
	_, err = db.Exec(statement)
	return err
}
