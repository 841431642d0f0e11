package testenv_test

import (
	"strings"
	"testing"

	"github.com/lockkit/lockkit/test/testenv"
)

func TestMySQLServerRecoversFromCrashBehindAProxy(t *testing.T) {
	t.Parallel()
	server := testenv.StartMySQL(t, "wait_timeout=777")
	proxy := testenv.StartProxy(t, server.DSN())
	db := testenv.Open(t, "mysql", proxy.DSN())
	db.SetMaxIdleConns(0)
	execute(t, db, "CREATE TABLE kept AS SELECT 42 AS n")
	proxy.Silence()
	assertStuckUntilRestored(t, proxy, inBackground(db, "DO 1"), func() {})

	server.Crash()
	if testenv.Open(t, "mysql", server.DSN()).Ping() == nil {
		t.Fatal("a crashed server answered")
	}
	server.Start()
	server.Restart()
	if got := scalar[int](t, db, "SELECT n + @@wait_timeout FROM kept"); got != 42+777 {
		t.Errorf("row plus setting after the restarts = %d, want %d", got, 42+777)
	}
	if log := server.Log(); strings.Count(log, ": Shutdown complete") != 1 {
		t.Errorf("want one crash and one clean shutdown in:\n%s", log)
	}
}
