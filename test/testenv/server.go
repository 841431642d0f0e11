package testenv

import (
	"errors"
	"sync"
	"testing"

	"github.com/lockkit/lockkit/internal/testserver"
)

// A template is initialised once and never started; servers are copies of it.
var (
	postgresTemplate = sync.OnceValues(testserver.Postgres.Init)
	mysqlTemplate    = sync.OnceValues(testserver.MySQL.Init)
)

// Server is a PostgreSQL cluster that belongs to one test.
type Server struct{ *privateServer }

// StartServer starts a cluster from installed programs, with settings of the
// form "name=value". It has 400 connection slots unless a setting says
// otherwise, and so four times the usual lock table.
func StartServer(tb testing.TB, settings ...string) *Server {
	tb.Helper()
	return &Server{startServer(tb, installed(tb, postgresTemplate).Copy, settings)}
}

// StartReplica starts a streaming hot standby of s, with the same settings.
func (s *Server) StartReplica(tb testing.TB) *Server {
	tb.Helper()
	return &Server{startServer(tb, s.server.Replica, s.settings)}
}

// StartStandby is StartReplica that returns once s streams to it, its only
// standby. Promoted any sooner, it would give s no sign of a failover.
func (s *Server) StartStandby(tb testing.TB) *Server {
	tb.Helper()
	standby := s.StartReplica(tb)
	Eventually(tb, "the standby to stream", func() bool {
		return execOnce("postgres", s.DSN(),
			"DO $$BEGIN ASSERT (SELECT count(*) = 1 AND bool_and(state = 'streaming') FROM pg_stat_replication); END$$") == nil
	})
	return standby
}

// Promote makes a replica a primary, and returns when it is writable. The old
// primary is left as it is.
func (s *Server) Promote() {
	s.tb.Helper()
	must(s.tb, "promote the replica", execOnce("postgres", s.DSN(), "DO $$BEGIN ASSERT pg_promote(), 'still in recovery'; END$$"))
}

// MySQLServer is a MySQL or MariaDB server that belongs to one test.
type MySQLServer struct{ *privateServer }

// StartMySQL starts a server from installed programs, with settings of the
// form "name=value", such as "read_only=ON".
func StartMySQL(tb testing.TB, settings ...string) *MySQLServer {
	tb.Helper()
	return &MySQLServer{startServer(tb, installed(tb, mysqlTemplate).Copy, settings)}
}

func installed(tb testing.TB, get func() (*testserver.Server, error)) *testserver.Server {
	tb.Helper()
	server, err := get()
	if errors.Is(err, testserver.ErrNotInstalled) {
		testserver.Missing(tb, err)
	}
	must(tb, "set up a server", err)
	return server
}

type privateServer struct {
	tb       testing.TB
	settings []string

	mu     sync.Mutex // orders Crash, Start, Restart and the final removal
	server *testserver.Server
}

func startServer(tb testing.TB, create func() (*testserver.Server, error), settings []string) *privateServer {
	tb.Helper()
	server, err := create()
	must(tb, "copy a server", err)
	s := &privateServer{tb: tb, settings: settings, server: server}
	cleanup(tb, "remove the server", func() error { return s.locked(server.Remove) })
	s.Start()
	return s
}

// DSN returns the superuser's DSN for an empty database: "postgres", or on MySQL "lockkit".
func (s *privateServer) DSN() string { return s.server.DSN() }

// Crash ends every process of the server at once, with no checkpoint, and
// returns when they are gone.
func (s *privateServer) Crash() {
	s.tb.Helper()
	must(s.tb, "crash the server", s.locked(s.server.Crash))
}

// Start brings a crashed server back on its port, and returns when it accepts connections.
func (s *privateServer) Start() {
	s.tb.Helper()
	must(s.tb, "start the server", s.locked(func() error { return s.server.Start(s.settings...) }))
}

// Restart shuts the server down cleanly, without waiting for its sessions, and
// returns when it accepts connections again.
func (s *privateServer) Restart() {
	s.tb.Helper()
	must(s.tb, "shut the server down", s.locked(s.server.Shutdown))
	s.Start()
}

// Remove crashes the server and deletes its files, without waiting for the end of the test.
func (s *privateServer) Remove() {
	s.tb.Helper()
	must(s.tb, "remove the server", s.locked(s.server.Remove))
}

// Log returns all that the server has logged, across restarts.
func (s *privateServer) Log() string { return s.server.Log() }

func (s *privateServer) locked(change func() error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return change()
}
