package sqlbackend

import (
	"bytes"
	"fmt"
	"strconv"
	"strings"

	"github.com/lockkit/lockkit/backend"
)

// This file spells calls of the advisory functions. Like all SQL here, it is
// built from constants and integers only.

// tag marks the statements of lock connections in pg_stat_activity.
const tag = "/* lockkit */ "

const (
	fnTry     = "pg_try_advisory_lock"
	fnRelease = "pg_advisory_unlock"
	fnTryTx   = "pg_try_advisory_xact_lock"
	fnWaitTx  = "pg_advisory_xact_lock"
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

// callOn calls fn, in op's mode and key form, on the 64 bits in expression bits.
func callOn(fn string, op opcode, bits string) string {
	if op&opPair != 0 {
		bits = fmt.Sprintf("(%[1]s >> 32)::int, (%[1]s << 32 >> 32)::int", bits)
	}
	return inMode(fn, op&opShared != 0) + "(" + bits + ")"
}

// dispatch calls the function that column o selects on the key in column k.
// fn returns "" for opcodes that cannot occur.
func dispatch(fn func(opcode) string) string {
	var b strings.Builder
	b.WriteString("(CASE o")
	for op := range opcodes {
		if name := fn(op); name != "" {
			fmt.Fprintf(&b, " WHEN %d THEN %s", op, callOn(name, op, "k"))
		}
	}
	return b.String() + " END)"
}

// calling is the dispatch table that calls fn for just the opcodes in o, since
// the server parses and plans each branch.
func (o *opList) calling(fn string) func(opcode) string {
	return func(op opcode) string {
		if bytes.IndexByte(o.ops, '0'+byte(op)) < 0 {
			return ""
		}
		return fn
	}
}

// rowsOf yields columns o and k from two array expressions, in their order.
func rowsOf(ops, keys string) string {
	return "SELECT unnest(" + ops + "::int[]) AS o, unnest(" + keys + "::int8[]) AS k"
}

func (o *opList) literalRows() string {
	ops, keys := o.arrays()
	return rowsOf("'"+ops+"'", "'"+keys+"'")
}

// rowsFor answers with n rows, for a caller that sees only a row count.
func rowsFor(n string) string { return "SELECT FROM generate_series(1, " + n + ")" }
