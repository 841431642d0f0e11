//go:build unix

package main

import (
	"fmt"
	"strings"
	"testing"

	"github.com/lib/pq"

	"github.com/lockkit/lockkit/test/testenv"
)

const secret = "hunter2"

func TestDatabaseSources(t *testing.T) {
	s := newScene(t)
	s.holdJob("other")
	c := must(pq.NewConfig(s.dsn))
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

func TestNoDatabaseIsNotLocalhost(t *testing.T) {
	for _, name := range append(placeVariables, "DATABASE_URL") {
		t.Setenv(name, "")
	}
	if _, err := configure(dsnFlag(newFlags(""))); err == nil || !strings.Contains(err.Error(), "no database") {
		t.Errorf("got %v, want an error that there is no database", err)
	}
}

func TestDatabaseFailuresNameTheCause(t *testing.T) {
	t.Parallel()
	server := testenv.StartServer(t)
	for dsn, cause := range map[string]string{
		"postgres://app:" + secret + "@127.0.0.1:" + closedPort(t) + "/app": "connection refused",
		testenv.WithParam(server.DSN(), "password", secret):                 "password authentication failed",
		testenv.WithParam(server.DSN(), "dbname", "absent"):                 `"absent" does not exist`,
		testenv.WithParam(server.DSN(), "sslmode", "require"):               "SSL is not enabled",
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
	t.Parallel()
	for dsn, cause := range map[string]string{
		"postgres://app:hunter2":                    "invalid port",
		"postgres://app:hunter2%zz@db/app":          "invalid URL escape",
		"postgres://app:hunter2 x@db/app":           "invalid userinfo",
		"postgres://app:hunter2/x@db/app":           "invalid port",
		`postgres://app:"hunter2"#@db/app`:          "invalid port",
		"postgres://app:12/hunter2@db/app":          "percent-encode",
		"postgres://app:12?hunter2@db/app":          "percent-encode",
		"postgres://app:12#hunter2@db/app":          "percent-encode",
		"postgres://app:x@hunter2/y@db/app":         "percent-encode",
		"postgresql://app:hunter2@[db/app":          "missing ']'",
		"postgre://app:hunter2@db/app":              `missing "="`,
		"app:hunter2@db/app?sslmode=disable":        "expected a postgres:// URL",
		"jdbc:postgresql://db/app?password=hunter2": "expected a postgres:// URL",
		"password=my hunter2 host=db":               `missing "="`,
		"password='hunter2":                         "unterminated",
		"host=db;password=hunter2":                  "separate settings with spaces",
		"user= password=hunter2":                    "empty value",
		"port= password=hunter2":                    `wrong value for "port"`,
		"sslmode= password=hunter2":                 `wrong value for "sslmode"`,
	} {
		if _, err := parseDSN(dsn); err == nil || !strings.Contains(err.Error(), cause) || strings.Contains(err.Error(), secret) {
			t.Errorf("%s: got %v, want %q and no password", dsn, err, cause)
		}
	}
}

func TestOddPasswordsAreAccepted(t *testing.T) {
	t.Parallel()
	for dsn, want := range map[string]string{
		"postgres://app:a%2Fb%40c@db/app":                  "a/b@c",
		"postgres://app:a@b@db/app":                        "a@b",
		"postgres://db/app?user=me@example.com&password=@": "@",
		`host=db password='a \' password=b'`:               "a ' password=b",
	} {
		if config, err := parseDSN(dsn); err != nil || config.Password != want {
			t.Errorf("%s: got %q, %v, want %q", dsn, config.Password, err, want)
		}
	}
}

func TestMisplacedPasswordsAreNotRepeated(t *testing.T) {
	t.Parallel()
	address := "127.0.0.1:" + closedPort(t)
	for _, dsn := range []string{"postgres://app:" + secret + "@" + address + "/app", "password=" + secret} {
		for args, status := range map[string]int{
			"DSN": 64, "--dsn=DSN ls": 64, "ls -dsn=DSN": 64, "ls --dns=DSN": 64, "ls ---dsn=DSN": 64, "ls --dsnDSN": 64,
			"ls --json=DSN": 64, "ls --keys DSN": 64, "ls --keys raw DSN": 64, "ls --dsn DSN --help": 0, "ls DSN": 69,
			"run --wait DSN a -- true": 64, "run DSN a -- true": 64, "run DSN -- true": 69, "run a -- DSN": 127,
		} {
			start(t, []string{"DATABASE_URL=" + dsn}, strings.Fields(strings.ReplaceAll(args, "DSN", dsn))...).exits(status).keepsSecret()
		}
	}
	start(t, nil, "ls", "-p"+secret).exits(64).keepsSecret()
	start(t, []string{"DATABASE_URL=postgres://app:" + secret + "%@" + address}, "ls").exits(64, "DATABASE_URL", "escape").keepsSecret()
	start(t, nil, "ls", "--dsn", "password=my "+secret).exits(64, "--dsn").keepsSecret()
}
