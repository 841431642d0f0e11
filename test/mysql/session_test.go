package mysql_test

import (
	"database/sql"
	"fmt"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/lockkit/lockkit/backend"
	"github.com/lockkit/lockkit/conformance"
	"github.com/lockkit/lockkit/conformance/mysqltest"
	"github.com/lockkit/lockkit/keys"
	"github.com/lockkit/lockkit/test/testenv"
)

func TestSuiteWithEveryDriverOptionOn(t *testing.T) {
	conformance.RunMySQL(t, func(t *testing.T) *sql.DB {
		return testenv.Open(t, "mysql", mysqltest.DSN(t)+
			"?interpolateParams=true&parseTime=true&multiStatements=true&clientFoundRows=true&columnsWithAlias=true&loc=Asia%2FTokyo")
	})
}

func TestSessionSettingsChangeNothing(t *testing.T) {
	plain := newClient(t)
	settings := []string{
		"sql_select_limit=0", "autocommit=0", "timestamp=1000000000", "time_zone='-11:00'", "max_join_size=10000", "sql_safe_updates=1",
		"sql_mode='ANSI,TRADITIONAL,NO_BACKSLASH_ESCAPES,HIGH_NOT_PRECEDENCE,NO_UNSIGNED_SUBTRACTION,PAD_CHAR_TO_FULL_LENGTH'", "sql_mode=''",
		"charset=binary", "charset=gbk", "charset=latin1", "collation=utf8mb4_bin", "character_set_results=NULL", "div_precision_increment=0",
	}
	if plain.isMariaDB() {
		settings = append(settings, "max_statement_time=0.03", "sql_mode='ORACLE,EMPTY_STRING_IS_NULL'", "tx_read_only=1")
	} else {
		settings = append(settings, "max_execution_time=30", "transaction_read_only=1")
	}
	for i, setting := range settings {
		t.Run(setting, func(t *testing.T) {
			name, value, _ := strings.Cut(setting, "=")
			exercise(clientOf(t, plain.dsn), clientOf(t, plain.dsn+"?"+name+"="+url.QueryEscape(value)), int32(i))
		})
	}
}

// exercise has odd run each kind of statement against a plain rival.
func exercise(plain, odd *client, class int32) {
	t := odd.t
	odd.db.SetMaxOpenConns(2)
	var locks []backend.Lock
	for i := range int32(20) {
		locks = append(locks, backend.Lock{Key: keys.Pair(class, i), Mode: backend.Mode(i % 2)})
	}
	written, read := locks[0].Key, locks[1].Key
	rival, s := plain.session().takes(exclusive(written)).takes(shared(read)), odd.session()

	equal(t, "the ServerID", s.Origin().Server, rival.Origin().Server)

	granted := make([]bool, len(locks))
	for range 2 { // as text, and prepared
		s.isRefused(shared(written))
		s.isRefused(exclusive(read))
		check(t, s.Apply(nil, locks, granted))
		for i, got := range granted {
			equal(t, fmt.Sprint("a try of ", locks[i]), got, i != 0)
		}
		rival.isRefused(exclusive(locks[3].Key))
		s.releases(locks[1:]...)
	}

	began := time.Now()
	wantErr(t, result(t, s.waits(exclusive(read), 60*time.Millisecond)), backend.ErrBusy)
	equal(t, "the wait lasted", time.Since(began) >= 60*time.Millisecond, true)
	seen, err := s.Inspect([]keys.Key{written, read})
	check(t, err)
	equal(t, "entries", len(seen), 2)
	waiting := s.waits(exclusive(written), backend.Forever)
	odd.awaits(written, "exclusive exclusive-waiter")
	rival.releases(exclusive(written))
	check(t, result(t, waiting))
	died, err := s.Died(seen)
	check(t, err)
	equal(t, "deaths", len(died), 0)

	before, err := rival.Clock()
	check(t, err)
	now, err := s.Clock()
	check(t, err)
	equal(t, "the clock is just after the rival's", now > before && now < before+time.Minute.Microseconds(), true)
	check(t, s.Renew())
	check(t, s.end())
	plain.sees(written, "")

	conn := odd.conn()
	_, ok, err := odd.lockConn(conn, time.Millisecond, exclusive(read))
	wantErr(t, outcome(ok, err), backend.ErrBusy)
	unlock, ok, err := odd.lockConn(conn, 0, locks[0], locks[1])
	check(t, outcome(ok, err))
	rival.isRefused(shared(written))
	check(t, unlock(t.Context()))
	rival.takes(exclusive(written))

	// This fails if a transaction was left open.
	tx, err := conn.BeginTx(t.Context(), &sql.TxOptions{Isolation: sql.LevelSerializable})
	check(t, err)
	check(t, tx.Rollback())
}

