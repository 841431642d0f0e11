package mysqltest

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"strings"
	"time"

	"github.com/go-sql-driver/mysql"

	"github.com/lockkit/lockkit/internal/testserver/testdb"
)

// adminTimeout ends a drop that waits for some other session, as it would for a year.
const adminTimeout = time.Minute

type admin struct{}

// errMalformedDSN carries no detail, because the parser quotes its input.
var errMalformedDSN = errors.New("not of the form user:password@tcp(host:3306)/; it is not shown, as it may hold a password")

func (admin) Vet(dsn string) (string, error) {
	config, err := mysql.ParseDSN(dsn)
	// A URL may parse, with its scheme for the user and its host for the network.
	if err != nil || strings.ContainsAny(config.Net, ":/.") || strings.HasPrefix(config.Passwd, "//") {
		return "", errMalformedDSN
	}
	return dsn, nil
}

func (admin) Ping(dsn string) error {
	return connect(dsn, func(ctx context.Context, db *sql.DB) error { return db.PingContext(ctx) })
}

func (admin) Create(dsn, name string) (string, error) {
	config, err := mysql.ParseDSN(dsn)
	if err != nil {
		return "", errMalformedDSN
	}
	config.DBName = name
	return config.FormatDSN(), connect(dsn, func(ctx context.Context, db *sql.DB) error {
		_, err := db.ExecContext(ctx, "CREATE DATABASE "+name)
		return err
	})
}

// Drop first ends the database's sessions, whose transactions would block it
// and whose named locks would outlive it.
func (admin) Drop(dsn, name string) error {
	return connect(dsn, func(ctx context.Context, db *sql.DB) error {
		if err := endSessions(ctx, db, name); err != nil {
			return err
		}
		_, err := db.ExecContext(ctx, "DROP DATABASE IF EXISTS "+name)
		return err
	})
}

func endSessions(ctx context.Context, db *sql.DB, database string) error {
	const unknownThread = 1094
	rows, err := db.QueryContext(ctx, "SELECT id FROM information_schema.processlist WHERE db = '"+database+"'")
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
		var id string
		if err := rows.Scan(&id); err != nil {
			return err
		}
		_, err := db.ExecContext(ctx, "KILL "+id)
		if err != nil && !errors.Is(err, &mysql.MySQLError{Number: unknownThread}) {
			return err
		}
	}
	return rows.Err()
}

func connect(dsn string, work func(context.Context, *sql.DB) error) error {
	config, err := mysql.ParseDSN(dsn)
	if err != nil {
		return errMalformedDSN
	}
	config.Timeout = cmp.Or(config.Timeout, testdb.ConnectTimeout)
	config.Logger = &mysql.NopLogger{} // a starting container hangs up on every attempt
	connector, err := mysql.NewConnector(config)
	if err != nil {
		return testdb.Redact(err, config.Passwd)
	}
	db := sql.OpenDB(connector)
	defer db.Close()
	ctx, cancel := context.WithTimeout(context.Background(), adminTimeout)
	defer cancel()
	return testdb.Redact(work(ctx, db), config.Passwd)
}
