package fault

import (
	"context"
	"database/sql"
	"slices"
	"testing"
	"time"

	"github.com/go-sql-driver/mysql"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/lockkit/lockkit/advisory"
	"github.com/lockkit/lockkit/backend"
	mysqlbackend "github.com/lockkit/lockkit/backend/mysql"
	sqlbackend "github.com/lockkit/lockkit/backend/sql"
	"github.com/lockkit/lockkit/keys"
	"github.com/lockkit/lockkit/test/testenv"
)

const (
	defaultLease = 15 * time.Second
	defaultGrace = time.Second
	shortLease   = 3 * time.Second
	// heartbeat is long enough for three of the library's, so that one surely falls within it.
	heartbeat = 750 * time.Millisecond
	// slack is added to every promised bound, for a loaded machine.
	slack = 3 * time.Second
)

var withShortLease = advisory.WithLease(shortLease)

// The keys that tests use. Each test has a database of its own.
const (
	contested int64 = iota + 1
	bystander
	spare
)

func key(id int64) advisory.Request { return advisory.Key(keys.Int64(id)) }

// site is one test with its driver and its database.
type site struct {
	*testing.T
	driver string
	dsn    string
	// admin is the operator: always direct, and on PostgreSQL always lib/pq.
	admin *sql.DB
}

const adminName = "operator"

func newSite(t *testing.T, driver, dsn string) *site {
	s := &site{T: t, driver: driver, dsn: dsn}
	s.admin = s.product().openAdmin()
	return s
}

// inParallel runs test for each driver, all at once.
func inParallel(t *testing.T, test func(t *testing.T, driver string)) {
	testenv.EachDriver(t, func(t *testing.T, driver string) {
		t.Parallel()
		test(t, driver)
	})
}

// onEachDriver gives each driver a database on the shared server.
func onEachDriver(t *testing.T, test func(*site)) {
	inParallel(t, func(t *testing.T, driver string) { test(newSite(t, driver, testenv.BorrowDatabase(t))) })
}

// onOwnServer gives each driver a server to crash, or whose log to read.
func onOwnServer(t *testing.T, test func(*site, *testenv.Server), settings ...string) {
	inParallel(t, func(t *testing.T, driver string) {
		server := testenv.StartServer(t, settings...)
		test(newSite(t, driver, server.DSN()), server)
	})
}

// inEachStyle is onEachDriver for each of styles.
func inEachStyle(t *testing.T, styles []style, test func(*site, style)) {
	for _, st := range styles {
		t.Run(st.name, func(t *testing.T) {
			t.Parallel()
			onEachDriver(t, func(s *site) { test(s, st) })
		})
	}
}

// onEachProduct is onEachDriver with MySQL as a third. Call it first in a
// test, so that the pattern /^mysql$ picks out all that runs there.
func onEachProduct(t *testing.T, test func(*site)) {
	withMySQL(t, func(t *testing.T, driver string) { test(borrowSite(t, driver)) })
}

// onEachProductInEachStyle is onEachProduct for each of styles.
func onEachProductInEachStyle(t *testing.T, styles []style, test func(*site, style)) {
	withMySQL(t, func(t *testing.T, driver string) {
		for _, st := range styles {
			parallelSite(t, st.name, driver, func(s *site) { test(s, st) })
		}
	})
}

// onOwnServerOfEachProduct is onOwnServer with MySQL as a third.
func onOwnServerOfEachProduct(t *testing.T, test func(*site, restartable)) {
	withMySQL(t, func(t *testing.T, driver string) {
		var server restartable
		if driver == testenv.MySQLDriver {
			server = testenv.StartMySQL(t)
		} else {
			server = testenv.StartServer(t)
		}
		test(newSite(t, driver, server.DSN()), server)
	})
}

// restartable is a test's own server, of either product.
type restartable interface {
	DSN() string
	Crash()
	Start()
	Restart()
}

// withMySQL is inParallel with one more driver.
func withMySQL(t *testing.T, test func(t *testing.T, driver string)) {
	inParallel(t, test)
	t.Run(testenv.MySQLDriver, func(t *testing.T) {
		t.Parallel()
		test(t, testenv.MySQLDriver)
	})
}

func borrowSite(t *testing.T, driver string) *site {
	if driver == testenv.MySQLDriver {
		return newSite(t, driver, testenv.MySQLDatabase(t))
	}
	return newSite(t, driver, testenv.BorrowDatabase(t))
}

// parallelSite runs test as a parallel subtest with a database of its own.
func parallelSite(t *testing.T, name, driver string, test func(*site)) {
	t.Run(name, func(t *testing.T) {
		t.Parallel()
		test(borrowSite(t, driver))
	})
}

// client is what one process would have: a pool and a Locker on it.
type client struct {
	*advisory.Locker
	db *sql.DB
}

func newClient(db *sql.DB, opts ...advisory.Option) (client, error) {
	var b backend.Backend = sqlbackend.New(db)
	if _, isMySQL := db.Driver().(*mysql.MySQLDriver); isMySQL {
		b = mysqlbackend.New(db)
	}
	locker, err := advisory.New(b, opts...)
	return client{Locker: locker, db: db}, err
}

