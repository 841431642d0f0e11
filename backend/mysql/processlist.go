package mysqlbackend

import (
	"context"
	"database/sql"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/lockkit/lockkit/backend"
)

// session is a row of the process list.
type session struct {
	address string
	wait    waitTag // zero unless it waits
}

// readSessions returns those of pids, and perhaps all waiters, that the account
// can see and that are not being ended.
func readSessions(ctx context.Context, conn *sql.Conn, pids []int, andWaiters bool) (map[int]session, error) {
	const waiting = "state='User lock'"
	var ids []string
	for _, pid := range slices.Compact(slices.Sorted(slices.Values(pids))) {
		ids = append(ids, strconv.Itoa(pid))
	}
	wanted := "id IN (" + strings.Join(ids, ",") + ")"
	if andWaiters {
		wanted += " OR " + waiting
	}
	sessions := make(map[int]session)
	return sessions, eachRow(ctx, conn, "SELECT id,host,IF("+waiting+",LEFT(info,128),NULL) FROM information_schema.processlist "+
		"WHERE command<>'Killed' AND ("+wanted+")"+allRows, func(rows *sql.Rows) error {
		var (
			pid                int
			address, statement sql.NullString
		)
		err := rows.Scan(&pid, &address, &statement)
		sessions[pid] = session{address: address.String, wait: parseWaitTag(statement.String)}
		return err
	})
}

// waitTag begins each statement that waits, as a comment, since the server
// shows a waiter's statement but not its lock.
type waitTag struct {
	stem  string
	mode  backend.Mode
	since int64 // by the server's clock, in microseconds
}

const waitTagFormat = "/* waits for %s %s since %d */ "

func (t waitTag) String() string { return fmt.Sprintf(waitTagFormat, t.stem, t.mode, t.since) }

// parseWaitTag returns the zero tag for any other statement.
func parseWaitTag(statement string) waitTag {
	var (
		t    waitTag
		mode string
	)
	if _, err := fmt.Sscanf(statement, waitTagFormat, &t.stem, &mode, &t.since); err != nil {
		return waitTag{}
	}
	if mode == backend.Shared.String() {
		t.mode = backend.Shared
	}
	return t
}
