// Package pgserver runs throwaway PostgreSQL clusters from installed programs,
// for tests. It imports no driver.
package pgserver

import (
	"crypto/rand"
	"errors"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// Superuser is the role that every test server is made with.
const Superuser = "postgres"

const dataDir = "data"

// Settings are what every test server runs with: no durability against a
// power cut, and room for benchmarks.
var Settings = []string{
	"fsync=off",
	"full_page_writes=off",
	"max_connections=400",
	"max_wal_size=1GB", // the usual value, which Init's small WAL segments would lower
}

// Cluster is a data folder and, between Start and Stop, its server on 127.0.0.1.
// Start, Stop and Remove must not be called concurrently.
type Cluster struct {
	Workdir
	bin      string
	password string
	port     int     // 0 until the first Start
	daemon   *Daemon // nil while stopped
}

// Init makes a cluster with initdb. It fails with [ErrNotInstalled] if there is none.
func Init() (*Cluster, error) {
	bin, err := binDir()
	if err != nil {
		return nil, err
	}
	return create(bin, rand.Text(), func(c *Cluster) error {
		if err := c.WriteFile("password", c.password); err != nil {
			return err
		}
		// A password keeps the machine's other users out; md5 because SCRAM
		// costs milliseconds for each connection.
		return c.run(c.program("initdb"), "--pgdata", dataDir, "--username", Superuser, "--pwfile", "password",
			"--auth", "md5", "--encoding", "UTF8", "--locale", "C", "--wal-segsize", "1", "--no-sync")
	})
}

// Copy makes a cluster from a stopped one, which is quicker than [Init].
func (c *Cluster) Copy() (*Cluster, error) {
	return create(c.bin, c.password, func(dup *Cluster) error {
		return dup.run("cp", "-Rp", filepath.Join(c.path, dataDir), dataDir)
	})
}

// Replica makes a cluster that, once started, is a streaming hot standby of the running c.
func (c *Cluster) Replica() (*Cluster, error) {
	return create(c.bin, c.password, func(replica *Cluster) error {
		// A file, since other users can read a command line.
		if err := replica.WriteFile(".pgpass", "*:*:*:*:"+c.password+"\n"); err != nil {
			return err
		}
		return replica.run(c.program("pg_basebackup"), "--pgdata", dataDir, "--host", "127.0.0.1",
			"--port", strconv.Itoa(c.port), "--username", Superuser, "--no-password",
			"--write-recovery-conf", "--checkpoint", "fast", "--no-sync", "--no-manifest")
	})
}

func create(bin, password string, fill func(*Cluster) error) (*Cluster, error) {
	dir, err := NewWorkdir()
	if err != nil {
		return nil, err
	}
	c := &Cluster{Workdir: dir, bin: bin, password: password}
	if err := fill(c); err != nil {
		return nil, errors.Join(err, c.Remove())
	}
	return c, nil
}

// Start runs the server with settings of the form "name=value" on top of
// [Settings], and waits until it accepts connections. A restart keeps the port.
func (c *Cluster) Start(settings ...string) error {
	if c.daemon != nil {
		return errors.New("the server is already running")
	}
	if c.port != 0 {
		return c.startOn(c.port, settings)
	}
	return OnFreePort(func(port int) error { return c.startOn(port, settings) })
}

func (c *Cluster) startOn(port int, settings []string) error {
	local := []string{"listen_addresses=127.0.0.1", "port=" + strconv.Itoa(port), "unix_socket_directories="}
	args := append([]string{"-D", dataDir}, Flags(slices.Concat(Settings, local, settings))...)
	daemon, err := c.StartDaemon(c.ready, c.program("postgres"), args...)
	if err != nil {
		return err
	}
	c.daemon = daemon
	if c.port == 0 { // DSN may be reading it during a restart
		c.port = port
	}
	return nil
}

// Flags turns settings into arguments for the postgres program.
func Flags(settings []string) []string {
	var flags []string
	for _, setting := range settings {
		flags = append(flags, "-c", setting)
	}
	return flags
}

// ready reads the server's state from its lock file, as pg_ctl does.
func (c *Cluster) ready(pid int) bool {
	const pidLine, stateLine = 0, 7
	lines := strings.Split(c.read(filepath.Join(dataDir, "postmaster.pid")), "\n")
	return len(lines) > stateLine && lines[pidLine] == strconv.Itoa(pid) && strings.TrimSpace(lines[stateLine]) == "ready"
}

// Stop ends the server with no checkpoint, so that the next Start recovers as from a crash.
func (c *Cluster) Stop() error {
	daemon := c.daemon
	if daemon == nil {
		return nil
	}
	c.daemon = nil
	return daemon.Stop()
}

// Remove stops the server and deletes its files.
func (c *Cluster) Remove() error { return errors.Join(c.Stop(), c.Workdir.Remove()) }

// DSN returns the superuser's URL for the database "postgres", once started.
func (c *Cluster) DSN() string { return URL(Loopback(c.port), c.password) }

func (c *Cluster) program(name string) string { return filepath.Join(c.bin, name) }
