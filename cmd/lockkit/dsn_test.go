//go:build unix

package main

import (
	"fmt"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/lockkit/lockkit/test/testenv"
)

const secret = "hunter2"

func TestDatabaseSources(t *testing.T) {
	s := newScene(t)
	s.holdJob("other")
	c := must(pgconn.ParseConfig(s.dsn))
	pairs := fmt.Sprintf("host=%s port=%d user=%s password='%s' dbname=%s", c.Host, c.Port, c.User, c.Password, c.Database)
	variables := []string{"PGHOST=" + c.Host, fmt.Sprint("PGPORT=", c.Port), "PGUSER=" + c.User, "PGPASSWORD=" + c.Password, "PGDATABASE=" + c.Database}
	closed := "DATABASE_URL=postgres://127.0.0.1:" + closedPort(t) + "/app"
	for _, source := range []struct{ env, flags []string }{
		{nil, []string{"--dsn", s.dsn}},
		{nil, []string{"--dsn", pairs}},
		{s.env(), nil},
		{[]string{"DATABASE_URL=" + pairs}, nil},
		{variables, nil},
		{[]string{closed}, []string{"--dsn", s.dsn}},
		{append(variables[:4:4], "PGDATABASE=absent"), []string{"--dsn", "dbname=" + c.Database}},
	} {
		start(t, source.env, append(append([]string{"run", "--try"}, source.flags...), "job", "--", "true")...).exits(75)
	}
	start(t, append(variables, closed), "ls").exits(69, "connection refused")
}

func TestDatabaseFailuresNameTheCause(t *testing.T) {
	t.Parallel()
	server := testenv.StartServer(t)
	for dsn, cause := range map[string]string{
		"postgres://app:" + secret + "@127.0.0.1:" + closedPort(t) + "/app": "connection refused",
		testenv.WithParam(server.DSN(), "password", secret):                 "password authentication failed",
		testenv.WithParam(server.DSN(), "dbname", "absent"):                 `"absent" does not exist`,
		testenv.WithParam(server.DSN(), "sslmode", "require"):               "server refused TLS",
	} {
		start(t, nil, "run", "--dsn", dsn, "job", "--", "echo", "ran").exits(69, cause).keepsSecret().printed("")
		start(t, nil, "ls", "--dsn", dsn).exits(69, cause).keepsSecret().printed("")
	}
}

func (p *process) keepsSecret() *process {
	p.t.Helper()
	if strings.Contains(p.stdout.String()+p.stderr.String(), secret) {
		p.t.Error("the password was printed")
	}
	return p
}

