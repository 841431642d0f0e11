//go:build unix

package main

import (
	"fmt"
	"net/url"
	"strings"
	"testing"

	"github.com/go-sql-driver/mysql"

	"github.com/lockkit/lockkit/advisory"
	mysqlbackend "github.com/lockkit/lockkit/backend/mysql"
	"github.com/lockkit/lockkit/conformance/mysqltest"
	"github.com/lockkit/lockkit/conformance/pgtest"
	"github.com/lockkit/lockkit/test/testenv"
)

func newMySQLScene(t *testing.T) *scene {
	t.Parallel()
	dsn := mysqltest.DSN(t)
	c := must(mysql.ParseDSN(dsn))
	u := url.URL{Scheme: "mysql", User: url.UserPassword(c.User, c.Passwd), Host: c.Addr, Path: c.DBName}
	return &scene{t, u.String(), testenv.Open(t, "mysql", dsn)}
}

func TestMySQLSharesLocksWithGoPrograms(t *testing.T) {
	s := newMySQLScene(t)
	locker := must(advisory.New(mysqlbackend.New(s.db)))
	defer locker.Close()
	lock := must(locker.Lock(t.Context(), advisory.Name("job").Shared()))

	s.start("key", "job").exits(0).printed(lock.Key().String() + "\n")
	s.script("echo ran", "--try", "--shared").exits(0).printed("ran\n")
	rows := s.rows("job")
	if len(rows) != 1 || rows[0].Key != jobKey || rows[0].Mode != "shared" || !rows[0].Granted || rows[0].Address == "" {
		t.Fatalf("ls lists %+v, want one reader and its address", rows)
	}
	s.script("echo ran", "--try").exits(75, fmt.Sprintf("held by a client at %s (server pid %d, shared)", rows[0].Address, rows[0].PID)).printed("")
	s.start("ls").exits(64, "cannot list every lock", "lockkit ls NAME").printed("")

	waiter := s.script("echo ran")
	waiter.stderr.await(t, "waiting for")
	if err := lock.Unlock(); err != nil {
		t.Fatal(err)
	}
	waiter.exits(0).printed("ran\n")
}

func TestMySQLTokens(t *testing.T) { newMySQLScene(t).checkTokens() }

func TestMySQLCommandIsGoneBeforeItsSuccessorStarts(t *testing.T) {
	s := newMySQLScene(t)
	s.succeedWaiting(func(pid int) { must(s.db.Exec(fmt.Sprint("KILL ", pid))) })
}

func TestMySQLFailuresNameTheCause(t *testing.T) {
	s := newMySQLScene(t)
	wrongPassword := must(url.Parse(s.dsn))
	wrongPassword.User = url.UserPassword(wrongPassword.User.Username(), secret)
	for dsn, cause := range map[string]string{
		"mysql://app:" + secret + "@127.0.0.1:" + closedPort(t) + "/app": "connection refused",
		wrongPassword.String(): "Access denied",
		s.dsn + "_absent":      "Unknown database",
		s.dsn + "?tls=true":    "tls", // it has none, or a certificate that it signed itself
	} {
		p := start(t, nil, "run", "--dsn", dsn, "job", "--", "echo", "ran").exits(69).keepsSecret()
		if said := strings.ToLower(p.stderr.String()); !strings.Contains(said, strings.ToLower(cause)) || strings.Count(said, "\n") != 1 {
			t.Errorf("got %q, want one line that mentions %s", said, cause)
		}
		p.printed("")
	}
}

func TestURLForTheOtherKindOfServerGetsAdvice(t *testing.T) {
	mysqlAddress := must(url.Parse(newMySQLScene(t).dsn)).Host
	postgresAddress := must(url.Parse(pgtest.DSN(t))).Host
	start(t, nil, "ls", "--dsn", "postgres://app@"+mysqlAddress+"/app").exits(69, "write mysql://")
	start(t, nil, "run", "--lease", "1s", "--dsn", "mysql://app@"+postgresAddress+"/app", "job", "--", "true").exits(69, "write postgres://")
}

func TestMySQLURLs(t *testing.T) {
	for dsn, want := range map[string]string{
		"mysql://app:a%2Fb@c@db/app":                           "app:a/b@c@tcp(db:3306)/app?tls=preferred",
		"mariadb://app@[::1]:1/app?parseTime=true&tls=true":    "app@tcp([::1]:1)/app?tls=true",
		"mysql://app@/app?socket=/run/my.sock&tls=false":       "app@unix(/run/my.sock)/app?tls=false",
		"mysql://db/app?allowCleartextPasswords=true&tls=true": "tcp(db:3306)/app?allowCleartextPasswords=true&tls=true",
	} {
		if got := must(configureMySQL(dsn)).FormatDSN(); got != want {
			t.Errorf("%s: got %s, want %s", dsn, got, want)
		}
	}
}
