package main

import (
	"errors"
	"regexp"
)

var urlScheme = regexp.MustCompile(`^([\w+.-]+)://`)

// schemeOf is empty unless dsn is a URL.
func schemeOf(dsn string) string {
	if match := urlScheme.FindStringSubmatch(dsn); match != nil {
		return match[1]
	}
	return ""
}

// slips are mistakes that a driver would word obscurely, or would read so that
// some of the password lands where an error repeats it. The first match counts.
var slips = []struct {
	pattern *regexp.Regexp
	advice  string
}{
	{regexp.MustCompile("^[\"'`“‘]"), "the value starts with a quote: remove the quotes around it"},
	{regexp.MustCompile(`(?i)^jdbc:`), `this is a JDBC URL: remove "jdbc:"`},
	{regexp.MustCompile(`^\w+\+\w+://`), `the URL's scheme names a driver: remove the "+" and the driver's name`},
	{regexp.MustCompile(`^\$`), "the value starts with a $: a variable was not expanded"},
	{regexp.MustCompile(`^(psql\s|(export\s+)?[A-Z_]+=)`), "the value starts with a command or a variable's name: give the URL alone"},
	{regexp.MustCompile(`(^|@|://)(tcp|unix)\(`), "this is the form of Go's MySQL driver: write mysql://user:password@host:port/database"},
	// An @ is at home only in a query that follows a path, as in /app?user=me@example.com.
	{regexp.MustCompile(`(?s)^\w+://[^/?#]*(/[^?]*|\?.*|.*#.*)@`), "the URL has an @ after its host: percent-encode any @, /, ? or # in the password"},
	{regexp.MustCompile(`[^\\](\\\\)*\\$`), "the value ends with a backslash that escapes nothing"},
}

func checkForSlips(dsn string) error {
	for _, slip := range slips {
		if slip.pattern.MatchString(dsn) {
			return errors.New(slip.advice)
		}
	}
	return nil
}
