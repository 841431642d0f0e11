package sqlbackend

import (
	"cmp"
	"context"
	"database/sql"
	"time"
)

// probeRounds allows for a busy pooler, on which one round can miss a quarter of the time.
const probeRounds = 10

// probeTimeout is when a probe counts as stuck on a silent network.
const probeTimeout = 15 * time.Second

var pidSQL = qualify(`SELECT @pg_backend_pid()`)

// probe looks for transaction pooling between two connections of one pool. It
// takes no lock. Watching one connection is not enough, since a quiet pooler
// gives it the same session every time. So the second occupies a session with a
// transaction, and the first must neither have had that one nor move.
//
// A connection on which a statement failed is closed for good. ctx does not
// cancel a statement, since the second connection may be another caller's.
func probe(ctx context.Context, first, second *sql.Conn) error {
	var seen sessions
	calm, cancel := context.WithTimeout(context.WithoutCancel(ctx), probeTimeout)
	defer cancel()
	on := func(conn *sql.Conn, step func() error) func() error {
		return func() error {
			err := step()
			if err != nil {
				closeForGood(calm, conn)
				return explain(err)
			}
			return nil
		}
	}
	var (
		lookAtFirst = on(first, func() error { return read(calm, first, pidSQL, seen.scanInto(&seen.first)) })
		occupy      = on(second, func() error {
			if _, err := second.ExecContext(calm, beginReadSQL); err != nil {
				return err
			}
			return readInTx(calm, second, pidSQL, seen.scanInto(&seen.second))
		})
		vacate = on(second, func() error {
			_, err := second.ExecContext(calm, endReadSQL)
			return err
		})
	)
	for range probeRounds {
		// Twice, for a pooler that takes turns between just two sessions.
		if err := cmp.Or(ctx.Err(), lookAtFirst(), lookAtFirst()); err != nil {
			return err
		}
		if err := occupy(); err != nil {
			return err
		}
		var err error
		if !seen.pooled { // or the first would wait for the session that the second has taken from it
			err = lookAtFirst()
		}
		if err := cmp.Or(err, vacate()); err != nil {
			return err
		}
		if seen.pooled {
			return errTransactionPooling
		}
	}
	return nil
}

// sessions collects the pids that two connections report.
type sessions struct {
	first, second int
	// pooled is true once a connection has had two sessions, or both have had the same.
	pooled bool
}

func (s *sessions) note(of *int, pid int) {
	moved := *of != 0 && *of != pid
	*of = pid
	s.pooled = s.pooled || moved || s.first == s.second
}

func (s *sessions) scanInto(of *int) rowScanner {
	return func(rows *sql.Rows) error {
		var pid int
		err := rows.Scan(&pid)
		s.note(of, pid)
		return err
	}
}
