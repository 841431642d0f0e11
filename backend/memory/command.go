package memory

import (
	"regexp"
	"slices"
	"strings"
)

// command is what one SQL statement means for a transaction's locks.
type command struct {
	verb verb
	name string // of a savepoint
}

type verb uint8

const (
	ordinary verb = iota
	setSavepoint
	releaseSavepoint
	rollbackTo
	setSnapshot
	setReadCommitted
)

// token matches a comment, a quoted text, a word or a semicolon.
var token = regexp.MustCompile(`(?s)--[^\n]*|/\*.*?\*/|\$\$.*?\$\$|'[^']*'|(?:"[^"]*")+|` +
	"`[^`]*`" + `|[\pL\pN_$]+|;`)

// parse returns a command for each statement in query.
func parse(query string) []command {
	var commands []command
	var words []string
	for _, word := range append(token.FindAllString(query, -1), ";") {
		switch {
		case strings.HasPrefix(word, "--"), strings.HasPrefix(word, "/*"):
		case word[0] == '"', word[0] == '`':
			words = append(words, word)
		case word != ";":
			words = append(words, strings.ToLower(word))
		case len(words) > 0:
			commands = append(commands, classify(words))
			words = words[:0]
		}
	}
	return commands
}

func classify(words []string) command {
	if len(words) < 2 {
		return command{}
	}
	name := strings.Trim(words[len(words)-1], "\"`")
	switch {
	case words[0] == "savepoint":
		return command{setSavepoint, name}
	case words[0] == "release":
		return command{releaseSavepoint, name}
	case words[0] == "rollback" && slices.Contains(words, "to"):
		return command{rollbackTo, name}
	case words[0] == "set" && words[1] == "transaction" && slices.Contains(words, "isolation"):
		if slices.Contains(words, "repeatable") || slices.Contains(words, "serializable") {
			return command{verb: setSnapshot}
		}
		return command{verb: setReadCommitted}
	}
	return command{}
}
