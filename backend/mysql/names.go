package mysqlbackend

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"regexp"
	"strings"
	"unicode/utf8"

	"github.com/lockkit/lockkit/backend"
	"github.com/lockkit/lockkit/keys"
)

// These and the names built from them are a format. Two builds that differ in
// any of it do not exclude each other.
const (
	// keyNamespace is short because a writer looks up 17 names, at a cost for each byte.
	keyNamespace = "lk:"
	// namespace begins the names that sessions use for their own ends.
	namespace = "lockkit:"
	// readers is how many sessions can share a key.
	readers = 16
)

// maxNameLength is MySQL's limit, in characters.
const maxNameLength = 64

// A part is one of a key's names: the gate, or a reader name from 0 to readers-1.
type part int

const gate part = -1

func (p part) suffix() string {
	if p == gate {
		return ""
	}
	return ":" + "0123456789abcdef"[p:p+1]
}

// database is the name of one, or "" where a connection has none.
type database string

// names gives the server's names for the keys of one database. They are in lower
// case, since MySQL folds case, and hold a hash, since they are server-wide.
type names struct {
	prefix  string
	aliases aliases
}

func namesIn(db database, a aliases) names {
	sum := sha256.Sum256([]byte(db))
	return names{prefix: keyNamespace + hex.EncodeToString(sum[:6]) + ":", aliases: a}
}

// stem is k's gate unless k has an alias. It is safe in an SQL literal or comment.
func (n names) stem(k keys.Key) string { return n.prefix + k.String() }

func (n names) aliased(k keys.Key) bool { return n.aliases[k] != "" }

// literals spells k's names as constants.
func (n names) literals(k keys.Key) speller {
	stem, alias := n.stem(k), n.aliases[k]
	return func(p part) string {
		if p == gate && alias != "" {
			return textLiteral(alias)
		}
		return "'" + stem + p.suffix() + "'"
	}
}

// uniqueName is one that no other session uses.
func uniqueName(purpose string) string {
	return namespace + purpose + ":" + strings.ToLower(rand.Text())
}

// textLiteral quotes any text, whatever the session's sql_mode and character set.
func textLiteral(s string) string { return "_utf8mb4 X'" + hex.EncodeToString([]byte(s)) + "'" }

// aliases holds the keys that are one lock of the user's naming, with no reader names.
type aliases map[keys.Key]string

var reservedName = regexp.MustCompile("^(" + keyNamespace + "[0-9a-f]{12}:|" + namespace + ")")

func (a aliases) add(k keys.Key, name string) error {
	if flaw := a.flaw(k, name); flaw != "" {
		return fmt.Errorf("%w: the alias %q of key %v %s", backend.ErrInvalid, name, k, flaw)
	}
	a[k] = name
	return nil
}

func (a aliases) flaw(k keys.Key, name string) string {
	unstorable := func(r rune) bool { return r == 0 || r > 0xFFFF }
	switch length := utf8.RuneCountInString(name); {
	case length == 0 || length > maxNameLength:
		return fmt.Sprintf("must have 1 to %d characters", maxNameLength)
	case !utf8.ValidString(name) || strings.ContainsFunc(name, unstorable):
		return "must be UTF-8 with no NUL and no character beyond U+FFFF"
	case reservedName.MatchString(foldCase(name)):
		return "could be one of lockkit's own names"
	case a[k] != "" && a[k] != name:
		return fmt.Sprintf("is its second, after %q", a[k])
	}
	for otherKey, other := range a {
		if otherKey != k && foldCase(other) == foldCase(name) {
			return fmt.Sprintf("can be the same lock as %q of key %v", other, otherKey)
		}
	}
	return ""
}

func foldCase(s string) string { return strings.ToLower(strings.ToUpper(s)) }
