package main

import (
	"cmp"
	"context"
	"errors"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"

	sqlbackend "github.com/lockkit/lockkit/backend/sql"
)

// unnamedHost stands in for pgx's default host, which could not be told from one that the user chose.
const unnamedHost = "unnamed.invalid"

// emptyHost matches a host setting, or an item of its list, that is empty. pgx puts its default there too.
var emptyHost = regexp.MustCompile(`(^|[\s?&])host\s*=\s*(''|&|$|'?,|[^\s&]*,([,'&\s]|$))`)

func openPostgres(dsn string) (server, error) {
	config, err := configurePostgres(dsn)
	if err != nil {
		return server{}, err
	}
	pool := stdlib.OpenDB(*config)
	return server{pool: pool, locks: sqlbackend.New(pool, sqlbackend.Dedicated()), mixUp: notPostgres}, nil
}

// configurePostgres reads dsn, the service file and the PG* variables as psql
// does, except that it never falls back to this machine unasked.
func configurePostgres(dsn string) (*pgx.ConnConfig, error) {
	dsn = portableURL(dsn)
	config, err := parsePostgres(dsn, unnamedHost)
	if err != nil {
		return nil, err
	}
	address := takeSetting(config, "hostaddr", "PGHOSTADDR")
	if address != "" && config.Host == unnamedHost {
		if config, err = parsePostgres(dsn, address); err != nil {
			return nil, err
		}
		delete(config.RuntimeParams, "hostaddr")
	}
	gapInVariable := slices.Contains(strings.Split(cmp.Or(os.Getenv("PGHOST"), unnamedHost), ","), "")
	if gapInVariable || emptyHost.MatchString(dsn) || slices.ContainsFunc(attempts(config), lacksHost) {
		return nil, errNoHost
	}
	if address != "" {
		if err := dialOnly(config, address); err != nil {
			return nil, err
		}
	}
	return config, applyClientSettings(config)
}

// parsePostgres supplies defaults through the environment, the only source that
// both dsn and a service override, and restores it for the command.
func parsePostgres(dsn, defaultHost string) (*pgx.ConnConfig, error) {
	defer defaultVariable("PGHOST", defaultHost)()
	if home := os.Getenv("HOME"); home != "" { // older releases of pgx look in the account's folder instead
		defer defaultVariable("PGPASSFILE", filepath.Join(home, ".pgpass"))()
		defer defaultVariable("PGSERVICEFILE", filepath.Join(home, ".pg_service.conf"))()
	}
	config, err := pgx.ParseConfig(dsn)
	if err != nil {
		return nil, withoutUsersText(err)
	}
	return config, checkSeparation(config)
}

func defaultVariable(name, value string) (restore func()) {
	old, wasSet := os.LookupEnv(name)
	_ = os.Setenv(name, cmp.Or(old, value))
	if wasSet {
		return func() { _ = os.Setenv(name, old) }
	}
	return func() { _ = os.Unsetenv(name) }
}

// attempts lists the ways in which pgx will try to connect.
func attempts(config *pgx.ConnConfig) []*pgconn.FallbackConfig {
	return append([]*pgconn.FallbackConfig{{Host: config.Host, Port: config.Port, TLSConfig: config.TLSConfig}}, config.Fallbacks...)
}

// lacksHost also catches "host= dbname=app", whose host is "dbname=app".
func lacksHost(attempt *pgconn.FallbackConfig) bool {
	return attempt.Host == "" || attempt.Host == unnamedHost || !isSocket(attempt) && strings.Contains(attempt.Host, "=")
}

func isSocket(attempt *pgconn.FallbackConfig) bool {
	network, _ := pgconn.NetworkAddress(attempt.Host, attempt.Port)
	return network == "unix"
}

// dialOnly carries out hostaddr. The host's name still serves TLS and the password file.
func dialOnly(config *pgx.ConnConfig, address string) error {
	_, err := netip.ParseAddr(address)
	if err != nil || slices.ContainsFunc(attempts(config), func(a *pgconn.FallbackConfig) bool { return a.Host != config.Host || isSocket(a) }) {
		return errors.New("hostaddr must be one IP address, for at most one host name")
	}
	config.LookupFunc = func(context.Context, string) ([]string, error) { return []string{address}, nil }
	return nil
}