// These are not run: one that got through could name any host.
func TestMalformedDSNsAreRefusedUnquoted(t *testing.T) {
	setVariables(t)
	for dsn, cause := range map[string]string{
		`"postgres://app:hunter2@db/app"`:           "remove the quotes",
		"'postgres://app:hunter2@db/app?a=b'":       "remove the quotes",
		"'host=db password=hunter2'":                "remove the quotes",
		"postgresql+psycopg://app:hunter2@db/app":   "names a driver",
		"jdbc:postgresql://db/app?password=hunter2": "JDBC",
		"psql 'postgres://app:hunter2@db/app'":      "the URL alone",
		"DATABASE_URL=postgres://app:hunter2@db":    "the URL alone",
		"${DATABASE_URL}":                           "not expanded",
		"postgre://app:hunter2@db/app":              `unknown URL scheme "postgre"`,
		"app:hunter2@tcp(db:3306)/app":              "write mysql://",
		"mysql://app:hunter2@tcp(db:3306)/app":      "write mysql://",
		"mysql://app:hunter2":                       "numeric port",
		"mysql://app:hunter2%zz@db/app":             "percent-encoded",
		"mysql://app:12/hunter2@db/app":             "percent-encode",
		"mysql://app:hunter2@db/app#x":              "percent-encoded",
		"mysql://app:hunter2@/app":                  "host is missing",
		"mysql://app:hunter2@:3306/app":             "host is missing",
		"mysql://app:hunter2@db/app?socket=":        "host is missing",
		"mysql://app:hunter2@db":                    "database is missing",
		"mysql://db/app&password=hunter2":           "out of place",
		"mysql://db/app?password=hunter2":           `unknown setting "password"`,
		"mysql://db/app?tls=true;password=hunter2":  "name=value",
		"mysql://db/app?tls=hunter2":                "tls must be",
		"mysql://db/app?ssl-mode=REQUIRED":          `unknown setting "ssl-mode"`,
		"postgres:/app:hunter2@db/app":              "expected a postgres:// URL",
		"app:hunter2@db/app?sslmode=disable":        "expected a postgres:// URL",
		"postgres://app:hunter2":                    "invalid port",
		"postgres://app:hunter2:5432/app":           "",
		"postgres://app:hunter2,x:y/app":            "invalid port",
		"postgres://app:hunter2%zz@db/app":          "invalid",
		"postgres://app:hunter2 x@db/app":           "",
		"postgres://app:hunter2/x@db/app":           "percent-encode",
		`postgres://app:"hunter2"#@db/app`:          "percent-encode",
		"postgres://app:12/hunter2@db/app":          "percent-encode",
		"postgres://app:12?hunter2@db/app":          "percent-encode",
		"postgres://app:12#hunter2@db/app":          "percent-encode",
		"postgres://app:x@hunter2/y@db/app":         "percent-encode",
		"postgresql://app:hunter2@[db/app":          "]",
		"password=my hunter2 host=db":               "single quotes",
		`host=db password=my "x"hunter2`:            "single quotes",
		"password='hunter2":                         "unterminated",
		`password='hunter2\`:                        "backslash",
		"host=db;password=hunter2":                  "separate settings with spaces",
		"user= password=hunter2":                    "empty value",
		"host=db options= password=hunter2":         "empty value",
		"port= password=hunter2":                    "invalid port",
		"sslmode= password=hunter2":                 "sslmode is invalid",
		"service= password=hunter2":                 "service",
		"target_session_attrs= password=hunter2":    "target_session_attrs",
		"sslrootcert= password=hunter2":             "CA file",
	} {
		if _, err := openServer(dsn); err == nil || !strings.Contains(err.Error(), cause) || strings.Contains(err.Error(), secret) {
			t.Errorf("%s: got %v, want %q and no password", dsn, err, cause)
		}
	}
}

func TestOddPasswordsAreAccepted(t *testing.T) {
	setVariables(t)
	for dsn, want := range map[string]string{
		"postgres://app:a%2Fb%40c@db/app":                  "a/b@c",
		"postgres://app:a@b@db/app":                        "a@b",
		"postgres://app:a,b+c@db1,db2/app":                 "a,b+c",
		"postgres://db/app?user=me@example.com&password=@": "@",
		"postgres://db/app?password=a+b":                   "a+b",
		`host=db password='a \' password=b'`:               "a ' password=b",
		`host=db password=a\\`:                             `a\`,
	} {
		if err := checkForSlips(dsn); err != nil {
			t.Errorf("%s: %v", dsn, err)
		}
		if config, err := configurePostgres(dsn); err != nil || config.Password != want {
			t.Errorf("%s: got %v, want the password %q", dsn, err, want)
		}
	}
}

func TestMisplacedPasswordsAreNotRepeated(t *testing.T) {
	t.Parallel()
	address := "127.0.0.1:" + closedPort(t)
	for _, dsn := range []string{"postgres://app:" + secret + "@" + address + "/app", "mysql://app:" + secret + "@" + address + "/app", "password=" + secret} {
		for args, status := range map[string]int{
			"DSN": 64, "--dsn=DSN ls": 64, "ls -dsn=DSN": 64, "ls --dns=DSN": 64, "ls ---dsn=DSN": 64, "ls --dsnDSN": 64,
			"ls --json=DSN": 64, "ls --keys DSN": 64, "ls --keys raw DSN": 64, "ls --dsn DSN --help": 0, "ls DSN": 69,
			"run --wait DSN a -- true": 64, "run DSN a -- true": 64, "run DSN -- true": 69, "run a -- DSN": 127,
		} {
			start(t, []string{"DATABASE_URL=" + dsn}, strings.Fields(strings.ReplaceAll(args, "DSN", dsn))...).exits(status).keepsSecret()
		}
	}
	start(t, nil, "run", "app:"+secret+"@tcp("+address+")/app", "--", "true").exits(69).keepsSecret()
	start(t, nil, "ls", "-p"+secret).exits(64).keepsSecret()
	start(t, []string{"DATABASE_URL=postgres://app:" + secret + "%@" + address}, "ls").exits(64, "DATABASE_URL", "invalid").keepsSecret()
	start(t, nil, "ls", "--dsn", "password=my "+secret).exits(64, "--dsn").keepsSecret()
}
