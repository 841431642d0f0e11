// Package pgtest gives each test an empty PostgreSQL database of its own.
//
// [DSN] uses the first of these servers that there is:
//
//  1. The one in LOCKKIT_TEST_DSN, a URL or key=value pairs. It must be
//     PostgreSQL 14 or later, and the role must be able to create databases.
//     Without an sslmode it uses TLS if the server offers it, as psql does.
//  2. A temporary cluster run from installed programs (initdb and postgres): those
//     in the folder LOCKKIT_TEST_BIN, or else on PATH or where packages put
//     them. Root runs it as the user nobody. Not on Windows.
//  3. A container of the image postgres:17 on the local Docker daemon.
//
// Setting LOCKKIT_TEST_IMAGE overrides that order: it picks Docker, and names
// an image that starts as the official one does.
//
// A server that pgtest starts listens on 127.0.0.1 with a random password, has
// fsync off, accepts 400 connections, and is shared by the tests of a process.
//
// No TestMain is needed. A copy of the test binary waits for the tests to end
// and removes the server and any remaining database, also after a panic, a
// timeout or SIGKILL. That copy runs no test, but does initialise some of the
// packages that the tests import.
package pgtest

import (
	"testing"

	"github.com/lockkit/lockkit/internal/testserver"
	"github.com/lockkit/lockkit/internal/testserver/testdb"
)

var source = testdb.New(testdb.Config{
	Package:       "pgtest",
	Product:       testserver.Postgres,
	Install:       "apt-get install postgresql, brew install postgresql@17",
	DSNVariable:   "LOCKKIT_TEST_DSN",
	ImageVariable: "LOCKKIT_TEST_IMAGE",
	Image: testdb.Image{
		Default: "postgres:17",
		Port:    "5432/tcp",
		Cmd:     append([]string{"postgres"}, testserver.PostgresFlags()...),
		Env: func(password string) []string {
			return []string{"POSTGRES_USER=" + testserver.PostgresSuperuser, "POSTGRES_PASSWORD=" + password, "POSTGRES_DB=postgres"}
		},
		DSN: testserver.PostgresURL,
	},
	Admin: admin{},
})

// DSN creates an empty database and returns a connection string for it, which
// lib/pq and pgx both accept. The database is dropped when the test ends, even
// if connections are still open. DSN is safe in parallel tests.
//
// With no server to be had it skips the test with instructions, or fails it
// where the variable CI is set. A server that was asked for and does not work
// always fails the test.
func DSN(t testing.TB) string {
	t.Helper()
	return source.DSN(t)
}
