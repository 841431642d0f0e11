package pgtest

import (
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/lib/pq"

	"github.com/lockkit/lockkit/internal/testserver"
	"github.com/lockkit/lockkit/internal/testserver/testdb"
)

// admin connects through lib/pq. It reads DSNs with pgx's parser, as only the
// newest versions of lib/pq export theirs.
type admin struct{}

// errMalformedDSN carries no detail, because parsers quote their input.
var errMalformedDSN = errors.New("neither a valid URL (postgres://user:password@host:5432/db, " +
	"with special characters percent-encoded) nor valid key=value pairs, or a PG* variable is invalid; " +
	"it is not shown, as it may hold a password")

func (a admin) Vet(dsn string) (string, error) {
	config, err := pgconn.ParseConfig(dsn)
	if err != nil || misplacesPassword(dsn, config) {
		return "", errMalformedDSN
	}
	if !tlsIsOptional(config) {
		return dsn, nil
	}
	// lib/pq would insist on TLS, so find the mode that works and spell it out.
	var failures []error
	for _, mode := range []string{"require", "disable"} {
		explicit := testserver.WithParam(dsn, "sslmode", mode)
		err := a.Ping(explicit)
		if err == nil {
			return explicit, nil
		}
		failures = append(failures, fmt.Errorf("with sslmode=%s: %w", mode, err))
	}
	return "", errors.Join(failures...)
}

// misplacesPassword spots a DSN that parses, but leaves a password where the
// server or the resolver would quote it.
func misplacesPassword(dsn string, config *pgconn.Config) bool {
	if u, isURL := testserver.ParseURL(dsn); isURL && u.User == nil && strings.Contains(u.Path+u.Fragment, "@") {
		return true
	}
	for key := range config.RuntimeParams {
		if strings.ContainsAny(key, ":/@ ") {
			return true
		}
	}
	return false
}

// tlsIsOptional reports whether the sslmode is prefer, the default, or allow.
func tlsIsOptional(config *pgconn.Config) bool {
	return slices.ContainsFunc(config.Fallbacks, func(fallback *pgconn.FallbackConfig) bool {
		return (fallback.TLSConfig == nil) != (config.TLSConfig == nil)
	})
}

func (admin) Ping(dsn string) error { return execute(dsn, "pgtest", "SELECT 1") }

func (admin) Create(dsn, name string) (string, error) {
	// Unlike template1, template0 is empty and has no sessions to block the copy.
	return testserver.WithParam(dsn, "dbname", name), execute(dsn, name, "CREATE DATABASE "+name+" TEMPLATE template0")
}

// Drop first ends the creating session: that of a killed test may still be at
// work, and would commit after the drop.
func (admin) Drop(dsn, name string) error {
	return execute(dsn, "pgtest",
		"SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity WHERE application_name = '"+name+"'",
		"DROP DATABASE IF EXISTS "+name+" WITH (FORCE)")
}

func execute(dsn, applicationName string, statements ...string) error {
	config, err := pgconn.ParseConfig(dsn)
	if err != nil {
		return errors.New("a PG* environment variable is invalid") // the DSN is vetted or our own
	}
	dsn = testserver.WithParam(dsn, "application_name", applicationName)
	if config.ConnectTimeout == 0 {
		dsn = testserver.WithParam(dsn, "connect_timeout", fmt.Sprint(testdb.ConnectTimeout.Seconds()))
	}
	connector, err := pq.NewConnector(dsn)
	if err != nil {
		return testdb.Redact(fmt.Errorf("lib/pq rejects the DSN or a PG* variable: %w", err), config.Password)
	}
	db := sql.OpenDB(connector)
	defer db.Close()
	for _, statement := range statements {
		if _, err := db.Exec(statement); err != nil {
			return testdb.Redact(err, config.Password)
		}
	}
	return nil
}
