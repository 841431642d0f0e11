// Package mysqltest gives each test an empty MySQL or MariaDB database of its own.
//
// [DSN] uses the first of these servers that there is:
//
//  1. The one in LOCKKIT_TEST_MYSQL_DSN, in the form of go-sql-driver/mysql:
//     user:password@tcp(host:3306)/. The account must have all privileges on
//     databases whose names begin with lockkit_test_.
//  2. A temporary server run from installed programs (mariadbd or mysqld): those
//     in the folder LOCKKIT_TEST_MYSQL_BIN, or else on PATH or where packages
//     put them. Root runs it as the user nobody. Not on Windows.
//  3. A container of the image mysql:8.4 on the local Docker daemon.
//
// Setting LOCKKIT_TEST_MYSQL_IMAGE overrides that order: it picks Docker, and
// names an image that starts as the official one does.
//
// A server that mysqltest starts listens on 127.0.0.1 with a random password,
// accepts 400 connections, and is shared by the tests of a process. The names
// that GET_LOCK takes belong to that whole server, and not to a database.
//
// No TestMain is needed: it cleans up as package pgtest does.
package mysqltest

import (
	"testing"

	"github.com/lockkit/lockkit/internal/testserver"
	"github.com/lockkit/lockkit/internal/testserver/testdb"
)

var source = testdb.New(testdb.Config{
	Package:       "mysqltest",
	Product:       testserver.MySQL,
	Install:       "apt-get install mariadb-server, brew install mysql",
	DSNVariable:   "LOCKKIT_TEST_MYSQL_DSN",
	ImageVariable: "LOCKKIT_TEST_MYSQL_IMAGE",
	Image: testdb.Image{
		Default: "mysql:8.4",
		Port:    "3306/tcp",
		Cmd:     testserver.MySQLFlags,
		Env:     func(password string) []string { return []string{"MYSQL_ROOT_PASSWORD=" + password} },
		DSN:     func(address, password string) string { return testserver.MySQLDSN(address, password, "") },
	},
	Admin: admin{},
})

// DSN creates an empty database and returns a connection string for it, for
// go-sql-driver/mysql. The database is dropped when the test ends, even if
// connections are still open. DSN is safe in parallel tests.
//
// With no server to be had it skips the test with instructions, or fails it
// where the variable CI is set. A server that was asked for and does not work
// always fails the test.
func DSN(t testing.TB) string {
	t.Helper()
	return source.DSN(t)
}
