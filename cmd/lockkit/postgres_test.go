//go:build unix

package main

import (
	"crypto/tls"
	"errors"
	"flag"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/lockkit/lockkit/test/testenv"
)

var psql = flag.String("psql", "", "a psql of version 16 or later, to check that it reads settings as the tests expect")

// setVariables gives this process an empty home, and no PG* variables but these.
func setVariables(t *testing.T, variables ...string) {
	for _, pair := range os.Environ() {
		if name, _, _ := strings.Cut(pair, "="); strings.HasPrefix(name, "PG") {
			t.Setenv(name, "")
		}
	}
	t.Setenv("HOME", t.TempDir())
	for _, pair := range variables {
		name, value, _ := strings.Cut(pair, "=")
		t.Setenv(name, value)
	}
}

func writeFile(t *testing.T, path, content string) {
	t.Helper()
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
}

// settings are a DSN and some variables, separated by spaces.
type settings struct{ dsn, variables string }

// Each of these leads psql to the database "postgres", where the lock is busy. Elsewhere it is free.
func TestSettingsLeadWherePsqlGoes(t *testing.T) {
	t.Parallel()
	// Unlike t.TempDir, this is short enough for a socket and open to a server that runs as another user.
	sockets := must(os.MkdirTemp("/tmp", "lockkit-sockets"))
	t.Cleanup(func() { _ = os.RemoveAll(sockets) })
	if err := os.Chmod(sockets, 0o777); err != nil {
		t.Fatal(err)
	}
	server := testenv.StartServer(t, "unix_socket_directories="+sockets)
	(&scene{t: t, dsn: server.DSN()}).holdJob("other")
	c, home := must(pgconn.ParseConfig(server.DSN())), t.TempDir()
	expand := strings.NewReplacer(
		"<login>", url.UserPassword(c.User, c.Password).String(), "<user>", c.User, "<password>", c.Password,
		"<port>", fmt.Sprint(c.Port), "<closed>", closedPort(t), "<url>", server.DSN(),
		"<sockets>", sockets, "<encoded>", url.QueryEscape(sockets), "<home>", home,
	).Replace
	writeFile(t, filepath.Join(home, ".pgpass"), expand("127.0.0.1:<port>:*:<user>:<password>\n"))
	writeFile(t, filepath.Join(home, ".pg_service.conf"), expand(
		"[right]\nhost=127.0.0.1\nport=<port>\nuser=<user>\ndbname=postgres\nkeepalives=1\n"+
			"[wrong]\nhost=127.0.0.1\nport=<port>\nuser=<user>\ndbname=template1\n"))
	for _, s := range []settings{
		{"<url>", "HOME=<home> PGSERVICE=wrong"},
		{"service=wrong dbname=postgres", "HOME=<home>"},
		{"service=right", "HOME=<home> PGSERVICE=wrong"},
		{"", "HOME=<home> PGSERVICE=right PGDATABASE=template1 PGHOST="},
		{"postgres://<login>@:<port>/postgres", "PGHOST=127.0.0.1"},
		{"postgres://<login>@127.0.0.1:<closed>,127.0.0.1:<port>/postgres", ""},
		{"postgres://<login>@127.0.0.1:<closed>,<encoded>:<port>/postgres?target_session_attrs=read-write", ""},
		{"postgres://<login>@<encoded>:<port>/postgres", ""},
		{"postgres://<login>@<encoded>/postgres", "PGPORT=<port>"},
		{"postgres://<login>@/postgres?host=<sockets>&port=<port>", "PGHOST="},
		{"hostaddr=127.0.0.1 port=<port> user=<user> dbname=postgres", "HOME=<home> PGHOST="},
		{"postgres://<login>@db.invalid:<port>/postgres", "PGHOSTADDR=127.0.0.1"},
		{"<url>&channel_binding=prefer&gssencmode=disable&sslcompression=0&ssl_min_protocol_version=TLSv1.2", ""},
		{"<url>&channel_binding=disable&gssencmode=prefer", "PGCHANNELBINDING=require PGGSSENCMODE=require"},
		{"<url>&keepalives=1&keepalives_idle=30&keepalives_interval=5&keepalives_count=3&tcp_user_timeout=9000", ""},
		{"<url>&client_encoding=auto&application_name=a&fallback_application_name=b&load_balance_hosts=disable", ""},
		{"<url>", "PGDATESTYLE=German PGTZ=Asia/Tokyo PGCLIENTENCODING=LATIN1 PGGSSENCMODE=disable PGSYSCONFDIR=<home>"},
	} {
		t.Run("", func(t *testing.T) {
			t.Log(s)
			env := append(strings.Fields(expand(s.variables)), "DATABASE_URL="+expand(s.dsn))
			start(t, env, "run", "--try", "job", "--", "true").exits(75, `held by "other"`)
			if *psql != "" {
				prepare(t, env, *psql, "-XAtw", "-d", expand(s.dsn), "-c", "SELECT current_database()").start().exits(0).printed("postgres\n")
			}
		})
	}
}

