package main

import (
	"cmp"
	"database/sql"
	"fmt"
	"os"

	"github.com/lib/pq"
	"github.com/spf13/pflag"

	"github.com/lockkit/lockkit/advisory"
	sqlbackend "github.com/lockkit/lockkit/backend/sql"
)

// database is a Locker with a pool of its own.
type database struct {
	*advisory.Locker
	pool *sql.DB
}

// openDatabase does not connect, so its errors are the user's.
func openDatabase(dsn *pflag.Flag, opts ...advisory.Option) (database, error) {
	config, err := configure(dsn)
	if err != nil {
		return database{}, err
	}
	// lib/pq's default is require. The same variables should reach the same servers as with psql.
	if config.SSLNegotiation != pq.SSLNegotiationDirect {
		config.SSLMode = cmp.Or(config.SSLMode, pq.SSLModePrefer)
	}
	host, _ := os.Hostname()
	config.ApplicationName = cmp.Or(config.ApplicationName, fmt.Sprintf("lockkit %d@%s", os.Getpid(), host))
	connector, err := pq.NewConnectorConfig(config)
	if err != nil {
		return database{}, usagef("%v", cause(err))
	}
	pool := sql.OpenDB(connector)
	locker, err := advisory.New(sqlbackend.New(pool), opts...)
	if err != nil {
		_ = pool.Close()
		return database{}, usagef("%v", cause(err))
	}
	return database{locker, pool}, nil
}

// close has nothing to report: the server frees whatever a process that exits still has.
func (d database) close() {
	_ = d.Close()
	_ = d.pool.Close()
}
