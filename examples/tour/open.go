package main

import (
	"database/sql"
	"errors"
	"fmt"
	"net/url"

	"github.com/go-sql-driver/mysql"
	"github.com/lib/pq"
)

// The parsers' errors are dropped here, since they may quote the password.

func openPostgres(dsn string) (*sql.DB, error) {
	connector, err := pq.NewConnector(dsn)
	if err != nil {
		return nil, errors.New("DATABASE_URL is not a URL or key=value string that lib/pq accepts")
	}
	return sql.OpenDB(connector), nil
}

// openMySQL respells a mysql:// URL in the driver's own form.
func openMySQL(dsn string) (*sql.DB, error) {
	malformed := errors.New("DATABASE_URL is not of the form mysql://user:password@host:port/database")
	u, err := url.Parse(dsn)
	if err != nil || u.User == nil {
		return nil, malformed
	}
	config, err := mysql.ParseDSN(fmt.Sprintf("tcp(%s)%s", u.Host, u.RequestURI()))
	if err != nil {
		return nil, malformed
	}
	config.User = u.User.Username()
	config.Passwd, _ = u.User.Password()
	connector, err := mysql.NewConnector(config)
	if err != nil {
		return nil, malformed
	}
	return sql.OpenDB(connector), nil
}
