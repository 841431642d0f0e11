package main

import (
	"cmp"
	"database/sql"
	"errors"
	"fmt"
	"net"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/go-sql-driver/mysql"

	mysqlbackend "github.com/lockkit/lockkit/backend/mysql"
)

const defaultMySQLPort = "3306"

var errNoDatabase = errors.New("the database is missing: name it, as in mysql://host/app, since each has locks of its own")

// MySQL speaks first and PostgreSQL does not, so each side waits for the other.
var notMySQL = mixUp{regexp.MustCompile(`no answer from the database`), "if the server is PostgreSQL, write postgres://"}

// applicationSettings tune the queries of an application whose URL lockkit shares. The lease does the work of timeouts.
var applicationSettings = []string{
	"charset", "collation", "parseTime", "loc", "multiStatements", "interpolateParams", "clientFoundRows",
	"maxAllowedPacket", "timeout", "readTimeout", "writeTimeout",
}

func openMySQL(dsn string) (server, error) {
	config, err := configureMySQL(dsn)
	if err != nil {
		return server{}, err
	}
	connector, err := mysql.NewConnector(config)
	if err != nil {
		return server{}, err
	}
	pool := sql.OpenDB(connector)
	return server{pool: pool, locks: mysqlbackend.New(pool, mysqlbackend.Dedicated()), listsByNameOnly: true, mixUp: notMySQL}, nil
}

// configureMySQL reads a URL, which the driver cannot.
func configureMySQL(dsn string) (*mysql.Config, error) {
	u, err := url.Parse(dsn)
	if err != nil || u.Fragment != "" { // err may quote the password
		return nil, errors.New("expected mysql://user:password@host:port/database, with a numeric port and special characters percent-encoded")
	}
	query, err := url.ParseQuery(u.RawQuery)
	if err != nil {
		return nil, errors.New("expected name=value&name=value after the ?, with special characters percent-encoded")
	}
	config := mysql.NewConfig()
	config.Logger = &mysql.NopLogger{} // standard error is the command's
	config.TLSConfig = "preferred"     // as in the mysql client
	config.User, config.DBName = u.User.Username(), strings.TrimPrefix(u.Path, "/")
	config.Passwd, _ = u.User.Password()
	if host := u.Hostname(); host != "" {
		config.Net, config.Addr = "tcp", net.JoinHostPort(host, cmp.Or(u.Port(), defaultMySQLPort))
	}
	for name, values := range query {
		if err := applyMySQLSetting(config, name, values[len(values)-1]); err != nil {
			return nil, err
		}
	}
	switch {
	case config.Addr == "":
		return nil, errNoHost
	case config.DBName == "":
		return nil, errNoDatabase
	case settingPassword.MatchString(config.User + config.Addr + config.DBName):
		return nil, errors.New("the password is out of place: write mysql://user:password@host/database")
	}
	return config, nil
}

// applyMySQLSetting refuses what it does not know. The driver would run that as
// SQL, and to ignore it might drop a protection such as ssl-mode=REQUIRED.
func applyMySQLSetting(config *mysql.Config, name, value string) error {
	switch {
	case name == "socket":
		config.Net, config.Addr = "unix", value
	case name == "tls":
		if !slices.Contains([]string{"true", "skip-verify", "preferred", "false"}, value) {
			return errors.New("tls must be true, skip-verify, preferred or false")
		}
		config.TLSConfig = value
	case name == "allowCleartextPasswords":
		config.AllowCleartextPasswords = value == "true"
	case !slices.Contains(applicationSettings, name):
		return fmt.Errorf("unknown setting %s: a mysql:// URL takes tls, socket and allowCleartextPasswords", quoteWord(name))
	}
	return nil
}
