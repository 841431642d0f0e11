// Package testserver runs throwaway PostgreSQL, MySQL and MariaDB servers from
// installed programs, for tests. It imports no driver.
package testserver

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
)

const dataDir = "data"

// engine is all that differs between one product's servers and another's.
type engine interface {
	// initialize makes the data folder, with a superuser who has the password.
	initialize(dir Workdir, password string) error
	program(dir Workdir, port int, settings []string) Program
	// shutdownSignal makes the server end its sessions and stop cleanly.
	shutdownSignal() os.Signal
	dsn(address, password string) string
}

// Server is a data folder and, while started, its server on 127.0.0.1.
// Start, Crash, Shutdown and Remove must not be called concurrently.
type Server struct {
	Workdir
	engine   engine
	password string
	port     int     // 0 until the first Start
	daemon   *Daemon // nil while stopped
}

// Init makes a server that has yet to be started. It fails with
// [ErrNotInstalled] if there are no programs and no folder was asked for.
func (p *Product) Init() (s *Server, err error) {
	defer func() {
		if dir := os.Getenv(p.BinVariable); err != nil && dir != "" {
			err = fmt.Errorf("%s=%s is not a working folder of %s's programs: %w", p.BinVariable, dir, p.Name, err)
		}
	}()
	program, err := p.find()
	if err != nil {
		return nil, err
	}
	engine, err := p.engine(program)
	if err != nil {
		return nil, err
	}
	password := rand.Text() // keeps the machine's other users out
	return create(engine, password, func(dir Workdir) error { return engine.initialize(dir, password) })
}

// Copy makes a server from a stopped one, which is quicker than [Product.Init].
func (s *Server) Copy() (*Server, error) {
	return create(s.engine, s.password, func(dir Workdir) error {
		return dir.run("cp", "-Rp", filepath.Join(s.path, dataDir), dataDir)
	})
}

func create(engine engine, password string, fill func(Workdir) error) (*Server, error) {
	dir, err := NewWorkdir()
	if err != nil {
		return nil, err
	}
	if err := fill(dir); err != nil {
		return nil, errors.Join(err, dir.Remove())
	}
	return &Server{Workdir: dir, engine: engine, password: password}, nil
}

// Start runs the server with settings of the form "name=value", and waits
// until it accepts connections. A restart keeps the port.
func (s *Server) Start(settings ...string) error {
	if s.daemon != nil {
		return errors.New("the server is already running")
	}
	if s.port != 0 {
		return s.startOn(s.port, settings)
	}
	return OnFreePort(func(port int) error { return s.startOn(port, settings) })
}

func (s *Server) startOn(port int, settings []string) error {
	daemon, err := s.StartDaemon(s.engine.program(s.Workdir, port, settings))
	if err != nil {
		return err
	}
	s.daemon = daemon
	if s.port == 0 { // DSN may be reading it during a restart
		s.port = port
	}
	return nil
}

// Crash ends the server with no checkpoint, so that the next Start recovers.
func (s *Server) Crash() error { return s.stop((*Daemon).Stop) }

// Shutdown ends the server's sessions and stops it cleanly.
func (s *Server) Shutdown() error {
	return s.stop(func(d *Daemon) error { return d.stopBy(s.engine.shutdownSignal()) })
}

func (s *Server) stop(how func(*Daemon) error) error {
	daemon := s.daemon
	if daemon == nil {
		return nil
	}
	s.daemon = nil
	return how(daemon)
}

// Remove stops the server and deletes its files.
func (s *Server) Remove() error { return errors.Join(s.Crash(), s.Workdir.Remove()) }

// DSN returns the superuser's connection string, once the server has started.
func (s *Server) DSN() string { return s.engine.dsn(Loopback(s.port), s.password) }
