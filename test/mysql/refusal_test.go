package mysql_test

import (
	"context"
	"database/sql"
	"fmt"
	"net"
	"os"
	"strings"
	"testing"

	"github.com/lockkit/lockkit/advisory"
	"github.com/lockkit/lockkit/backend"
	mysqlbackend "github.com/lockkit/lockkit/backend/mysql"
	sqlbackend "github.com/lockkit/lockkit/backend/sql"
	"github.com/lockkit/lockkit/conformance/pgtest"
	"github.com/lockkit/lockkit/internal/testserver"
	"github.com/lockkit/lockkit/keys"
	"github.com/lockkit/lockkit/test/testenv"
)

// refuses checks each way in, and that the error says why.
func refuses(c *client, why string) {
	c.t.Helper()
	_, err := c.Connect(c.t.Context(), lease)
	wantErr(c.t, err, backend.ErrUnsupported, why)
	_, err = c.Held(c.t.Context(), []keys.Key{k})
	wantErr(c.t, err, backend.ErrUnsupported, why)
	conn := c.conn()
	defer conn.Close()
	_, _, err = c.lockConn(conn, 0, exclusive(k2))
	wantErr(c.t, err, backend.ErrUnsupported, why)
}

func TestPostgresGetsTheOtherPackage(t *testing.T) {
	onMySQL := newClient(t)
	_, granted, err := onMySQL.lockConn(onMySQL.conn(), 0, exclusive(k))
	check(t, outcome(granted, err))
	testenv.EachDriver(t, func(t *testing.T, driver string) {
		db := testenv.Open(t, driver, pgtest.DSN(t))
		c := &client{Backend: mysqlbackend.New(db), t: t, db: db}
		refuses(c, "backend/sql")

		conn := c.conn()
		_, _, err := onMySQL.lockConn(conn, 0, exclusive(k))
		wantErr(t, err, backend.ErrUnsupported, "backend/sql")
		check(t, conn.PingContext(t.Context()))
	})
}

func TestPostgresBackendNamesThisOne(t *testing.T) {
	db := newClient(t).db
	locker, err := advisory.New(sqlbackend.New(db))
	check(t, err)
	defer locker.Close()
	job := advisory.Name("job")
	_, inspecting := locker.Inspect(t.Context(), job)
	for _, err := range []error{
		inspecting,
		locker.Ping(t.Context()),
		locker.DoTx(t.Context(), db, job, func(context.Context, *sql.Tx) error { return nil }),
		locker.DoConn(t.Context(), db, job, func(context.Context, *sql.Conn) error { return nil }),
	} {
		wantErr(t, err, backend.ErrUnsupported, "backend/mysql")
	}
}

func TestRefusesClusters(t *testing.T) {
	if !newClient(t).isMariaDB() {
		server := testenv.StartMySQL(t, "plugin_load_add=group_replication.so", "group_replication_start_on_boot=OFF",
			"group_replication_group_name=aaaaaaaa-aaaa-aaaa-aaaa-aaaaaaaaaaaa", "group_replication_single_primary_mode=OFF")
		refuses(clientOf(t, clientOf(t, server.DSN()).account("app")), "multi-primary")
		return
	}
	const provider = "/usr/lib/galera/libgalera_smm.so"
	if _, err := os.Stat(provider); err != nil {
		testserver.Missing(t, fmt.Errorf("package galera-4 is not installed: %w", err))
	}
	free, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	check(t, free.Close())
	server := testenv.StartMySQL(t, "wsrep_on=ON", "wsrep_provider="+provider, "wsrep_cluster_address=gcomm://", "binlog_format=ROW",
		"wsrep_node_address=127.0.0.1", "wsrep_provider_options=gcache.size=4M;gmcast.listen_addr=tcp://"+free.Addr().String())
	refuses(clientOf(t, server.DSN()+"?wsrep_on=OFF"), "Galera")
}

func TestRefusesWideCharacterSets(t *testing.T) {
	c := newClient(t)
	for _, setting := range []string{"character_set_connection", "character_set_results"} {
		refuses(clientOf(t, c.dsn+"?"+setting+"=utf16"), "utf16")
	}
}

func TestRefusesABadLogin(t *testing.T) {
	config := configOf(t, newClient(t).dsn)
	config.Passwd = "not-the-password"
	_, err := clientOf(t, config.FormatDSN()).Connect(t.Context(), lease)
	wantErr(t, err, backend.ErrUnsupported, "Access denied")
	equal(t, "the error has the password", strings.Contains(err.Error(), config.Passwd), false)
}

func TestRefusesAProxyThatIgnoresTheLease(t *testing.T) {
	b := newClient(t).rewriting(func(statement string) string {
		if strings.HasPrefix(statement, "SET @") {
			return "DO 0"
		}
		return statement
	})
	for range 2 {
		_, err := b.Connect(t.Context(), lease)
		wantErr(t, err, backend.ErrUnsupported, "wait_timeout")
	}
}

// The rewrite has the effect of an optimizer that looks for readers before the gate is taken.
func TestRefusesAServerThatLooksTooEarly(t *testing.T) {
	refuses(newClient(t).rewriting(func(statement string) string {
		return strings.ReplaceAll(statement, "WHEN COALESCE(", "WHEN COALESCE(0,")
	}), "out of order")
}
