// Package testdb gives each test an empty database of its own, on a server
// that it finds or starts. It is all that pgtest and mysqltest have in common.
package testdb

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/lockkit/lockkit/internal/testserver"
	"github.com/lockkit/lockkit/internal/testserver/janitor"
)

// ConnectTimeout bounds a connection attempt whose DSN sets no limit.
const ConnectTimeout = 10 * time.Second

// Config describes one kind of server.
type Config struct {
	Package string // begins each message
	Product *testserver.Product
	Install string // the commands that install the product

	DSNVariable, ImageVariable string

	Image Image
	Admin Admin
}

// Admin works on the server that a DSN names. It leaves no connection open,
// and its errors never hold the password.
type Admin interface {
	// Vet checks a DSN that the user gave, and returns the one to use.
	Vet(dsn string) (string, error)
	Ping(dsn string) error
	// Create returns the DSN of the new database. The name needs no quoting.
	Create(dsn, name string) (string, error)
	// Drop ends the database's sessions, and succeeds if there is no such database.
	Drop(dsn, name string) error
}

// Source hands out databases. It is safe for concurrent use.
type Source struct {
	Config
	abandoned *janitor.Janitor[database]
	servers   sync.Map // from a server's origin to the func() (string, error) that gives its DSN
}

// New must initialise a package-level variable, as [janitor.New] must.
func New(config Config) *Source {
	drop := func(db database) error { return config.Admin.Drop(db.ServerDSN, db.Name) }
	return &Source{Config: config, abandoned: janitor.New(config.Package+" databases", drop)}
}

// DSN creates a database that is dropped when the test ends.
func (s *Source) DSN(t testing.TB) string {
	t.Helper()
	server, err := s.findServer()
	if errors.Is(err, errNoServer) {
		testserver.Missing(t, fmt.Errorf("%s: %w", s.Package, err))
	}
	if err != nil {
		t.Fatalf("%s: %v", s.Package, err)
	}
	dsn, drop, err := s.createDatabase(server)
	if err != nil {
		t.Fatalf("%s: %v", s.Package, err)
	}
	t.Cleanup(func() {
		if err := drop(); err != nil {
			t.Errorf("%s: %v", s.Package, err)
		}
	})
	return dsn
}

type server struct {
	dsn string
	// An external server outlives the tests, so its databases need a janitor.
	external bool
}

var errNoServer = errors.New("no server to test on")

func (s *Source) findServer() (server, error) {
	if image := os.Getenv(s.ImageVariable); image != "" {
		return s.container(image)
	}
	if given := os.Getenv(s.DSNVariable); given != "" {
		dsn, err := s.Admin.Vet(given)
		if err != nil {
			return server{}, fmt.Errorf("%s: %w", s.DSNVariable, err)
		}
		return server{dsn: dsn, external: true}, nil
	}
	bin := os.Getenv(s.Product.BinVariable)
	installed, installedErr := s.once("programs "+bin, s.startInstalled)
	if bin != "" || !errors.Is(installedErr, testserver.ErrNotInstalled) {
		return installed, installedErr
	}
	container, err := s.container(s.Image.Default)
	if err != nil {
		return server{}, fmt.Errorf("%w: install %s (%s), start Docker, or set %s to a server where you may create databases\n%w\n%w",
			errNoServer, s.Product.Name, s.Install, s.DSNVariable, installedErr, err)
	}
	return container, nil
}

// once returns this process's server of an origin, starting it if need be.
func (s *Source) once(origin string, start func() (dsn string, err error)) (server, error) {
	first, _ := s.servers.LoadOrStore(origin, sync.OnceValues(start))
	dsn, err := first.(func() (string, error))()
	return server{dsn: dsn}, err
}

func (s *Source) startInstalled() (dsn string, err error) {
	server, err := s.Product.Init()
	if err != nil {
		return "", err
	}
	if err := server.Start(); err != nil {
		return "", errors.Join(err, server.Remove())
	}
	return server.DSN(), nil
}

// Redact returns err, which may be nil, without the password.
func Redact(err error, password string) error {
	if err == nil || password == "" {
		return err
	}
	return errors.New(strings.ReplaceAll(err.Error(), password, "xxxxx"))
}
