package main

import (
	"database/sql"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/pflag"

	"github.com/lockkit/lockkit/advisory"
	"github.com/lockkit/lockkit/backend"
)

// database is a Locker with a pool of its own.
type database struct {
	*advisory.Locker
	pool *sql.DB
}

func dsnFlag(flags *pflag.FlagSet) *pflag.Flag {
	flags.String("dsn", "", "the database's `DSN`, a URL or key=value pairs (default: DATABASE_URL, then the PG* variables)")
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
	pool, locks, err := openServer(dsn)
	if err != nil {
		return database{}, usagef("bad connection settings in %s: %v", source, err)
	}
	locker, err := advisory.New(locks, opts...)
	if err != nil {
		_ = pool.Close()
		return database{}, usagef("%v", cause(err))
	}
	return database{locker, pool}, nil
}

// openServer chooses the kind of server. Its errors repeat no password.
func openServer(dsn string) (*sql.DB, backend.Backend, error) {
	if err := checkForSlips(dsn); err != nil {
		return nil, nil, err
	}
	switch scheme := schemeOf(dsn); scheme {
	case "postgres", "postgresql", "":
		return openPostgres(dsn)
	default:
		return nil, nil, fmt.Errorf("unknown URL scheme %q: write postgres://", scheme)
	}
}

// identity is how other clients see this process as a holder.
func identity() string {
	host, _ := os.Hostname()
	return fmt.Sprintf("lockkit %d@%s", os.Getpid(), host)
}

// close has nothing to report: the server frees whatever a process that exits still has.
func (d database) close() {
	_ = d.Close()
	_ = d.pool.Close()
}
