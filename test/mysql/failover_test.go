package mysql_test

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/lockkit/lockkit/backend"
	"github.com/lockkit/lockkit/test/testenv"
)

// replicate makes c's server a replica of primary's, from now on.
func (c *client) replicate(primary *client) {
	config := configOf(c.t, primary.dsn)
	host, port, err := net.SplitHostPort(config.Addr)
	check(c.t, err)
	var (
		file      string
		size      int64
		encrypted string
	)
	logs := primary.db.QueryRow("SHOW BINARY LOGS")
	if c.isMariaDB() {
		check(c.t, logs.Scan(&file, &size))
		c.exec(fmt.Sprintf("CHANGE MASTER TO master_host='%s', master_port=%s, master_user='root', master_password='%s', "+
			"master_log_file='%s', master_log_pos=%d, master_heartbeat_period=0.1", host, port, config.Passwd, file, size))
	} else {
		check(c.t, logs.Scan(&file, &size, &encrypted))
		c.exec(fmt.Sprintf("CHANGE REPLICATION SOURCE TO source_host='%s', source_port=%s, source_user='root', source_password='%s', "+
			"source_log_file='%s', source_log_pos=%d, source_heartbeat_period=0.1, source_ssl=0, get_source_public_key=1", host, port, config.Passwd, file, size))
	}
	c.exec("START REPLICA")
	primary.awaitsReplicas(1)
}

func (c *client) awaitsReplicas(n int) {
	testenv.Eventually(c.t, fmt.Sprint(n, " replicas"), func() bool {
		return scalar[int](c.t, c.db, "SELECT COUNT(*) FROM information_schema.processlist WHERE command LIKE 'Binlog Dump%'") == n
	})
}

func TestFailover(t *testing.T) {
	t.Parallel()
	old := clientOf(t, testenv.StartMySQL(t, "server_id=1", "log_bin=binlog").DSN())
	replica := testenv.StartMySQL(t, "server_id=2", "log_bin=binlog")
	next := clientOf(t, replica.DSN())
	if !next.isMariaDB() {
		// Test servers are copies of one folder, and so have one server_uuid.
		check(t, os.Remove(filepath.Join(scalar[string](t, next.db, "SELECT @@datadir"), "auto.cnf")))
		replica.Restart()
	}
	unprivileged := next.account("app")

	// A holder on a server that becomes a replica, though a writable one, must let go.
	early := next.sessionFor(2 * time.Second)
	next.replicate(old)
	testenv.Eventually(t, "the loss", func() bool { return early.Renew() != nil })
	wantErr(t, early.Renew(), backend.ErrLost)
	refuses(next.another(), "replica")
	refuses(clientOf(t, unprivileged), "replica")

	proxy := testenv.StartProxy(t, old.dsn)
	c := clientOf(t, proxy.DSN())
	holder := c.session().takes(exclusive(k))
	c.sees(k, "exclusive") // leaves an idle connection to the old primary
	primary := func() backend.ServerID {
		check(t, holder.Renew())
		id, err := c.Primary(t.Context())
		check(t, err)
		return id
	}
	conns := scalar[int](t, old.db, "SELECT MAX(id) FROM information_schema.processlist")
	equal(t, "Primary", primary(), holder.Origin().Server)
	equal(t, "the newest connection", scalar[int](t, old.db, "SELECT MAX(id) FROM information_schema.processlist"), conns)

	// The old primary stays writable, and only loses its replica.
	began := time.Now()
	next.exec("STOP REPLICA")
	next.exec("SET GLOBAL read_only = OFF")
	proxy.Repoint(next.dsn)
	testenv.Eventually(t, "Primary to follow the address", func() bool { return primary() != holder.Origin().Server })
	heir := c.session().takes(exclusive(k))
	equal(t, "the new session's server", heir.Origin().Server, primary())
	promotedSince(heir, began)
	if !next.isMariaDB() {
		promotedSince(clientOf(t, unprivileged).session(), began) // even for a process that starts now
	}

	// A switchover back: now the old connections lead to a read-only server.
	c.sees(k, "exclusive")
	check(t, holder.end())
	next.exec("SET GLOBAL read_only = ON")
	proxy.Repoint(old.dsn)
	wantErr(t, heir.Renew(), backend.ErrLost)
	equal(t, "the server after the switchover", c.session().Origin().Server, holder.Origin().Server)
}
