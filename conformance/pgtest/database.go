package pgtest

import (
	"crypto/rand"
	"errors"
	"fmt"
	"strings"

	"github.com/lockkit/lockkit/internal/pgserver"
	"github.com/lockkit/lockkit/internal/pgserver/janitor"
)

var databases = janitor.New("databases", database.dropAbandoned)

type database struct {
	Server server
	Name   string // letters, digits and underscores, so it needs no quoting
}

func (s server) createDatabase() (database, error) {
	db := database{Server: s, Name: "lockkit_test_" + strings.ToLower(rand.Text())}
	if s.External {
		if err := databases.Watch(db); err != nil {
			return database{}, err
		}
	}
	// Unlike template1, template0 is empty and has no sessions to block the copy.
	err := s.exec(db.Name, "CREATE DATABASE "+db.Name+" TEMPLATE template0")
	if err == nil {
		return db, nil
	}
	if s.External {
		err = fmt.Errorf("on the server in %s: %w", dsnVariable, err)
	}
	return database{}, errors.Join(fmt.Errorf("create a database: %w", err), db.forget())
}

func (db database) dsn() string { return pgserver.WithParam(db.Server.DSN, "dbname", db.Name) }

func (db database) drop() error {
	if err := db.Server.exec("pgtest", db.dropStatement()); err != nil {
		return fmt.Errorf("drop database %s: %w", db.Name, err)
	}
	return db.forget()
}

// dropAbandoned first ends the creating session, which may still be at work
// and would otherwise commit after the drop.
func (db database) dropAbandoned() error {
	return db.Server.exec("pgtest",
		"SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity WHERE application_name = '"+db.Name+"'",
		db.dropStatement())
}

func (db database) dropStatement() string {
	return "DROP DATABASE IF EXISTS " + db.Name + " WITH (FORCE)"
}

func (db database) forget() error {
	if !db.Server.External {
		return nil
	}
	return databases.Forget(db)
}