func TestLeaseIsRoundedUp(t *testing.T) {
	c := newClient(t)
	for i, lease := range []time.Duration{100 * time.Millisecond, 1400 * time.Millisecond} {
		l, s := exclusive(keys.Int64(int64(i))), c.sessionFor(lease)
		began := time.Now()
		s.takes(l)
		c.awaits(l.Key, "")
		if lasted := time.Since(began); lasted < lease {
			t.Errorf("a lease of %v ended after %v", lease, lasted)
		}
		wantErr(t, s.Renew(), backend.ErrLost)
	}
}

func TestCloseLeavesTheConnectionAsItWas(t *testing.T) {
	c := newClient(t)
	c.db.SetMaxOpenConns(1)
	c.exec("SET SESSION wait_timeout = 777")
	s := c.session()
	for range 10 {
		s.takes(exclusive(k)).releases(exclusive(k))
	}
	check(t, s.takes(exclusive(k)).takes(shared(k2)).end())
	equal(t, "the connection, its timeout and its locks",
		scalar[string](t, c.db, "SELECT CONCAT_WS(' ', CONNECTION_ID(), @@wait_timeout, RELEASE_ALL_LOCKS())"), fmt.Sprint(s.pid, " 777 0"))
	equal(t, "statements closed", c.counter("Com_stmt_close"), c.counter("Com_stmt_prepare"))
}

func (c *client) counter(name string) (value int) {
	check(c.t, c.db.QueryRow("SHOW SESSION STATUS LIKE '"+name+"'").Scan(&name, &value))
	return value
}

func TestAnOpenTransactionDoesNotStretchTheLease(t *testing.T) {
	c := newClient(t)
	check(t, c.session().end())
	if c.isMariaDB() {
		c.exec("SET SESSION idle_transaction_timeout = 3600")
	}
	c.exec("BEGIN")
	c.sessionFor(time.Second).takes(exclusive(k))
	c.another().awaits(k, "")
}

func TestRoundTrips(t *testing.T) {
	t.Parallel()
	proxy := testenv.StartProxy(t, mysqltest.DSN(t))
	c := clientOf(t, proxy.DSN())
	c.db.SetMaxOpenConns(1)
	// The fewest of several runs leaves out the surveys.
	fewest := func(run func()) int {
		least := 1000
		for range 4 {
			before := proxy.RoundTrips()
			run()
			least = min(least, proxy.RoundTrips()-before)
		}
		return least
	}
	equal(t, "round trips to connect, lock and close", fewest(func() {
		conn, err := c.Connect(t.Context(), lease)
		check(t, err)
		check(t, (&session{Conn: conn, t: t}).takes(exclusive(k)).end())
	}), 3)
	conn := c.conn()
	equal(t, "round trips to lock and unlock a connection", fewest(func() {
		unlock, granted, err := c.lockConn(conn, time.Second, exclusive(k), shared(k2))
		check(t, outcome(granted, err))
		check(t, unlock(t.Context()))
	}), 2)
}

func TestThousandsOfKeys(t *testing.T) {
	c := newClient(t)
	s := c.session()
	var (
		ks    []keys.Key
		locks []backend.Lock
	)
	for i := range int64(s.Limits().LockTable/2 + 1) {
		ks, locks = append(ks, keys.Int64(i)), append(locks, exclusive(keys.Int64(i)))
	}
	_, _, err := c.lockConn(c.conn(), 0, locks...)
	wantErr(t, err, backend.ErrLimit)

	conn := c.conn()
	unlock, granted, err := c.lockConn(conn, 0, locks[1:]...)
	check(t, outcome(granted, err))
	check(t, unlock(t.Context()))

	check(t, s.Apply(nil, locks[1:], make([]bool, len(locks)-1)))
	entries, err := c.Inspect(t.Context(), ks)
	check(t, err)
	equal(t, "entries", len(entries), len(locks)-1)
	check(t, s.end())
	held, err := c.Held(t.Context(), ks)
	check(t, err)
	equal(t, "Held", held, false)
}
