package testenv_test

import (
	"database/sql"
	"strings"
	"testing"

	"github.com/lockkit/lockkit/test/testenv"
)

const inRecovery = "SELECT pg_is_in_recovery()"

func TestRestartIsCleanAndPromotionMakesWritable(t *testing.T) {
	t.Parallel()
	primary := testenv.StartServer(t)
	replica := primary.StartReplica(t)
	db := testenv.Open(t, "postgres", primary.DSN())
	execute(t, db, "SELECT pg_advisory_lock(1)")

	primary.Restart()
	if locks := testenv.AdvisoryLocks(t, testenv.Open(t, "pgx", primary.DSN())); len(locks) != 0 {
		t.Errorf("locks after the restart: %v", locks)
	}
	if log := primary.Log(); !strings.Contains(log, "fast shutdown") || strings.Contains(log, "automatic recovery") {
		t.Errorf("not a clean restart:\n%s", log)
	}

	replica.Promote()
	execute(t, testenv.Open(t, "postgres", replica.DSN()), "CREATE TABLE written ()")
}

func TestProxyRepointsAndSilencesOpenConnections(t *testing.T) {
	t.Parallel()
	primary := testenv.StartServer(t)
	proxy := testenv.StartProxy(t, primary.DSN())
	old := testenv.Open(t, "postgres", proxy.DSN())
	execute(t, old, "SELECT 1")

	proxy.Repoint(primary.StartReplica(t).DSN())
	proxy.SilenceOpen()
	assertStuckUntilRestored(t, proxy, inBackground(old, "SELECT 1"), func() {
		if !scalar[bool](t, testenv.Open(t, "postgres", proxy.DSN()), inRecovery) {
			t.Error("a new connection reached the old server")
		}
	})
	if scalar[bool](t, old, inRecovery) {
		t.Error("an open connection moved")
	}
}

func TestPgBouncerPausesRepointsAndRestarts(t *testing.T) {
	t.Parallel()
	primary := testenv.StartServer(t)
	pooler := testenv.NewPgBouncer(t, primary.DSN(), testenv.TransactionMode)
	connect := func() *sql.DB { return testenv.Open(t, "postgres", pooler.DSN) }
	admin := func(command string) {
		t.Helper()
		if err := pooler.Admin(t.Context(), command); err != nil {
			t.Fatalf("%s: %v", command, err)
		}
	}
	db := connect()
	execute(t, db, "SELECT 1")

	admin("PAUSE")
	assertStuckUntil(t, func() { admin("RESUME") }, inBackground(db, "SELECT 1"))
	if pooler.Admin(t.Context(), "NONSENSE") == nil {
		t.Error("the console's error was lost")
	}

	pooler.Repoint(primary.StartReplica(t).DSN())
	if !scalar[bool](t, db, inRecovery) {
		t.Error("the next transaction reached the old server")
	}

	pid := scalar[int](t, db, "SELECT pg_backend_pid()")
	pooler.Restart()
	if scalar[int](t, connect(), "SELECT pg_backend_pid()") == pid {
		t.Error("a server connection outlived the restart")
	}
}

func TestProxyResetsOpenConnectionsOnly(t *testing.T) {
	t.Parallel()
	dsn := testenv.BorrowDatabase(t)
	proxy := testenv.StartProxy(t, dsn)
	execute(t, testenv.Open(t, "postgres", proxy.DSN()), "SELECT pg_advisory_lock(1)")

	proxy.Reset()
	later := testenv.Open(t, "postgres", proxy.DSN())
	testenv.Eventually(t, "the session's end", func() bool { return len(testenv.AdvisoryLocks(t, later)) == 0 })
	if accepted, open := proxy.Accepted(), proxy.Conns(); accepted != 2 || open != 1 {
		t.Errorf("%d connections accepted and %d open, want 2 and 1", accepted, open)
	}
}
