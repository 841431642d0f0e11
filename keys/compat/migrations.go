package compat

import (
	"strings"
	"unicode/utf16"

	"github.com/lockkit/lockkit/keys"
)

// RailsMigrate returns the key that Rails 5 and later holds while it migrates the database db.
func RailsMigrate(db string) keys.Key {
	const salt = 2053462845
	return keys.Int64(int64(checksum(db)) * salt)
}

// GolangMigrate returns the key of golang-migrate 4.15 and later, whose
// defaults are the schema "public" and the table "schema_migrations".
//
// When golang-migrate is opened by URL, as its command line does, its name for
// the database keeps the URL's slash: pass "/myapp", not "myapp".
func GolangMigrate(db, schema, table string) keys.Key {
	const salt = 1486364155
	return keys.Int64(int64(checksum(schema+"\x00"+table+"\x00"+db) * salt))
}

// Flyway returns Flyway's key for a history table, usually "flyway_schema_history".
func Flyway(schema, table string) keys.Key {
	const base = 0x466C79776179 // "Flyway" in ASCII
	return keys.Int64(base + int64(javaHashCode(quoteIdentifier(schema)+"."+quoteIdentifier(table))))
}

func quoteIdentifier(name string) string { return `"` + strings.ReplaceAll(name, `"`, `""`) + `"` }

func javaHashCode(s string) int32 {
	var hash int32
	for _, unit := range utf16.Encode([]rune(s)) {
		hash = 31*hash + int32(unit)
	}
	return hash
}

// Goose returns the default key of goose's session locker, from goose 3.26.
func Goose() keys.Key { return keys.Int64(4097083626) }

// GooseLegacy returns the default key of goose's session locker before goose 3.26.
func GooseLegacy() keys.Key { return keys.Int64(5887940537704921958) }

// Prisma returns the key of Prisma Migrate.
func Prisma() keys.Key { return keys.Int64(72707369) }
