package testserver

import (
	"cmp"
	"net"
	"net/url"
	"regexp"
	"strings"
)

// PostgresURL returns the superuser's DSN for the database "postgres" on a test server.
func PostgresURL(address, password string) string {
	u := url.URL{
		Scheme:   "postgres",
		User:     url.UserPassword(PostgresSuperuser, password),
		Host:     address,
		Path:     "/postgres",
		RawQuery: "sslmode=disable",
	}
	return u.String()
}

// ParseURL reports whether dsn is a well-formed URL rather than key=value pairs.
func ParseURL(dsn string) (*url.URL, bool) {
	u, err := url.Parse(dsn)
	return u, err == nil && (u.Scheme == "postgres" || u.Scheme == "postgresql")
}

var (
	quoter = strings.NewReplacer(`\`, `\\`, `'`, `\'`)
	// An empty last value would swallow a pair that is appended to it.
	emptyLastValue = regexp.MustCompile(`(^|\s)\w+\s*=\s*$`)
	// Both drivers take "database" for "dbname", and lib/pq lets it win.
	databaseAlias = regexp.MustCompile(`(^|\s)database\s*=`)
)

// WithParam returns dsn, a URL or key=value pairs, with one parameter replaced or added.
func WithParam(dsn, key, value string) string {
	u, isURL := ParseURL(dsn)
	if !isURL {
		if emptyLastValue.MatchString(dsn) {
			dsn += "''"
		}
		if key == "dbname" && databaseAlias.MatchString(dsn) {
			dsn = WithParam(dsn, "database", value)
		}
		return dsn + " " + key + "='" + quoter.Replace(value) + "'" // the last of equal keys wins
	}
	query := u.Query()
	query.Del(key)
	// Drivers disagree on whether the query overrides the rest of a URL.
	switch key {
	case "dbname":
		query.Del("database")
		u.Path, u.RawPath = "/"+value, ""
	case "user":
		password, _ := u.User.Password()
		u.User = url.UserPassword(value, password)
	case "password":
		u.User = url.UserPassword(u.User.Username(), value)
	case "host":
		u.Host = net.JoinHostPort(value, cmp.Or(u.Port(), "5432"))
	case "port":
		u.Host = net.JoinHostPort(u.Hostname(), value)
	default:
		query.Set(key, value)
	}
	u.RawQuery = strings.ReplaceAll(query.Encode(), "+", "%20") // libpq reads + as itself
	return u.String()
}
