package main

import (
	"database/sql"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"

	"github.com/spf13/pflag"

	"github.com/lockkit/lockkit/advisory"
	"github.com/lockkit/lockkit/backend"
)

var errNoHost = errors.New("the host is missing or empty: name one, even localhost, since a default would give each machine a lock of its own")

// server is a backend with a pool of its own.
type server struct {
	pool            *sql.DB
	locks           backend.Backend
	listsByNameOnly bool
	mixUp           mixUp
}

// mixUp is how a URL fails at a server of the other kind, and what to do then.
type mixUp struct {
	symptom *regexp.Regexp
	advice  string
}

// explain words an error of the library's, with any advice.
func (s server) explain(err error) string {
	said := cause(err)
	if s.mixUp.symptom.MatchString(said) {
		return said + "; " + s.mixUp.advice
	}
	return said
}

// database is a Locker on a server.
type database struct {
	*advisory.Locker
	server
}

func dsnFlag(flags *pflag.FlagSet) *pflag.Flag {
	flags.String("dsn", "", "the database's `DSN`, a postgres:// or mysql:// URL, or key=value pairs (default: DATABASE_URL, then the PG* variables)")
	return flags.Lookup("dsn")
}

// openDatabase does not connect, so its errors are the user's.
func openDatabase(flag *pflag.Flag, opts ...advisory.Option) (database, error) {
	source, dsn := "--dsn", strings.TrimSpace(flag.Value.String())
	if flag.Changed && dsn == "" {
		return database{}, usagef("--dsn is empty")
	}
	if dsn == "" {
		source, dsn = "DATABASE_URL", strings.TrimSpace(os.Getenv("DATABASE_URL"))
	}
	if dsn == "" {
		source = "the PG* variables (there is no --dsn or DATABASE_URL)"
	}
	s, err := openServer(dsn)
	if err != nil {
		return database{}, usagef("bad connection settings in %s: %v", source, err)
	}
	locker, err := advisory.New(s.locks, opts...)
	if err != nil {
		_ = s.pool.Close()
		return database{}, usagef("%v", cause(err))
	}
	return database{locker, s}, nil
}

// openServer chooses the kind of server. Its errors repeat no password.
func openServer(dsn string) (server, error) {
	if err := checkForSlips(dsn); err != nil {
		return server{}, err
	}
	switch scheme := schemeOf(dsn); scheme {
	case "postgres", "postgresql", "":
		return openPostgres(dsn)
	case "mysql", "mariadb":
		return openMySQL(dsn)
	default:
		return server{}, fmt.Errorf("unknown URL scheme %q: write postgres:// or mysql://", scheme)
	}
}

// close has nothing to report: the server frees whatever a process that exits still has.
func (d database) close() {
	_ = d.Close()
	_ = d.pool.Close()
}
