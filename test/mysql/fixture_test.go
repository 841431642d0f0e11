package mysql_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-sql-driver/mysql"

	"github.com/lockkit/lockkit/backend"
	mysqlbackend "github.com/lockkit/lockkit/backend/mysql"
	"github.com/lockkit/lockkit/conformance/mysqltest"
	"github.com/lockkit/lockkit/keys"
	"github.com/lockkit/lockkit/test/testenv"
)

const lease = time.Minute

var k, k2 = keys.Int64(1), keys.Int64(2)

func exclusive(k keys.Key) backend.Lock { return backend.Lock{Key: k, Mode: backend.Exclusive} }
func shared(k keys.Key) backend.Lock    { return backend.Lock{Key: k, Mode: backend.Shared} }

// client is one process: a pool, and a backend on it.
type client struct {
	*mysqlbackend.Backend
	t   *testing.T
	dsn string
	db  *sql.DB
}

// newClient makes t parallel, and gives it a database on the shared server.
func newClient(t *testing.T, opts ...mysqlbackend.Option) *client {
	t.Parallel()
	return clientOf(t, mysqltest.DSN(t), opts...)
}

func clientOf(t *testing.T, dsn string, opts ...mysqlbackend.Option) *client {
	db := testenv.Open(t, "mysql", dsn)
	return &client{Backend: mysqlbackend.New(db, opts...), t: t, dsn: dsn, db: db}
}

func (c *client) another(opts ...mysqlbackend.Option) *client { return clientOf(c.t, c.dsn, opts...) }

func configOf(t *testing.T, dsn string) *mysql.Config {
	config, err := mysql.ParseDSN(dsn)
	check(t, err)
	return config
}

// account returns the DSN of a new account that has no privilege outside c's database.
func (c *client) account(name string) string {
	config := configOf(c.t, c.dsn)
	config.User, config.Passwd = name, "secret"
	c.exec("CREATE USER " + name + " IDENTIFIED BY 'secret'")
	c.exec("GRANT SELECT ON " + config.DBName + ".* TO " + name)
	return config.FormatDSN()
}

func (c *client) exec(statement string) {
	c.t.Helper()
	_, err := c.db.Exec(statement)
	check(c.t, err)
}

func (c *client) isMariaDB() bool {
	return strings.Contains(scalar[string](c.t, c.db, "SELECT VERSION()"), "MariaDB")
}

func (c *client) conn() *sql.Conn {
	c.t.Helper()
	conn, err := c.db.Conn(c.t.Context())
	check(c.t, err)
	c.t.Cleanup(func() { conn.Close() })
	return conn
}

// describe gives a key's entries as sorted words, such as "exclusive shared-waiter".
func (c *client) describe(k keys.Key) string {
	c.t.Helper()
	entries, err := c.Inspect(c.t.Context(), []keys.Key{k})
	check(c.t, err)
	var words []string
	for _, e := range entries {
		if e.Granted {
			words = append(words, e.Mode.String())
		} else {
			words = append(words, e.Mode.String()+"-waiter")
		}
	}
	slices.Sort(words)
	return strings.Join(words, " ")
}

func (c *client) sees(k keys.Key, want string) {
	c.t.Helper()
	equal(c.t, fmt.Sprint("key ", k), c.describe(k), want)
}

func (c *client) awaits(k keys.Key, want string) {
	c.t.Helper()
	testenv.Eventually(c.t, fmt.Sprintf("key %v to have %q", k, want), func() bool { return c.describe(k) == want })
}

// lockConn is LockConn for a connection of the caller's own.
func (c *client) lockConn(conn *sql.Conn, wait time.Duration, locks ...backend.Lock) (backend.Unlock, bool, error) {
	return c.LockConn(c.t.Context(), conn, locks, backend.ConnOptions{DB: c.db, Wait: wait, Lease: lease})
}

type session struct {
	backend.Conn
	t      *testing.T
	pid    int
	closed bool
}

func (c *client) session() *session { return c.sessionFor(lease) }

func (c *client) sessionFor(lease time.Duration) *session {
	c.t.Helper()
	conn, err := c.Connect(c.t.Context(), lease)
	check(c.t, err)
	s := &session{Conn: conn, t: c.t}
	c.t.Cleanup(func() { _ = s.end() })
	s.pid, err = conn.PID()
	check(c.t, err)
	return s
}

func (s *session) end() error {
	if s.closed {
		return nil
	}
	s.closed = true
	return s.Close()
}

func (s *session) try(l backend.Lock) bool {
	s.t.Helper()
	granted := make([]bool, 1)
	check(s.t, s.Apply(nil, []backend.Lock{l}, granted))
	return granted[0]
}

func (s *session) takes(l backend.Lock) *session {
	s.t.Helper()
	equal(s.t, fmt.Sprint("a try of ", l), s.try(l), true)
	return s
}

func (s *session) isRefused(l backend.Lock) {
	s.t.Helper()
	equal(s.t, fmt.Sprint("a try of ", l), s.try(l), false)
}

func (s *session) releases(locks ...backend.Lock) {
	s.t.Helper()
	check(s.t, s.Apply(locks, nil, nil))
}

// waits gives nil for a grant and ErrBusy for none.
func (s *session) waits(l backend.Lock, d time.Duration) <-chan error {
	return background(func() error { return outcome(s.Wait(l, d, 0)) })
}

func outcome(granted bool, err error) error {
	if err == nil && !granted {
		return backend.ErrBusy
	}
	return err
}

func background(call func() error) <-chan error {
	done := make(chan error, 1)
	go func() { done <- call() }()
	return done
}

func result(t *testing.T, done <-chan error) error {
	t.Helper()
	select {
	case err := <-done:
		return err
	case <-time.After(testenv.Timeout):
		t.Fatal("the call did not return")
		return nil
	}
}

type querier interface {
	QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row
}

func scalar[T any](t *testing.T, db querier, query string, args ...any) (value T) {
	t.Helper()
	check(t, db.QueryRowContext(t.Context(), query, args...).Scan(&value))
	return value
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

// wantErr also checks that the message has each of words.
func wantErr(t *testing.T, got, want error, words ...string) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Fatalf("got error %v, want %v", got, want)
	}
	for _, word := range words {
		if !strings.Contains(got.Error(), word) {
			t.Fatalf("error %q does not say %q", got, word)
		}
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	wantErr(t, err, nil)
}
