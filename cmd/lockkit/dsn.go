package main

import (
	"cmp"
	"errors"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/lib/pq"
	"github.com/spf13/pflag"
)

var (
	placeVariables = []string{"PGHOST", "PGHOSTADDR", "PGPORT", "PGDATABASE", "PGUSER", "PGSERVICE"}

	settingName = regexp.MustCompile(`^[\w.]+$`)
	// lateAt matches a URL whose password was cut short by a /, ? or #. An @ is
	// at home only in a query that follows a path, as in /app?user=me@example.com.
	lateAt = regexp.MustCompile(`^\w+://[^/?#]*(/[^?]*|\?.*|.*#.*)@`)
	// quotedText matches what lib/pq quotes, and in its group what is never the user's text.
	quotedText = regexp.MustCompile(`(missing "="|wrong value for "\w+")|"(?:[^"\\]|\\.)*"`)
)

func dsnFlag(flags *pflag.FlagSet) *pflag.Flag {
	flags.String("dsn", "", "the database's `DSN`, a URL or key=value pairs (default: DATABASE_URL, then the PG* variables)")
	return flags.Lookup("dsn")
}

// configure finds the database. It never falls back to localhost unasked,
// where each machine would be granted a lock of its own.
func configure(flag *pflag.Flag) (pq.Config, error) {
	source, dsn := "--dsn", strings.TrimSpace(flag.Value.String())
	if flag.Changed && dsn == "" {
		return pq.Config{}, usagef("--dsn is empty")
	}
	if dsn == "" {
		source, dsn = "DATABASE_URL", strings.TrimSpace(os.Getenv("DATABASE_URL"))
	}
	if dsn == "" {
		source = "the PG* variables"
		if !slices.ContainsFunc(placeVariables, func(name string) bool { return os.Getenv(name) != "" }) {
			return pq.Config{}, usagef("no database: give --dsn, or set DATABASE_URL or the PG* variables")
		}
	}
	config, err := parseDSN(dsn)
	if err != nil {
		return pq.Config{}, usagef("bad connection settings in %s: %v", source, err)
	}
	return config, nil
}

// parseDSN also refuses the slips that parse, but put some of the password
// where an error would repeat it. Its own errors quote nothing from dsn.
func parseDSN(dsn string) (pq.Config, error) {
	config, err := pq.NewConfig(dsn)
	if err != nil {
		return config, errors.New(quotedText.ReplaceAllStringFunc(err.Error(), func(match string) string {
			return cmp.Or(quotedText.FindStringSubmatch(match)[1], `"..."`)
		}))
	}
	if lateAt.MatchString(dsn) {
		return config, errors.New("the URL has an @ after its host: percent-encode any @, /, ? or # in the password")
	}
	for name := range config.Runtime {
		if !settingName.MatchString(name) {
			return config, errors.New("expected a postgres:// URL or key=value pairs")
		}
	}
	if slices.ContainsFunc([]string{config.Host, config.User, config.Database}, settingPassword.MatchString) {
		return config, errors.New("the host, user or dbname runs into the password: separate settings with spaces, and write an empty value as ''")
	}
	return config, nil
}