// These are not run: one that got through would reach whatever server this machine has.
func TestHostIsNeverADefault(t *testing.T) {
	services := filepath.Join(t.TempDir(), "services")
	writeFile(t, services, "[hostless]\ndbname=app\n")
	for _, s := range []settings{
		{"", ""},
		{"", "PGUSER=app"},
		{"", "PGPORT=5432 PGDATABASE=app"},
		{"", "PGSERVICE=hostless PGSERVICEFILE=" + services},
		{"", "PGHOST=db,"},
		{"postgres://app@:5432/app", ""},
		{"postgres:///app", ""},
		{"postgres://app@:5432,db:5432/app", ""},
		{"postgres://app@db,/app", ""},
		{"postgres:///app?host=&port=5432", "PGHOST=db"},
		{"dbname=app", ""},
		{"host='' dbname=app", "PGHOST=db"},
		{"host= dbname=app", ""},
		{"dbname=app host=", ""},
		{"host=a,,b", ""},
	} {
		setVariables(t, strings.Fields(s.variables)...)
		if _, err := configurePostgres(s.dsn); !errors.Is(err, errNoHost) {
			t.Errorf("%q: got %v, want an error that the host is missing", s, err)
		}
	}
}

func TestMissingHostIsAUsageError(t *testing.T) {
	t.Parallel()
	start(t, []string{"PGHOST=", "PGUSER=app"}, "run", "job", "--", "echo", "ran").exits(64, "PG* variables", "host is missing").printed("")
}

func TestListedHostsKeepTheirOwnPorts(t *testing.T) {
	setVariables(t, "PGPORT=9", "PGSSLMODE=disable")
	for dsn, want := range map[string][]string{
		"postgres://a,b:2/app":           {"a 5432", "b 2"},
		"postgres://a:1,b/app":           {"a 1", "b 5432"},
		"postgres://[::1]:1,[::2]":       {"::1 1", "::2 5432"},
		"postgres://a:1,b:2/app?port=3":  {"a 3", "b 3"},
		"postgres://%2Frun%2Fpg?user=me": {"/run/pg 9"},
	} {
		var got []string
		for _, attempt := range attempts(must(configurePostgres(dsn))) {
			got = append(got, fmt.Sprint(attempt.Host, " ", attempt.Port))
		}
		if !slices.Equal(got, want) {
			t.Errorf("%s: got %q, want %q", dsn, got, want)
		}
	}
}

// The server has neither TLS nor GSSAPI. Whether lockkit or pgx refuses depends on the release of pgx.
func TestProtectionsAreNeverDropped(t *testing.T) {
	t.Parallel()
	dsn := strings.TrimSuffix(testenv.StartServer(t).DSN(), "sslmode=disable") + "connect_timeout=10"
	start(t, nil, "ls", "--dsn", dsn).exits(0)
	for _, c := range []struct{ setting, variable, cause string }{
		{"channel_binding=require", "PGCHANNELBINDING=require", "channel"},
		{"gssencmode=require", "PGGSSENCMODE=require", "gssencmode"},
		{"require_auth=gss", "PGREQUIREAUTH=gss", "require_auth"},
		{"requirepeer=nobody", "PGREQUIREPEER=nobody", "requirepeer"},
		{"requiressl=1", "PGREQUIRESSL=1", "requiressl"},
		{"sslcertmode=require", "PGSSLCERTMODE=require", "sslcertmode"},
		{"sslcrl=revoked.pem", "PGSSLCRL=revoked.pem", "sslcrl"},
		{"sslmode=verify-ca", "PGSSLMODE=verify-ca", "sslrootcert"},
		{"ssl=true", "PGSSLMODE=require", "TLS"},
	} {
		for _, env := range [][]string{{"DATABASE_URL=" + dsn + "&" + c.setting}, {"DATABASE_URL=" + dsn, c.variable}} {
			p := start(t, env, "run", "job", "--", "echo", "ran")
			if err := p.Wait(); err == nil || !strings.Contains(p.stderr.String(), c.cause) {
				t.Errorf("%s: got %v and %q, want a refusal that mentions %s", c.setting, err, &p.stderr, c.cause)
			}
			p.printed("")
		}
	}
}

func TestSettingsThatPgxPassesOverStillAct(t *testing.T) {
	setVariables(t, "PGOPTIONS=-c role=cron", "PGSSLMINPROTOCOLVERSION=TLSv1.3")
	config := must(configurePostgres("host=a,b sslmode=require fallback_application_name=nightly"))
	if params := config.RuntimeParams; params["options"] != "-c role=cron" || params["application_name"] != "nightly" {
		t.Errorf("the server would get %v", params)
	}
	for _, attempt := range attempts(config) {
		if attempt.TLSConfig.MinVersion != tls.VersionTLS13 {
			t.Errorf("%s may use an older TLS than 1.3", attempt.Host)
		}
	}
	for _, dsn := range []string{"host=a,b hostaddr=127.0.0.1", "host=/run/pg hostaddr=127.0.0.1", "hostaddr=db", "host=a ssl_min_protocol_version=2"} {
		if _, err := configurePostgres(dsn); err == nil {
			t.Errorf("%s was accepted", dsn)
		}
	}
}

func TestSystemRootsAndDirectTLS(t *testing.T) {
	setVariables(t)
	config := must(configurePostgres("postgres://db/app?sslrootcert=system&sslnegotiation=direct"))
	if c := config.TLSConfig; config.SSLNegotiation != "direct" || c.InsecureSkipVerify || c.ServerName != "db" || len(config.Fallbacks) > 0 {
		t.Errorf("got negotiation %q and %d fallbacks, want only direct TLS that verifies db", config.SSLNegotiation, len(config.Fallbacks))
	}
}

func TestCommandGetsTheEnvironmentUnchanged(t *testing.T) {
	s := newScene(t)
	start(t, append(s.env(), "PGHOST="), "run", "job", "--", "sh", "-c", `echo "[${PGHOST-unset}] ${PGPASSFILE-unset}"`).exits(0).printed("[] unset\n")
}
