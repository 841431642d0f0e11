package sqlbackend

import (
	"encoding/hex"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"unicode"

	"github.com/lockkit/lockkit/backend"
)

// This file spells calls of the advisory functions. Like all SQL here, it is
// built from constants and integers only.

// tag marks the statements of lock connections in pg_stat_activity.
const tag = "/* lockkit */ "

// catalog is short for "pg_catalog.". A name without it can be taken over by a
// user's function, operator, type or temporary table.
const catalog = "pg_catalog."

var marked = regexp.MustCompile(`@(\w|[-+*/<>=|&]+)`)

// qualify spells out each @ in a constant statement: @name is the catalog's
// function, type or relation, and @= is the catalog's operator.
//
// Such operators all bind alike, from the left, so mixed ones need brackets.
// IN, USING, NULLIF and CASE x WHEN hide an operator, and must not be used. The
// types int, bigint, boolean and interval are keywords, and need no mark.
func qualify(sql string) string {
	return marked.ReplaceAllStringFunc(sql, func(mark string) string {
		if name := mark[1:]; unicode.IsLetter(rune(name[0])) {
			return catalog + name
		}
		return "OPERATOR(" + catalog + mark[1:] + ")"
	})
}

// serverSQL is the text of the [backend.ServerID] that a statement runs on.
var serverSQL = qualify(`@concat(extract(epoch FROM @pg_postmaster_start_time()), '/', @hashnameextended(@current_database(), '0'))`)

// onServerSQL is true on server, and false anywhere else.
func onServerSQL(server backend.ServerID) string {
	return catalog + "texteq(" + serverSQL + ", " + textSQL(string(server)) + ")"
}

// textSQL is an expression for any ASCII text, in which the text itself does not occur.
func textSQL(s string) string {
	return catalog + "convert_from(" + catalog + "decode('" + hex.EncodeToString([]byte(s)) + "', 'hex'), 'SQL_ASCII')"
}

const (
	fnTry     = catalog + "pg_try_advisory_lock"
	fnRelease = catalog + "pg_advisory_unlock"
	fnTryTx   = catalog + "pg_try_advisory_xact_lock"
	fnWaitTx  = catalog + "pg_advisory_xact_lock"
)

// sessionFn names the session-level function that op stands for.
func sessionFn(op opcode) string {
	if op&opRelease != 0 {
		return fnRelease
	}
	return fnTry
}

func inMode(fn string, shared bool) string {
	if shared {
		return fn + "_shared"
	}
	return fn
}

// literalCall calls fn on l. Int64 keys are quoted because the server then
// reads them as bigint with no cast to plan.
func literalCall(fn string, l backend.Lock) string {
	fn = inMode(fn, l.Mode == backend.Shared)
	if v, ok := l.Key.Int64(); ok {
		return fn + "('" + strconv.FormatInt(v, 10) + "')"
	}
	return fn + "(" + l.Key.String() + ")"
}

var halvesSQL = qualify(`(%[1]s @>> 32)::int, (%[1]s @<< 32 @>> 32)::int`)

// callOn calls fn, in op's mode and key form, on the 64 bits in expression bits.
func callOn(fn string, op opcode, bits string) string {
	if op&opPair != 0 {
		bits = fmt.Sprintf(halvesSQL, bits)
	}
	return inMode(fn, op&opShared != 0) + "(" + bits + ")"
}

// dispatch calls the function that column o selects on the key in column k.
// fn returns "" for opcodes that cannot occur.
func dispatch(fn func(opcode) string) string {
	var b strings.Builder
	b.WriteString("(CASE")
	for op := range opcodes {
		if name := fn(op); name != "" {
			fmt.Fprintf(&b, " WHEN o OPERATOR(pg_catalog.=) %d THEN %s", op, callOn(name, op, "k"))
		}
	}
	return b.String() + " END)"
}

// rowsOf yields columns o and k from two array expressions, in their order.
func rowsOf(ops, keys string) string {
	return "SELECT pg_catalog.unnest(" + ops + "::int[]) AS o, pg_catalog.unnest(" + keys + "::bigint[]) AS k"
}

func (o *opList) literalRows() string {
	ops, keys := o.arrays()
	return rowsOf("'"+ops+"'", "'"+keys+"'")
}

// rowsFor answers with n rows, for a caller that sees only a row count.
func rowsFor(n string) string { return "SELECT FROM pg_catalog.generate_series(1, " + n + ")" }
