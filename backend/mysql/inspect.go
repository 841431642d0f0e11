package mysqlbackend

import (
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/lockkit/lockkit/backend"
	"github.com/lockkit/lockkit/keys"
)

// Held implements [backend.Backend].
func (b *Backend) Held(ctx context.Context, ks []keys.Key) (held bool, err error) {
	err = b.borrow(ctx, func(conn *sql.Conn, s *site) error {
		uses, err := readUses(ctx, conn, s.names, ks)
		held = len(uses) > 0
		return err
	})
	return held, err
}

// Inspect implements [backend.Backend]. It lists every holder, and a writer
// that waits for readers. Other waiters and addresses show only where the
// account may see the session: its own, or all with the PROCESS privilege.
func (b *Backend) Inspect(ctx context.Context, ks []keys.Key) (entries []backend.Entry, err error) {
	if len(ks) == 0 {
		return nil, errListAll
	}
	err = b.borrow(ctx, func(conn *sql.Conn, s *site) (err error) {
		entries, err = inspect(ctx, conn, s, ks)
		return err
	})
	return entries, err
}

// Inspect implements [backend.Conn].
func (c *conn) Inspect(ks []keys.Key) (entries []backend.Entry, err error) {
	if len(ks) == 0 {
		return nil, errListAll
	}
	err = c.attempt(nil, func() error {
		// First, so that a session which dies after it is seen changes the mark.
		now, err := c.readMark()
		if err == nil {
			entries, err = inspect(c.ctx, c.conn, c.site, ks)
		}
		c.backend.sightings.mark(entries, now, time.Now())
		return err
	})
	return entries, err
}

func inspect(ctx context.Context, conn *sql.Conn, s *site, ks []keys.Key) ([]backend.Entry, error) {
	uses, err := readUses(ctx, conn, s.names, ks)
	if len(uses) == 0 || err != nil {
		return nil, err
	}
	var pids []int
	for _, u := range uses {
		pids = append(append(pids, u.gate), u.readers...)
	}
	sessions, err := readSessions(ctx, conn, pids, true)
	if err != nil {
		return nil, err
	}
	waiters := make(map[string][]int)
	for pid, session := range sessions {
		waiters[session.wait.stem] = append(waiters[session.wait.stem], pid)
	}
	var entries []backend.Entry
	now := s.clock(time.Now())
	for _, u := range uses {
		entries = append(entries, u.entries(waiters[s.names.stem(u.key)], sessions, now)...)
	}
	return entries, nil
}

// use is the sessions that have one key's names.
type use struct {
	key     keys.Key
	gate    int // or zero
	readers []int
}

// entries takes the sessions that are seen to wait for u's key.
func (u use) entries(waiters []int, sessions map[int]session, now int64) []backend.Entry {
	var entries []backend.Entry
	add := func(pid int, mode backend.Mode, waitingSince int64) {
		e := backend.Entry{Key: u.key, Mode: mode, Granted: waitingSince == 0, PID: pid, Address: sessions[pid].address}
		if !e.Granted {
			e.WaitingSince = time.UnixMicro(waitingSince)
		}
		entries = append(entries, e)
	}
	for _, pid := range waiters {
		add(pid, sessions[pid].wait.mode, sessions[pid].wait.since)
	}
	switch {
	case u.gate == 0 || slices.Contains(waiters, u.gate):
	case slices.ContainsFunc(u.readers, func(pid int) bool { return pid != u.gate }):
		add(u.gate, backend.Exclusive, now) // it waits for them, unseen
	default:
		add(u.gate, backend.Exclusive, 0)
	}
	for _, pid := range u.readers {
		if !slices.Contains(waiters, pid) || sessions[pid].wait.mode != backend.Shared {
			add(pid, backend.Shared, 0)
		}
	}
	return entries
}

// readUses leaves out the keys that nobody has.
func readUses(ctx context.Context, conn *sql.Conn, n names, ks []keys.Key) ([]use, error) {
	ks = slices.Compact(slices.SortedFunc(slices.Values(ks), keys.Compare))
	var (
		uses []use
		read int
	)
	err := eachRow(ctx, conn, usesSQL(n, ks), func(rows *sql.Rows) error {
		var (
			i        int
			gate     sql.NullInt64
			pidsText sql.NullString
		)
		if err := rows.Scan(&i, &gate, &pidsText); err != nil {
			return err
		}
		u := use{key: ks[i], gate: int(gate.Int64)}
		for text := range strings.FieldsSeq(pidsText.String) {
			pid, err := strconv.Atoi(text)
			if err != nil {
				return err
			}
			if !slices.Contains(u.readers, pid) {
				u.readers = append(u.readers, pid)
			}
		}
		if read++; u.gate != 0 || len(u.readers) > 0 {
			uses = append(uses, u)
		}
		return nil
	})
	if err == nil && read != len(ks) {
		err = fmt.Errorf("the server answered %d of %d keys", read, len(ks))
	}
	return uses, err
}

// usesSQL gives each key's index, who has its gate, and who has its reader names.
func usesSQL(n names, ks []keys.Key) string {
	rows := make([][2]any, len(ks))
	for i, k := range ks {
		rows[i] = [2]any{i + 1, n.stem(k)}
		if n.aliased(k) {
			rows[i] = [2]any{-(i + 1), n.aliases[k]} // it has no reader names
		}
	}
	text, _ := json.Marshal(rows) // numbers and strings cannot fail
	readerPIDs := "CONCAT_WS(' '," + eachReader(",", func(p part) string { return "IS_USED_LOCK(" + columnNames(p) + ")" }) + ")"
	return "SELECT ABS(a)-1,IS_USED_LOCK(n),IF(a>0," + readerPIDs + ",NULL)" + tableSQL(textLiteral(string(text)))
}