// open keeps more idle connections than usual: starting a server process is the dearest thing that tests do.
func (s *site) open(dsn string) *sql.DB {
	db := testenv.Open(s.T, s.driver, dsn)
	db.SetMaxIdleConns(8)
	return db
}

func (s *site) openPgxpool(dsn string) *sql.DB {
	pool, err := pgxpool.New(context.Background(), testenv.WithParam(dsn, "pool_max_conns", "10"))
	s.must(err)
	db := stdlib.OpenDBFromPool(pool)
	s.Cleanup(func() {
		db.Close()
		pool.Close()
	})
	return db
}

func (s *site) client(dsn string, opts ...advisory.Option) client {
	return s.clientOn(s.open(dsn), opts...)
}

func (s *site) clientOn(db *sql.DB, opts ...advisory.Option) client {
	c, err := newClient(db, opts...)
	s.must(err)
	s.Cleanup(func() { c.Close() })
	return c
}

// proxy leads to dsn. Any silence ends with the test, so that clean-up is quick.
func (s *site) proxy(dsn string) *testenv.Proxy {
	proxy := testenv.StartProxy(s.T, dsn)
	context.AfterFunc(s.Context(), proxy.Restore)
	return proxy
}

// plainConn is a client that knows nothing of lockkit.
func (s *site) plainConn() *sql.Conn {
	db := s.open(testenv.WithParam(s.dsn, "application_name", "plain"))
	conn, err := db.Conn(s.Context())
	s.must(err)
	s.Cleanup(func() { conn.Close() })
	return conn
}

type execer interface {
	ExecContext(context.Context, string, ...any) (sql.Result, error)
}

func (s *site) exec(on execer, query string, args ...any) {
	s.Helper()
	_, err := on.ExecContext(context.Background(), query, args...)
	s.must(err)
}

// create makes objects in the schema scratch, which goes when the test ends.
func (s *site) create(statements string) {
	s.Helper()
	s.exec(s.admin, `CREATE SCHEMA scratch; `+statements)
	s.Cleanup(func() {
		s.exec(s.admin, `SELECT pg_terminate_backend(pid)`+otherSessions+`; DROP SCHEMA scratch CASCADE`)
	})
}

// ask returns the one value of the operator's query.
func ask[T any](s *site, query string, args ...any) (value T) {
	s.Helper()
	s.must(s.admin.QueryRow(query, args...).Scan(&value))
	return value
}

// otherSessions is every session in the database but the operator's.
const otherSessions = ` FROM pg_stat_activity WHERE datname = current_database()
	AND backend_type = 'client backend' AND application_name <> '` + adminName + `'`

func (s *site) locks() []testenv.AdvisoryLock { return s.product().locks() }

// sessionsOn returns the pids that hold id, or else those that wait for it.
func (s *site) sessionsOn(id int64, granted bool) (pids []int) {
	for _, lock := range s.locks() {
		if lock.Key == keys.Int64(id) && lock.Granted == granted {
			pids = append(pids, lock.PID)
		}
	}
	return pids
}

func (s *site) holderOf(id int64) (pid int) {
	s.Helper()
	pids := s.sessionsOn(id, true)
	if len(pids) != 1 {
		s.Fatalf("key %d is held by sessions %v, want one", id, pids)
	}
	return pids[0]
}

func (s *site) awaitWaiter(id int64) (pid int) {
	s.Helper()
	s.eventually("a waiter in the server's queue", func() bool {
		for _, pid = range s.sessionsOn(id, false) {
			return true
		}
		return false
	})
	return pid
}

func (s *site) awaitEmptyQueue(id int64, bound time.Duration) {
	s.Helper()
	// A sliced wait leaves the queue for a moment between slices.
	const looks = 5
	began, empty := time.Now(), 0
	s.eventually("an empty queue", func() bool {
		if empty++; len(s.sessionsOn(id, false)) > 0 {
			empty = 0
		}
		return empty == looks
	})
	s.inTime("leaving the queue", began, bound)
}

// terminate returns when the session is gone.
func (s *site) terminate(pid int) {
	s.Helper()
	s.product().terminate(pid)
}

// terminateAll ends every session but the operator's, and returns when they are gone.
func (s *site) terminateAll() {
	s.Helper()
	s.product().terminate(s.product().sessions()...)
}

// wantHeld checks that exactly ids are in the lock table, in ascending order.
func (s *site) wantHeld(ids ...int64) {
	s.Helper()
	locks := s.locks()
	if !slices.EqualFunc(locks, ids, func(l testenv.AdvisoryLock, id int64) bool { return l.Granted && l.Key == keys.Int64(id) }) {
		s.Fatalf("the server has %+v, want keys %v held and nothing else", locks, ids)
	}
}

// awaitNothingLeft waits until no lock is held and no session is kept for one.
func (s *site) awaitNothingLeft() {
	s.Helper()
	s.eventually("no advisory lock", func() bool { return len(s.locks()) == 0 })
	s.eventually("every session to be idle", s.product().allIdle)
}
