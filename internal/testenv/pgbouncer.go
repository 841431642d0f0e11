package testenv

import (
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"github.com/lockkit/lockkit/internal/pgserver"
)

// PoolMode is PgBouncer's pool_mode.
type PoolMode = string

// The three pool modes.
const (
	SessionMode     PoolMode = "session"
	TransactionMode PoolMode = "transaction"
	StatementMode   PoolMode = "statement"
)

const pgBouncerConfig = `[databases]
* = host=%s port=%d
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = %d
unix_socket_dir =
auth_type = %s
auth_file = users
pool_mode = %s
%s
`

// StartPgBouncer puts a PgBouncer in front of dsn's server and returns dsn as
// seen through it. Its settings are the defaults (20 server connections, 100
// clients) except for those given, such as "default_pool_size=2".
func StartPgBouncer(tb testing.TB, dsn string, mode PoolMode, settings ...string) string {
	tb.Helper()
	program, err := exec.LookPath("pgbouncer")
	if err != nil {
		// Debian's place for it is not on an ordinary user's PATH.
		if program, err = exec.LookPath("/usr/sbin/pgbouncer"); err != nil {
			pgserver.Missing(tb, errors.New("this test needs PgBouncer: apt-get install pgbouncer"))
		}
	}
	dir, err := pgserver.NewWorkdir()
	must(tb, "make PgBouncer's folder", err)
	cleanup(tb, "remove PgBouncer's folder", dir.Remove)

	target := parseDSN(tb, dsn)
	quote := strings.NewReplacer(`"`, `""`).Replace
	must(tb, "write PgBouncer's users", dir.WriteFile("users", `"`+quote(target.User)+`" "`+quote(target.Password)+"\"\n"))
	auth := "md5"
	if target.Password == "" {
		auth = "trust"
	}

	var pooled string
	must(tb, "start PgBouncer", pgserver.OnFreePort(func(port int) error {
		config := fmt.Sprintf(pgBouncerConfig, target.Host, target.Port, port, auth, mode, strings.Join(settings, "\n"))
		if err := dir.WriteFile("pgbouncer.ini", config); err != nil {
			return err
		}
		isUp := func(int) bool { return strings.Contains(dir.Log(), "process up") }
		daemon, err := dir.StartDaemon(isUp, program, "pgbouncer.ini")
		if err != nil {
			return err
		}
		cleanup(tb, "stop PgBouncer", daemon.Stop)
		pooled = redirect(dsn, port)
		return nil
	}))
	return pooled
}
