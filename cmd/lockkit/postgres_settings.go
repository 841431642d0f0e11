package main

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"net/url"
	"os"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

// pgx sends every setting that it does not know to the server, which refuses
// those that are meant for the client. This file takes them out.

// needless settings only tune a client. The lease does the work of keepalives,
// and hosts are tried in order so that every machine picks the same one.
var needless = []string{
	"keepalives", "keepalives_idle", "keepalives_interval", "keepalives_count", "tcp_user_timeout",
	"load_balance_hosts", "client_encoding", "max_protocol_version",
	"sslcompression", "ssl_max_protocol_version", "sslkeylogfile", "gsslib", "gssdelegation",
	"binary_parameters", "disable_prepared_binary_result", // lib/pq's
}

// protections are refused if pgx does not know them, unless their value demands nothing.
var protections = []struct {
	name, variable string
	undemanding    []string
}{
	{"channel_binding", "PGCHANNELBINDING", []string{"disable", "prefer"}},
	{"gssencmode", "PGGSSENCMODE", []string{"disable", "prefer"}},
	{"min_protocol_version", "PGMINPROTOCOLVERSION", []string{"3.0"}},
	{"require_auth", "PGREQUIREAUTH", nil},
	{"requirepeer", "PGREQUIREPEER", nil},
	{"requiressl", "PGREQUIRESSL", []string{"0"}},
	{"sslcertmode", "PGSSLCERTMODE", []string{"allow"}},
	{"sslcrl", "PGSSLCRL", nil},
	{"sslcrldir", "PGSSLCRLDIR", nil},
}

// minimumTLS leaves Go's own minimum, 1.2, in place of a lower one.
var minimumTLS = map[string]uint16{"": 0, "tlsv1": 0, "tlsv1.1": 0, "tlsv1.2": 0, "tlsv1.3": tls.VersionTLS13}

func applyClientSettings(config *pgx.ConnConfig) error {
	params := config.RuntimeParams
	for _, name := range needless {
		delete(params, name)
	}
	for _, p := range protections {
		value := takeSetting(config, p.name, p.variable)
		if value != "" && !slices.Contains(p.undemanding, value) && !driverKnows(p.name, value) {
			return fmt.Errorf("%s (or %s) asks for a protection that lockkit cannot give", p.name, p.variable)
		}
	}
	// The backend adds pid@host.
	params["application_name"] = cmp.Or(params["application_name"], takeSetting(config, "fallback_application_name", ""), "lockkit")
	return tightenTLS(config)
}

// takeSetting removes a setting that pgx passed over, or else reads its variable.
func takeSetting(config *pgx.ConnConfig, name, variable string) string {
	value, given := config.RuntimeParams[name]
	if !given {
		return os.Getenv(variable)
	}
	delete(config.RuntimeParams, name)
	return value
}

// driverKnows reports whether this release of pgx acts on a setting itself.
func driverKnows(name, value string) bool {
	config, err := pgconn.ParseConfig("postgres:///?" + url.Values{name: {value}}.Encode())
	return err == nil && config.RuntimeParams[name] == ""
}

func tightenTLS(config *pgx.ConnConfig) error {
	minimum, known := minimumTLS[strings.ToLower(takeSetting(config, "ssl_min_protocol_version", "PGSSLMINPROTOCOLVERSION"))]
	if !known {
		return errors.New("ssl_min_protocol_version must be one of TLSv1, TLSv1.1, TLSv1.2 and TLSv1.3")
	}
	for _, attempt := range attempts(config) {
		if attempt.TLSConfig == nil {
			continue
		}
		// Before v5.14 pgx would accept any publicly trusted certificate, whatever its name.
		if attempt.TLSConfig.VerifyPeerCertificate != nil && attempt.TLSConfig.RootCAs == nil {
			return errors.New("sslmode=verify-ca needs sslrootcert")
		}
		attempt.TLSConfig.MinVersion = minimum
	}
	return nil
}
