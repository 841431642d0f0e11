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
	return NewPgBouncer(tb, dsn, mode, settings...).DSN
}

// PgBouncer is a running pooler, for a test that must keep it running.
type PgBouncer struct {
	DSN string

	tb      testing.TB
	program string
	dir     pgserver.Workdir
	daemon  *pgserver.Daemon
}

// NewPgBouncer is [StartPgBouncer] with a handle on the process.
func NewPgBouncer(tb testing.TB, dsn string, mode PoolMode, settings ...string) *PgBouncer {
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

	p := &PgBouncer{tb: tb, program: program, dir: dir}
	must(tb, "start PgBouncer", pgserver.OnFreePort(func(port int) error {
		config := fmt.Sprintf(pgBouncerConfig, target.Host, target.Port, port, auth, mode, strings.Join(settings, "\n"))
		if err := dir.WriteFile("pgbouncer.ini", config); err != nil {
			return err
		}
		p.DSN = redirect(dsn, port)
		return p.start()
	}))
	cleanup(tb, "stop PgBouncer", func() error { return p.daemon.Stop() })
	return p
}

func (p *PgBouncer) start() error {
	starts := func() int { return strings.Count(p.dir.Log(), "process up") }
	before := starts()
	daemon, err := p.dir.StartDaemon(func(int) bool { return starts() > before }, p.program, "pgbouncer.ini")
	if err == nil {
		p.daemon = daemon
	}
	return err
}

// Revive starts PgBouncer again on its port if it has died, and logs its last
// words. Version 1.18 can die of a cancel request.
func (p *PgBouncer) Revive() {
	p.tb.Helper()
	if !p.daemon.Exited() {
		return
	}
	log := strings.TrimSpace(p.dir.Log())
	p.tb.Logf("PgBouncer died: %s", log[strings.LastIndexByte(log, '\n')+1:])
	must(p.tb, "reap PgBouncer", p.daemon.Stop())
	must(p.tb, "restart PgBouncer", p.start())
}
