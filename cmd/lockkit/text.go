package main

import (
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// A connection string can land in any argument by mistake, and come back in the
// server's errors. Where a malformed password ends is unknown, so these take too much.
var (
	urlPassword     = regexp.MustCompile(`(?s)://[^:/]*:.*@`)
	driverPassword  = regexp.MustCompile(`(?s):.*@(tcp|unix)\(`) // go-sql-driver/mysql's form
	settingPassword = regexp.MustCompile(`(?is)password\s*=.*`)
	plainWord       = regexp.MustCompile(`^[\w.-]*`)
)

// warn writes one line to standard error. Text from outside must come through redact.
func warn(format string, args ...any) {
	fmt.Fprintln(os.Stderr, "lockkit:", printable(fmt.Sprintf(format, args...)))
}

func redact(text string) string {
	text = urlPassword.ReplaceAllLiteralString(text, "://(hidden)@")
	text = driverPassword.ReplaceAllString(text, ":(hidden)@$1(")
	return settingPassword.ReplaceAllLiteralString(text, "(password hidden)")
}

func quote(text string) string { return strconv.Quote(redact(text)) }

// quoteWord quotes the first word of an argument that was not understood.
func quoteWord(arg string) string {
	word := plainWord.FindString(arg)
	if word != arg {
		word += "..."
	}
	return strconv.Quote(word)
}

// printable spells out whatever a terminal would act on: control characters,
// direction overrides and bytes that are not UTF-8.
func printable(text string) string {
	var out strings.Builder
	for text != "" {
		r, size := utf8.DecodeRuneInString(text)
		char := text[:size]
		if r == utf8.RuneError || !unicode.IsPrint(r) {
			char = strings.Trim(strconv.Quote(char), `"`)
		}
		out.WriteString(char)
		text = text[size:]
	}
	return out.String()
}
