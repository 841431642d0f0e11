package mysqlbackend

import (
	"context"
	"database/sql"
	"math/rand/v2"
	"strconv"
	"time"

	"github.com/lockkit/lockkit/backend"
)

const (
	// longestWait is within what both servers take for a statement's time limit.
	longestWait = 20 * 24 * time.Hour
	// crowdedRound is how long a reader too many waits for one reader name
	// before it looks at the others again. The server cannot wait for any of several.
	crowdedRound = 100 * time.Millisecond
)

// wait is [backend.Conn.Wait] for a holder that has l's key in no mode, or only as a reader.
func (h *holder) wait(ctx context.Context, l backend.Lock, d, waited time.Duration) (bool, error) {
	began := time.Now()
	tag := waitTag{stem: h.site.names.stem(l.Key), mode: l.Mode, since: h.site.clock(began.Add(-waited))}
	last, round := gate, longestWait
	for {
		roundBegan := time.Now()
		limit := min(d-roundBegan.Sub(began), round)
		result, err := h.waitOnce(ctx, l, tag, max(limit, time.Millisecond), last)
		switch {
		case err != nil:
			return false, err
		case result > 0:
			h.grant(l, result)
			return true, nil
		case time.Since(began) >= d:
			return false, nil
		case result == crowded && last == gate:
			last, round = rand.N(part(readers)), crowdedRound
		case time.Since(roundBegan) < limit:
			return false, nil // interrupted
		}
	}
}

// waitOnce leaves nothing held unless its result is positive.
func (h *holder) waitOnce(ctx context.Context, l backend.Lock, tag waitTag, limit time.Duration, last part) (int64, error) {
	d, name := h.site.dialect, h.site.names.literals(l.Key)
	timeout := seconds(limit, d.timeoutUnit)
	var wait string
	leftovers := []string{releaseSQL(name(gate))}
	switch {
	case h.site.names.aliased(l.Key):
		wait = waitAtGateSQL(name, timeout, "1")
	case l.Mode == backend.Exclusive:
		wait = waitExclusiveSQL(name, timeout)
	default:
		wait = waitSharedSQL(name, timeout, last)
		leftovers = append(leftovers, h.releasesOf(l)...)
	}

	var row [4]sql.NullInt64
	failure := selectInts(ctx, h.conn, waitSQL(d, tag, limit, wait), row[:])
	result, ended := row[1].Int64, row[3].Int64 == 1
	switch {
	case failure != nil:
		result = gaveUpAtGate
	case result > 0 && !ended:
		return result, h.repair(ctx, nil, endWaitSQL(tag.stem))
	case result >= gaveUpAtGate && ended:
		return result, nil
	}
	if err := h.repair(ctx, failure, append(leftovers, endWaitSQL(tag.stem)...)); err != nil {
		return 0, err
	}
	if cutShort(failure) {
		return result, nil
	}
	return result, explain(failure)
}

// interrupt ends session pid's wait for the key of stem, from another connection.
func interrupt(ctx context.Context, conn *sql.Conn, pid int, stem string) error {
	id := strconv.Itoa(pid)
	_, failure := conn.ExecContext(ctx, interruptSQL(stem, id))
	if code(failure) == codeUnknownThread {
		failure = nil // it is not waiting
	}
	if err := (&holder{conn: conn}).repair(ctx, failure, []string{releaseSQL(aimingNameSQL(id))}); err != nil {
		return err
	}
	return failure
}
