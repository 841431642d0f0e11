// Package pgtest gives each test an empty PostgreSQL database of its own.
//
// [DSN] uses the first of these servers that there is:
//
//  1. The one in LOCKKIT_TEST_DSN, a URL or key=value pairs. It must be
//     PostgreSQL 14 or later, and the role must be able to create databases.
//  2. A temporary cluster run from installed programs (initdb and postgres, on
//     PATH or where packages put them). Root runs it as the user nobody.
//     Not on Windows.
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
	"errors"
	"fmt"
	"os"
	"sync"
	"testing"

	"github.com/lockkit/lockkit/internal/pgserver"
)

const (
	dsnVariable   = "LOCKKIT_TEST_DSN"
	imageVariable = "LOCKKIT_TEST_IMAGE"
)

var errNoServer = errors.New("no PostgreSQL to test on: install it (apt-get install postgresql, " +
	"brew install postgresql@17), start Docker, or set " + dsnVariable + " to a server where you may create databases")

// DSN creates an empty database and returns a connection string for it, which
// lib/pq and pgx both accept. The database is dropped when the test ends, even
// if connections are still open. DSN is safe in parallel tests.
//
// With no server to be had it skips the test with instructions, or fails it
// where the variable CI is set. A server that was asked for and does not work
// always fails the test.
func DSN(t testing.TB) string {
	t.Helper()
	server, err := findServer()
	if errors.Is(err, errNoServer) {
		pgserver.Missing(t, fmt.Errorf("pgtest: %w", err))
	}
	if err != nil {
		t.Fatalf("pgtest: %v", err)
	}
	db, err := server.createDatabase()
	if err != nil {
		t.Fatalf("pgtest: %v", err)
	}
	t.Cleanup(func() {
		if err := db.drop(); err != nil {
			t.Errorf("pgtest: %v", err)
		}
	})
	return db.dsn()
}

func findServer() (server, error) {
	if image := os.Getenv(imageVariable); image != "" {
		return container(image)
	}
	if dsn := os.Getenv(dsnVariable); dsn != "" {
		return externalServer(dsn)
	}
	s, installedErr := installed()
	if !errors.Is(installedErr, pgserver.ErrNotInstalled) {
		return s, installedErr
	}
	s, err := container(defaultImage)
	if err != nil {
		return server{}, errors.Join(errNoServer, installedErr, err)
	}
	return s, nil
}

var installed = sync.OnceValues(func() (server, error) {
	cluster, err := pgserver.Init()
	if err != nil {
		return server{}, err
	}
	if err := cluster.Start(); err != nil {
		return server{}, errors.Join(err, cluster.Remove())
	}
	return server{DSN: cluster.DSN()}, nil
})
