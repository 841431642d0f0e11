package testserver

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

// PostgresSuperuser is the role that every PostgreSQL test server is made with.
const PostgresSuperuser = "postgres"

// Postgres is PostgreSQL, as Debian, Red Hat, Alpine, Homebrew and Postgres.app install it.
var Postgres = &Product{
	Name:        "PostgreSQL",
	BinVariable: "LOCKKIT_TEST_BIN",
	InstallDirs: []string{
		"/usr/lib/postgresql/*/bin",
		"/usr/pgsql-*/bin",
		"/usr/libexec/postgresql*",
		"/opt/homebrew/opt/postgresql*/bin",
		"/usr/local/opt/postgresql*/bin",
		"/Applications/Postgres.app/Contents/Versions/*/bin",
	},
	servers: []string{"postgres"},
	engine:  func(server string) (engine, error) { return postgres{bin: filepath.Dir(server)}, nil },
}

// PostgresFlags returns the arguments for a test server: no durability against
// a power cut, room for benchmarks, and then the given settings.
func PostgresFlags(settings ...string) []string {
	var flags []string
	for _, setting := range slices.Concat([]string{
		"fsync=off",
		"full_page_writes=off",
		"max_connections=400",
		"max_wal_size=1GB", // the usual value, which initialize's small WAL segments would lower
	}, settings) {
		flags = append(flags, "-c", setting)
	}
	return flags
}

type postgres struct{ bin string }

func (p postgres) initialize(dir Workdir, password string) error {
	if err := dir.WriteFile("password", password); err != nil {
		return err
	}
	// md5, because SCRAM costs milliseconds for each connection.
	return dir.run(filepath.Join(p.bin, "initdb"), "--pgdata", dataDir, "--username", PostgresSuperuser, "--pwfile", "password",
		"--auth", "md5", "--encoding", "UTF8", "--locale", "C", "--wal-segsize", "1", "--no-sync")
}

func (p postgres) program(dir Workdir, port int, settings []string) Program {
	local := []string{"listen_addresses=127.0.0.1", "port=" + strconv.Itoa(port), "unix_socket_directories="}
	return Program{
		Path: filepath.Join(p.bin, "postgres"),
		Args: append([]string{"-D", dataDir}, PostgresFlags(slices.Concat(local, settings)...)...),
		// The server's state is in its lock file, where pg_ctl also reads it.
		Ready: func(pid int, _ string) bool {
			const pidLine, stateLine = 0, 7
			lines := strings.Split(dir.read(filepath.Join(dataDir, "postmaster.pid")), "\n")
			return len(lines) > stateLine && lines[pidLine] == strconv.Itoa(pid) && strings.TrimSpace(lines[stateLine]) == "ready"
		},
		StopSignal: syscall.SIGQUIT, // unlike SIGKILL, it also ends the sessions and frees shared memory
	}
}

func (postgres) shutdownSignal() os.Signal { return syscall.SIGINT }

func (postgres) dsn(address, password string) string { return PostgresURL(address, password) }

// Replica makes a server that, once started, is a streaming hot standby of s,
// which must be a running PostgreSQL.
func (s *Server) Replica() (*Server, error) {
	p, ok := s.engine.(postgres)
	if !ok {
		return nil, errors.ErrUnsupported
	}
	return create(p, s.password, func(dir Workdir) error {
		// A file, since other users can read a command line.
		if err := dir.WriteFile("pgpass", "*:*:*:*:"+s.password+"\n"); err != nil {
			return err
		}
		primary := WithParam("host=127.0.0.1", "passfile", filepath.Join(dir.path, "pgpass"))
		return dir.run(filepath.Join(p.bin, "pg_basebackup"), "--pgdata", dataDir, "--dbname", primary,
			"--port", strconv.Itoa(s.port), "--username", PostgresSuperuser, "--no-password",
			"--write-recovery-conf", "--checkpoint", "fast", "--no-sync", "--no-manifest")
	})
}
