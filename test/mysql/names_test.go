package mysql_test

import (
	"crypto/rand"
	"database/sql"
	"strings"
	"testing"
	"time"

	"github.com/lockkit/lockkit/backend"
	mysqlbackend "github.com/lockkit/lockkit/backend/mysql"
	"github.com/lockkit/lockkit/conformance/mysqltest"
	"github.com/lockkit/lockkit/keys"
	"github.com/lockkit/lockkit/keys/fnv"
	"github.com/lockkit/lockkit/test/testenv"
)

func TestNamesAreAsTheManualSays(t *testing.T) {
	c := newClient(t)
	s := c.session().takes(exclusive(keys.Int64(-42))).takes(shared(keys.Pair(7, -1)))
	for _, name := range []string{"-42", "7,-1:0"} {
		equal(t, "the holder of "+name, scalar[int](t, c.db, "SELECT IS_USED_LOCK(CONCAT('lk:', LEFT(SHA2(DATABASE(), 256), 12), ':', ?))", name), s.pid)
	}
}

func TestNamesThatDifferInCaseAreTwoLocks(t *testing.T) {
	c := newClient(t)
	c.session().takes(exclusive(fnv.Key64a("job")))
	c.session().takes(exclusive(fnv.Key64a("Job"))).isRefused(exclusive(fnv.Key64a("job")))
}

func TestDatabasesHaveTheirOwnLocks(t *testing.T) {
	a := newClient(t)
	b := clientOf(t, mysqltest.DSN(t))
	first, second := a.session().takes(exclusive(k)), b.session().takes(exclusive(k))
	equal(t, "the two have one ServerID", first.Origin().Server == second.Origin().Server, false)
	a.sees(k, "exclusive")

	// As on PostgreSQL, a connection's lock is in the connection's database.
	first.releases(exclusive(k))
	for conn, want := range map[*sql.Conn]bool{a.conn(): true, b.conn(): false} {
		_, granted, err := a.lockConn(conn, 0, exclusive(k))
		check(t, err)
		equal(t, "LockConn", granted, want)
	}
}

func TestNoDatabaseIsOneMore(t *testing.T) {
	t.Parallel()
	config := configOf(t, mysqltest.DSN(t))
	config.DBName = ""
	c, l := clientOf(t, config.FormatDSN()), exclusive(fnv.Key64a(rand.Text()))
	c.session().takes(l)
	for range 2 {
		_, granted, err := c.lockConn(c.conn(), 0, l)
		wantErr(t, outcome(granted, err), backend.ErrBusy)
	}
}

func TestUseMovesNoLock(t *testing.T) {
	holder := newClient(t)
	holder.session().takes(exclusive(k))
	use := "USE " + configOf(t, mysqltest.DSN(t)).DBName

	c := holder.another()
	c.db.SetMaxOpenConns(1)
	for range 2 { // before the backend knows its database, and after
		c.exec(use)
		s := c.session()
		s.isRefused(exclusive(k))
		check(t, s.end())
	}

	c = holder.another()
	conn := c.conn()
	_, err := conn.ExecContext(t.Context(), use)
	check(t, err)
	_, granted, err := c.lockConn(conn, 0, exclusive(k))
	wantErr(t, outcome(granted, err), backend.ErrBusy)
}

func TestSeventeenthReaderWaitsForAnyOther(t *testing.T) {
	c := newClient(t)
	var readers []*session
	for range 16 {
		readers = append(readers, c.session().takes(shared(k)))
	}
	sixteen := strings.Repeat("shared ", 16)
	late := c.session()
	late.isRefused(shared(k))
	wantErr(t, result(t, late.waits(shared(k), 150*time.Millisecond)), backend.ErrBusy)
	c.sees(k, strings.TrimSpace(sixteen))

	for _, i := range []int{3, 15} {
		waiting := late.waits(shared(k), backend.Forever)
		c.awaits(k, sixteen+"shared-waiter")
		readers[i].releases(shared(k))
		check(t, result(t, waiting))
		late, readers[i] = readers[i], late
	}

	// A writer must see a reader under any of the names.
	for i, reader := range readers {
		for _, other := range readers {
			if other != reader {
				other.releases(shared(k))
			}
		}
		late.isRefused(exclusive(k))
		if i == 15 {
			wantErr(t, result(t, late.waits(exclusive(k), time.Millisecond)), backend.ErrBusy)
		}
		for _, other := range readers {
			if other != reader {
				other.takes(shared(k))
			}
		}
	}
}

