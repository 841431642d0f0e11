package mysqlbackend

import (
	"fmt"
	"strconv"
	"strings"
	"time"
)

// The expressions here rely on the server to evaluate CASE lazily, and select
// lists, operands and the rows of JSON_TABLE in order.
//
// Some versions take IS_USED_LOCK of a constant for a constant, and evaluate what
// is built on it before the statement runs. So each look that must follow a
// GET_LOCK has a RAND() in it, which no optimizer may fold.

// A speller returns the SQL for one of a key's names.
type speller func(part) string

// An action is one step of a batch. Its expression gives 1 for success and 0 for
// failure, except as noted.
type action uint8

const (
	// release frees one name.
	release action = iota
	tryExclusive
	// tryShared gives 1 more than the reader name that it took. That is negated
	// if a writer came in between, and the name must then be given back.
	tryShared
	// tryUpgrade is tryExclusive for a session that may be a reader too.
	tryUpgrade
	// tryAlias takes a name that has no readers.
	tryAlias
)

// expression is the SQL of a on one key. Only release uses target.
func (a action) expression(name speller, target part) string {
	switch a {
	case release:
		return releaseSQL(name(target))
	case tryShared:
		return "IF(" + freeOrOwnSQL(name(gate)) + "," + takeReaderSQL(name) + "*IF(" + freeOrOwnSQL(name(gate)) + ",1,-1),0)"
	case tryAlias:
		return "GET_LOCK(" + name(gate) + ",0) IS TRUE"
	case tryUpgrade:
		return "CASE" + takeGateSQL(name, func() string {
			return "NOT(" + eachReader(" AND ", func(p part) string { return freeOrOwnSQL(name(p)) }) + ")"
		})
	}
	// Readers mostly have the first name. Looking there first spares their tries
	// a gate that is shut for an instant by a writer who cannot succeed.
	return "CASE WHEN IS_USED_LOCK(" + name(0) + ") THEN 0" + takeGateSQL(name, func() string {
		return "COALESCE(" + eachReader(",", func(p part) string { return "IS_USED_LOCK(" + name(p) + ")" }) + ",RAND()<0)"
	})
}

// takeGateSQL ends a CASE. anyReader is a function so that names are spelled in
// the order in which they appear, which placeholders need.
func takeGateSQL(name speller, anyReader func() string) string {
	return " WHEN GET_LOCK(" + name(gate) + ",0) IS NOT TRUE THEN 0 WHEN " + anyReader() +
		" THEN " + releaseSQL(name(gate)) + "-1 ELSE 1 END"
}

// lookOrderSQL is a writer's try whose gate is also one of its reader names. It
// gives 0 if the server looks only after it has taken, and holds nothing afterwards.
func lookOrderSQL(unusedName string) string {
	name := func(p part) string {
		if p == readers-1 {
			p = gate
		}
		return "'" + unusedName + p.suffix() + "'"
	}
	return selectSQL(tryExclusive.expression(name, gate), releaseSQL(name(gate)))
}

// takeReaderSQL gives 1 more than the first reader name that it can take, or 0.
func takeReaderSQL(name speller) string {
	return "CASE" + eachReader("", func(p part) string {
		return " WHEN GET_LOCK(" + name(p) + ",0) THEN " + strconv.Itoa(int(p)+1)
	}) + " ELSE 0 END"
}

func releaseSQL(name string) string { return "RELEASE_LOCK(" + name + ")" }

func freeOrOwnSQL(name string) string {
	return "IFNULL(" + holderNowSQL(name) + "=CONNECTION_ID(),1)"
}

func holderNowSQL(name string) string { return "IS_USED_LOCK(IF(RAND()<0,NULL," + name + "))" }

func eachReader(separator string, sql func(part) string) string {
	var all [readers]string
	for p := range part(readers) {
		all[p] = sql(p)
	}
	return strings.Join(all[:], separator)
}

// selectSQL has a LIMIT because sql_select_limit = 0 would otherwise skip the calls.
func selectSQL(columns ...string) string { return "SELECT " + strings.Join(columns, ",") + " LIMIT 1" }

const allRows = " LIMIT 18446744073709551615"

