package testenv

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/lockkit/lockkit/internal/testserver"
)

// PoolMode is PgBouncer's pool_mode.
type PoolMode = string

// The three pool modes.
const (
	SessionMode     PoolMode = "session"
	TransactionMode PoolMode = "transaction"
	StatementMode   PoolMode = "statement"
)

// Before version 1.11 lib/pq always sends extra_float_digits, which PgBouncer would refuse.
const pgBouncerConfig = `[databases]
%%include databases
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = %d
unix_socket_dir =
auth_type = %s
auth_file = users
admin_users = %s
ignore_startup_parameters = extra_float_digits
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

// PgBouncer is a running pooler, for a test that acts on it.
type PgBouncer struct {
	DSN string

	tb      testing.TB
	program string
	dir     testserver.Workdir
	daemon  *testserver.Daemon
}

// NewPgBouncer is [StartPgBouncer] with a handle on the process.
func NewPgBouncer(tb testing.TB, dsn string, mode PoolMode, settings ...string) *PgBouncer {
	tb.Helper()
	program, err := exec.LookPath("pgbouncer")
	if err != nil {
		// Debian's place for it is not on an ordinary user's PATH.
		if program, err = exec.LookPath("/usr/sbin/pgbouncer"); err != nil {
			testserver.Missing(tb, errors.New("this test needs PgBouncer: apt-get install pgbouncer"))
		}
	}
	dir, err := testserver.NewWorkdir()
	must(tb, "make PgBouncer's folder", err)
	cleanup(tb, "remove PgBouncer's folder", dir.Remove)

	target := parse(tb, pgconn.ParseConfig, dsn)
	quote := strings.NewReplacer(`"`, `""`).Replace
	must(tb, "write PgBouncer's users", dir.WriteFile("users", `"`+quote(target.User)+`" "`+quote(target.Password)+"\"\n"))
	auth := "md5"
	if target.Password == "" {
		auth = "trust"
	}

	p := &PgBouncer{tb: tb, program: program, dir: dir}
	p.writeTarget(dsn)
	must(tb, "start PgBouncer", testserver.OnFreePort(func(port int) error {
		config := fmt.Sprintf(pgBouncerConfig, port, auth, target.User, mode, strings.Join(settings, "\n"))
		if err := dir.WriteFile("pgbouncer.ini", config); err != nil {
			return err
		}
		p.DSN = redirect(tb, dsn, port)
		return p.start()
	}))
	cleanup(tb, "stop PgBouncer", func() error { return p.daemon.Stop() })
	return p
}

func (p *PgBouncer) writeTarget(dsn string) {
	p.tb.Helper()
	target := parse(p.tb, pgconn.ParseConfig, dsn)
	must(p.tb, "write PgBouncer's databases", p.dir.WriteFile("databases", fmt.Sprintf("* = host=%s port=%d\n", target.Host, target.Port)))
}

func (p *PgBouncer) start() error {
	daemon, err := p.dir.StartDaemon(testserver.Program{
		Path: p.program, Args: []string{"pgbouncer.ini"}, Ready: testserver.Logs("process up"), StopSignal: os.Kill,
	})
	if err == nil {
		p.daemon = daemon
	}
	return err
}

// Revive starts PgBouncer again on its port if it has died, and logs its last
// words. Version 1.18 can die of a cancel request.
func (p *PgBouncer) Revive() (hadDied bool) {
	p.tb.Helper()
	if !p.daemon.Exited() {
		return false
	}
	log := strings.TrimSpace(p.dir.Log())
	p.tb.Logf("PgBouncer died: %s", log[strings.LastIndexByte(log, '\n')+1:])
	p.Restart()
	return true
}

// Restart kills PgBouncer, and returns when it is back on its port.
func (p *PgBouncer) Restart() {
	p.tb.Helper()
	must(p.tb, "stop PgBouncer", p.daemon.Stop())
	must(p.tb, "restart PgBouncer", p.start())
}

// Repoint names dsn's server in PgBouncer's configuration and reloads it. A
// connection to the old server lasts until its client lets go of it.
func (p *PgBouncer) Repoint(dsn string) {
	p.tb.Helper()
	p.writeTarget(dsn)
	ctx, cancel := context.WithTimeout(context.Background(), Timeout)
	defer cancel()
	must(p.tb, "reload PgBouncer", p.Admin(ctx, "RELOAD"))
}

// Admin runs a command on the admin console, and may be called from any
// goroutine. PAUSE returns once no client has a server connection; if ctx ends
// first, the pause stays pending until RESUME.
func (p *PgBouncer) Admin(ctx context.Context, command string) error {
	console, err := pgconn.Connect(ctx, WithParam(p.DSN, "dbname", "pgbouncer"))
	if err != nil {
		return err
	}
	defer console.Close(ctx)
	return console.Exec(ctx, command).Close()
}