func TestAliasMeetsHandWrittenLocks(t *testing.T) {
	t.Parallel()
	dsn := mysqltest.DSN(t)
	for _, text := range []string{"Flyway-1", `'); DO 1; -- \ ? */ "`, "größe-é-锁", strings.Repeat("锁", 38)} {
		name := rand.Text() + text // aliases are server-wide
		plain := clientOf(t, dsn).conn()
		c := clientOf(t, dsn+"?charset=latin1&interpolateParams=true&multiStatements=true", mysqlbackend.Alias(k, name))
		s := c.session()

		equal(t, "GET_LOCK", scalar[int](t, plain, "SELECT GET_LOCK(?, 0)", name), 1)
		c.sees(k, "exclusive")
		s.isRefused(exclusive(k))
		s.isRefused(shared(k))
		waiting := s.waits(shared(k), backend.Forever)
		c.awaits(k, "exclusive shared-waiter")
		scalar[int](t, plain, "SELECT RELEASE_LOCK(?)", name)
		check(t, result(t, waiting))

		s.takes(exclusive(k)).releases(exclusive(k))
		equal(t, "GET_LOCK beside a reader", scalar[int](t, plain, "SELECT GET_LOCK(?, 0)", name), 0)
		check(t, s.end())
		c.sees(k, "")
	}
}

// This is why Alias refuses names that differ only in case.
func TestOnlyMySQLFoldsCase(t *testing.T) {
	c := newClient(t)
	name := rand.Text()
	scalar[int](t, c.conn(), "SELECT GET_LOCK(?, 0)", name)
	equal(t, "the name in lower case is free", scalar[bool](t, c.db, "SELECT IS_FREE_LOCK(?)", strings.ToLower(name)), c.isMariaDB())
}

func TestLocksLeftInThePoolAreNeitherGrantedNorFreed(t *testing.T) {
	t.Parallel()
	alias, other := rand.Text(), rand.Text()
	c := clientOf(t, mysqltest.DSN(t), mysqlbackend.Alias(k, alias))
	c.db.SetMaxOpenConns(1)
	holder := func(name string) bool { return scalar[bool](t, c.db, "SELECT IS_USED_LOCK(?) IS NOT NULL", name) }

	scalar[int](t, c.db, "SELECT GET_LOCK(?, 0)", other)
	check(t, c.session().takes(exclusive(k)).end())
	equal(t, "another name is still held", holder(other), true)

	scalar[int](t, c.db, "SELECT GET_LOCK(?, 0)", alias)
	if _, err := c.Connect(t.Context(), lease); err == nil || !strings.Contains(err.Error(), "other code left") {
		t.Fatalf("Connect on a connection that holds the alias: %v", err)
	}
	conn := c.conn()
	_, granted, err := c.LockConn(t.Context(), conn, []backend.Lock{exclusive(k)}, backend.ConnOptions{Pooled: true, Lease: lease})
	wantErr(t, outcome(granted, err), backend.ErrBusy)
	equal(t, "RELEASE_LOCK", scalar[int](t, conn, "SELECT RELEASE_LOCK(?)", alias), 1)

	_, granted, err = c.lockConn(conn, 0, shared(k2))
	check(t, outcome(granted, err))
	check(t, conn.Close())
	c.db.SetMaxOpenConns(2)
	c.session().isRefused(exclusive(k2))
	testenv.Eventually(t, "the first connection to be back", func() bool { return c.db.Stats().Idle == 1 })
	c.sees(k2, "shared")
}