// tableSQL reads a JSON array of [number, name] as rows a, n. The name is binary,
// which spares MySQL a conversion at each look-up.
func tableSQL(json string) string {
	return " FROM JSON_TABLE(CONVERT(" + json + " USING utf8mb4),_utf8mb4'$[*]' COLUMNS(" +
		"a INT PATH _utf8mb4'$[0]',n VARBINARY(192) PATH _utf8mb4'$[1]')) t" + allRows
}

func columnNames(p part) string {
	if p == gate {
		return "n"
	}
	return "CONCAT(n,_binary'" + p.suffix() + "')"
}

// batchSQL runs any number of the three common actions a. For release n is the
// name to free, and otherwise it is the gate.
var batchSQL = fmt.Sprintf("SELECT CASE a WHEN %d THEN %s WHEN %d THEN %s ELSE %s END%s",
	release, release.expression(columnNames, gate),
	tryExclusive, tryExclusive.expression(columnNames, gate),
	tryShared.expression(columnNames, gate), tableSQL("?"))

// What a wait's expression gives, besides what the try of its mode would.
const (
	// gaveUpAtGate: nothing is held.
	gaveUpAtGate = 0
	// gaveUpInside: the gate is held.
	gaveUpInside = -1
	// crowded: the gate is held, and so is every reader name, by others.
	crowded = -2
)

func waitAtGateSQL(name speller, timeout, then string) string {
	return fmt.Sprintf("IF(GET_LOCK(%s,%s),%s,%d)", name(gate), timeout, then, gaveUpAtGate)
}

// waitExclusiveSQL needs one pass only: no reader stays once the gate is shut.
func waitExclusiveSQL(name speller, timeout string) string {
	return waitAtGateSQL(name, timeout, fmt.Sprintf("IF(%s,1,%d)", eachReader(" AND ", func(p part) string {
		return "IF(GET_LOCK(" + name(p) + "," + timeout + ")," + releaseSQL(name(p)) + ",0)"
	}), gaveUpInside))
}

// waitSharedSQL opens the gate again if it gets a reader name. If none is free
// it waits for the reader name last, unless that is gate.
func waitSharedSQL(name speller, timeout string, last part) string {
	passGate := func(p part) string { return fmt.Sprintf("%d*%s", p+1, releaseSQL(name(gate))) }
	sql := "CASE" + eachReader("", func(p part) string { return " WHEN GET_LOCK(" + name(p) + ",0) THEN " + passGate(p) })
	if last != gate {
		sql += " WHEN GET_LOCK(" + name(last) + "," + timeout + ") THEN " + passGate(last)
	}
	return waitAtGateSQL(name, timeout, fmt.Sprintf("%s ELSE %d END", sql, crowded))
}

// A waiter holds its waiting name during the statement that waits, so that an
// interrupt hits no other statement. The interrupter holds the waiter's aiming
// name from before it looks until after it has fired, and the waiter lets that
// pass before it goes on.
func waitingNameSQL(stem, pid string) string { return "CONCAT('" + stem + ":w'," + pid + ")" }
func aimingNameSQL(pid string) string        { return "CONCAT('" + namespace + "aim:'," + pid + ")" }

const ownPID = "CONNECTION_ID()"

func endWaitSQL(stem string) []string {
	aiming := aimingNameSQL(ownPID)
	return []string{releaseSQL(waitingNameSQL(stem, ownPID)), "IF(GET_LOCK(" + aiming + ",1)," + releaseSQL(aiming) + ",0)"}
}

func interruptSQL(stem, pid string) string {
	return "KILL QUERY IF(GET_LOCK(" + aimingNameSQL(pid) + ",1),IFNULL(" + holderNowSQL(waitingNameSQL(stem, pid)) + ",0),0)"
}

// waitSQL gives the value of wait in its second column of four. The server ends
// it after limit, which bounds all of its waits together.
func waitSQL(d *dialect, tag waitTag, limit time.Duration, wait string) string {
	begin := "GET_LOCK(" + waitingNameSQL(tag.stem, ownPID) + ",0)"
	return tag.String() + d.selectWithin(limit) + begin + "," + wait + "," + strings.Join(endWaitSQL(tag.stem), ",") + " LIMIT 1"
}
