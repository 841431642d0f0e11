package testserver

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

// MySQL is MySQL or MariaDB, as Linux distributions, Homebrew and Oracle install them.
var MySQL = &Product{
	Name:        "MySQL or MariaDB",
	BinVariable: "LOCKKIT_TEST_MYSQL_BIN",
	InstallDirs: []string{
		"/usr/sbin",
		"/usr/libexec",
		"/usr/local/mysql/bin",
		"/opt/homebrew/opt/mysql*/bin",
		"/opt/homebrew/opt/mariadb*/bin",
		"/usr/local/opt/mysql*/bin",
		"/usr/local/opt/mariadb*/bin",
	},
	servers: []string{"mariadbd", "mysqld"},
	engine:  newMySQL,
}

// MySQLFlags are the arguments for a test server that MySQL and MariaDB both
// take: no durability against a power cut, and room for benchmarks.
var MySQLFlags = []string{
	"--innodb-flush-log-at-trx-commit=2", // a commit still survives a crash of the server
	"--innodb-doublewrite=0",
	"--sync-binlog=0",
	"--max-connections=400",
	"--skip-name-resolve",
}

// MySQLDSN returns root's DSN for a database, which may be "", on a test server.
func MySQLDSN(address, password, database string) string {
	return "root:" + password + "@tcp(" + address + ")/" + database
}

// mysqlSetup is given the password. FLUSH loads the accounts, without which MariaDB's installer runs.
const mysqlSetup = `FLUSH PRIVILEGES;
CREATE USER 'root'@'%%' IDENTIFIED BY '%s';
GRANT ALL ON *.* TO 'root'@'%%' WITH GRANT OPTION;
CREATE DATABASE lockkit;
`

type mysql struct {
	server string
	// installer is MariaDB's. MySQL has none, as its server does that job.
	installer string
	flags     []string // those that the other product would reject
}

func newMySQL(server string) (engine, error) {
	// MariaDB's server may be called mysqld too.
	version, err := exec.Command(server, "--no-defaults", "--version").CombinedOutput()
	if err != nil {
		return nil, fmt.Errorf("%s --version: %w\n%s", server, err, version)
	}
	if !strings.Contains(string(version), "MariaDB") {
		return mysql{server: server, flags: []string{
			"--innodb-flush-method=nosync", "--loose-innodb-redo-log-capacity=32M", "--auto-generate-certs=OFF", "--loose-mysqlx=OFF",
		}}, nil
	}
	for _, dir := range []string{".", "../bin", "../scripts"} {
		if installer, err := exec.LookPath(filepath.Join(filepath.Dir(server), dir, "mariadb-install-db")); err == nil {
			return mysql{server: server, installer: installer, flags: []string{
				"--debug-no-sync", "--innodb-log-file-size=8M", "--skip-ssl",
			}}, nil
		}
	}
	return nil, fmt.Errorf("mariadb-install-db is %w beside %s", ErrNotInstalled, server)
}

func (m mysql) args(dir Workdir, more ...string) []string {
	return slices.Concat([]string{
		"--no-defaults", // must come first
		"--datadir=" + filepath.Join(dir.path, dataDir),
		"--tmpdir=" + dir.path,      // a starting server deletes the temporary tables that it finds
		"--innodb-use-native-aio=0", // the kernel has few contexts for it
		"--innodb-buffer-pool-size=32M",
	}, MySQLFlags, m.flags, more)
}

func (m mysql) initialize(dir Workdir, password string) error {
	const name = "setup.sql"
	if err := dir.WriteFile(name, fmt.Sprintf(mysqlSetup, password)); err != nil {
		return err
	}
	setup := filepath.Join(dir.path, name)
	if m.installer != "" {
		return dir.run(m.installer, m.args(dir, "--skip-test-db", "--extra-file="+setup)...)
	}
	return dir.run(m.server, m.args(dir, "--initialize", "--init-file="+setup)...)
}

func (m mysql) program(dir Workdir, port int, settings []string) Program {
	// The socket's path is relative to the data folder, since a long one is refused.
	args := m.args(dir, "--bind-address=127.0.0.1", "--port="+strconv.Itoa(port), "--socket=socket")
	for _, setting := range settings {
		args = append(args, "--"+setting)
	}
	return Program{Path: m.server, Args: args, Ready: Logs("ready for connections"), StopSignal: os.Kill}
}

func (mysql) shutdownSignal() os.Signal { return syscall.SIGTERM }

func (mysql) dsn(address, password string) string { return MySQLDSN(address, password, "lockkit") }
