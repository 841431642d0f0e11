package testenv

import (
	"regexp"
	"strconv"
	"testing"

	"github.com/go-sql-driver/mysql"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/lockkit/lockkit/internal/testserver"
)

// WithParam returns a PostgreSQL DSN, a URL or key=value pairs, with one parameter
// replaced or added. Both drivers pass a key that they do not know on as a server setting.
func WithParam(dsn, key, value string) string { return testserver.WithParam(dsn, key, value) }

// endpoint is where a DSN's server listens, in the terms of net.Dial.
type endpoint struct{ network, address string }

var mysqlForm = regexp.MustCompile(`(^|@)(tcp|unix)\(.*\)/`)

func endpointOf(tb testing.TB, dsn string) endpoint {
	tb.Helper()
	if mysqlForm.MatchString(dsn) {
		config := parse(tb, mysql.ParseDSN, dsn)
		return endpoint{config.Net, config.Addr}
	}
	config := parse(tb, pgconn.ParseConfig, dsn)
	network, address := pgconn.NetworkAddress(config.Host, config.Port)
	return endpoint{network, address}
}

// redirect returns dsn for another port on 127.0.0.1, in plain text.
func redirect(tb testing.TB, dsn string, port int) string {
	tb.Helper()
	if mysqlForm.MatchString(dsn) {
		config := parse(tb, mysql.ParseDSN, dsn)
		config.Net, config.Addr, config.TLSConfig = "tcp", testserver.Loopback(port), ""
		return config.FormatDSN()
	}
	dsn = WithParam(dsn, "host", "127.0.0.1")
	dsn = WithParam(dsn, "port", strconv.Itoa(port))
	return WithParam(dsn, "sslmode", "disable")
}

func parse[Config any](tb testing.TB, parser func(string) (Config, error), dsn string) Config {
	tb.Helper()
	config, err := parser(dsn)
	if err != nil {
		tb.Fatal("testenv: malformed DSN") // err may quote the password
	}
	return config
}
