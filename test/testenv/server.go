package testenv

import (
	"errors"
	"sync"
	"testing"

	"github.com/lockkit/lockkit/internal/pgserver"
)

// template is initialised once and never started; servers are copies of it.
var template = sync.OnceValues(pgserver.Init)

// Server is a PostgreSQL cluster that belongs to one test.
type Server struct {
	tb       testing.TB
	settings []string

	mu      sync.Mutex // orders Crash, Start and the final removal
	cluster *pgserver.Cluster
}

// StartServer starts a cluster from installed programs, with settings of the
// form "name=value". It has 400 connection slots unless a setting says
// otherwise, and so four times the usual lock table.
func StartServer(tb testing.TB, settings ...string) *Server {
	tb.Helper()
	original, err := template()
	if errors.Is(err, pgserver.ErrNotInstalled) {
		pgserver.Missing(tb, err)
	}
	must(tb, "initialise a cluster", err)
	return startServer(tb, original.Copy, settings)
}

// StartReplica starts a streaming hot standby of s, with the same settings.
func (s *Server) StartReplica(tb testing.TB) *Server {
	tb.Helper()
	return startServer(tb, s.cluster.Replica, s.settings)
}

func startServer(tb testing.TB, create func() (*pgserver.Cluster, error), settings []string) *Server {
	tb.Helper()
	cluster, err := create()
	must(tb, "copy a cluster", err)
	s := &Server{tb: tb, settings: settings, cluster: cluster}
	cleanup(tb, "remove the server", func() error { return s.locked(cluster.Remove) })
	s.Start()
	return s
}

// DSN returns the superuser's URL for the database "postgres".
func (s *Server) DSN() string { return s.cluster.DSN() }

// Crash ends every process of the server at once, with no checkpoint, and
// returns when they are gone.
func (s *Server) Crash() {
	s.tb.Helper()
	must(s.tb, "crash the server", s.locked(s.cluster.Stop))
}

// Start brings a crashed server back on its port, and returns when it accepts connections.
func (s *Server) Start() {
	s.tb.Helper()
	must(s.tb, "start the server", s.locked(func() error { return s.cluster.Start(s.settings...) }))
}

// Log returns all that the server has logged, across restarts.
func (s *Server) Log() string { return s.cluster.Log() }

func (s *Server) locked(change func() error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return change()
}
