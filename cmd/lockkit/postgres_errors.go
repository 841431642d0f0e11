package main

import (
	"errors"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

var (
	errNotSettings = errors.New("expected a postgres:// URL or key=value pairs, with any value that has a space in single quotes")

	settingName = regexp.MustCompile(`^[\w.]+$`)
	notPairs    = regexp.MustCompile(`^failed to parse as (DSN|keyword/value) \((invalid (dsn|keyword/value)|missing "=")`)
	// ownQuotes matches what pgx quotes that is not the user's text.
	ownQuotes      = regexp.MustCompile(`["']([=\]]|sslcert|sslkey)["']`)
	fromFirstQuote = regexp.MustCompile(`(?s)["'].*`)
)

// pgx takes MySQL's greeting for a message of its own protocol, which one depending on the version.
var notPostgres = mixUp{regexp.MustCompile(`received unexpected message|failed to receive message`), "if the server is MySQL or MariaDB, write mysql://"}

// withoutUsersText rewords an error of pgx's parser, which hides a password
// only where the text is well enough formed to find it.
func withoutUsersText(err error) error {
	if e, ok := errors.AsType[*pgconn.ParseConfigError](err); ok {
		e.ConnString = ""
	}
	text := strings.TrimPrefix(err.Error(), "cannot parse ``: ")
	if notPairs.MatchString(text) {
		return errNotSettings
	}
	if e, ok := errors.AsType[*url.Error](err); ok {
		text = e.Err.Error()
	}
	text = fromFirstQuote.ReplaceAllLiteralString(ownQuotes.ReplaceAllString(text, "$1"), "...")
	if strings.Count(text, "(") > strings.Count(text, ")") {
		text += ")"
	}
	return errors.New(redact(text))
}

// checkSeparation refuses text that parses, but not into the settings that were
// meant, so that a connection's error could repeat the password.
func checkSeparation(config *pgx.ConnConfig) error {
	values := []string{config.Host, config.User, config.Database}
	for name, value := range config.RuntimeParams {
		if !settingName.MatchString(name) {
			return errNotSettings
		}
		values = append(values, value)
	}
	if slices.ContainsFunc(values, settingPassword.MatchString) {
		return errors.New("a setting runs into the password: separate settings with spaces, and write an empty value as ''")
	}
	return nil
}
