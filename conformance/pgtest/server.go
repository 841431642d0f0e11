package pgtest

import (
	"cmp"
	"database/sql"
	"errors"
	"strings"
	"time"

	"github.com/lib/pq"

	"github.com/lockkit/lockkit/internal/pgserver"
)

const connectTimeout = 10 * time.Second

// server is where databases are made. Its fields are exported to reach a janitor.
type server struct {
	DSN string
	// External servers outlive the tests, so their databases need a janitor.
	External bool
}

// errMalformedDSN carries no detail, because parsers quote their input.
var errMalformedDSN = errors.New(dsnVariable + " is neither a valid URL (postgres://user:password@host:5432/db, " +
	"with special characters percent-encoded) nor valid key=value pairs, or a PG* variable is invalid; " +
	"it is not shown, as it may hold a password")

func externalServer(dsn string) (server, error) {
	config, err := pq.NewConfig(dsn)
	if err != nil {
		return server{}, errMalformedDSN
	}
	// These parse, but leave a password where the server or the resolver would quote it.
	if u, isURL := pgserver.ParseURL(dsn); isURL && u.User == nil && strings.Contains(u.Path+u.Fragment, "@") {
		return server{}, errMalformedDSN
	}
	for key := range config.Runtime {
		if strings.ContainsAny(key, ":/@") {
			return server{}, errMalformedDSN
		}
	}
	return server{DSN: dsn, External: true}, nil
}

// exec runs statements on a connection of their own, so that nothing stays
// open between tests. Its errors never hold the password.
func (s server) exec(applicationName string, statements ...string) error {
	config, err := pq.NewConfig(s.DSN)
	if err != nil {
		return errors.New("lib/pq rejects the PG* environment variables: " + err.Error())
	}
	config.ApplicationName = applicationName
	config.ConnectTimeout = cmp.Or(config.ConnectTimeout, connectTimeout)
	connector, err := pq.NewConnectorConfig(config)
	if err != nil {
		return redact(err, config.Password)
	}
	db := sql.OpenDB(connector)
	defer db.Close()
	for _, statement := range statements {
		if _, err := db.Exec(statement); err != nil {
			return redact(err, config.Password)
		}
	}
	return nil
}

func redact(err error, password string) error {
	if password == "" {
		return err
	}
	return errors.New(strings.ReplaceAll(err.Error(), password, "xxxxx"))
}
