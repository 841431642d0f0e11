package sqlbackend

import (
	"database/sql"
	"database/sql/driver"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/lockkit/lockkit/backend"
	"github.com/lockkit/lockkit/keys"
)

type refusal struct{ state, text string }

func (r refusal) Error() string    { return r.text }
func (r refusal) SQLState() string { return r.state }

func TestExplainBegin(t *testing.T) {
	for cause, want := range map[error]error{
		refusal{"0A000", "cannot set transaction read-write mode during recovery"}:   backend.ErrUnsupported,
		refusal{"08P01", "transaction blocks not allowed in statement pooling mode"}: backend.ErrUnsupported,
		errors.New("sql: database is closed"):                                        backend.ErrClosed,
		refusal{"53300", "too many connections"}:                                     nil,
		driver.ErrBadConn:                                                            nil,
	} {
		got := new(Backend).ExplainBegin(cause)
		for _, kind := range []error{backend.ErrUnsupported, backend.ErrClosed} {
			if errors.Is(got, kind) != (kind == want) || !errors.Is(got, cause) {
				t.Errorf("ExplainBegin(%v) = %v, want the cause and %v", cause, got, want)
			}
		}
	}
}

func TestKeepalivesAddUpToTheLease(t *testing.T) {
	for lease, want := range map[time.Duration]keepalives{
		time.Millisecond: {1, 1, 3},
		4 * time.Second:  {1, 1, 3},
		15 * time.Second: {9, 2, 3},
		time.Minute:      {30, 10, 3},
		backend.Forever:  {32767, 32767, 3},
	} {
		if got := keepalivesFor(lease); got != want {
			t.Errorf("keepalivesFor(%v) = %v, want %v", lease, got, want)
		}
	}
}

// The server keeps only the first kilobyte of a statement, and Died takes one
// that starts with lockkit's comment for a pinned session's.
func TestWaitsAgeIsEarlyInItsStatementButNotFirst(t *testing.T) {
	call := txCall{locks: make([]backend.Lock, 1000), TxOptions: backend.TxOptions{Wait: time.Second, Waited: time.Minute}}
	for _, sql := range []string{call.fullSQL(), call.waitNewSQL(), call.blockSQL()} {
		if at := strings.Index(sql, "/* lockkit waited 60000 ms */"); at < 1 || at > 50 {
			t.Errorf("the comment is at %d in %.100s", at, sql)
		}
	}
}

func TestProbeKnowsPoolingByItsPIDs(t *testing.T) {
	for _, c := range []struct {
		name   string
		pids   []int // of the first and the second connection in turn
		pooled bool
	}{
		{"steady", []int{1, 2, 1, 2}, false},
		{"shared", []int{1, 1}, true},
		{"the first moves", []int{1, 2, 3, 2, 3}, true},
		{"the second moves", []int{1, 2, 1, 3}, true},
	} {
		var seen sessions
		for i, pid := range c.pids {
			seen.note([]*int{&seen.first, &seen.second}[i%2], pid)
		}
		if seen.pooled != c.pooled {
			t.Errorf("%s: pooled = %t", c.name, seen.pooled)
		}
	}
}

func TestRowOfAWaiterOnANegativePair(t *testing.T) {
	number := func(n int64) sql.NullInt64 { return sql.NullInt64{Int64: n, Valid: true} }
	row := lockRow{
		high: number(1<<32 - 1), low: number(1<<32 - 2), form: number(2), mode: "ShareLock", pid: number(7),
		waitStart: sql.NullFloat64{Float64: 1800000000.000001, Valid: true}, waitedMillis: number(2000),
	}
	want := backend.Entry{Key: keys.Pair(-1, -2), Mode: backend.Shared, PID: 7, WaitingSince: time.Unix(1799999998, 1000)}
	if got := row.entry(); got != want {
		t.Errorf("entry = %+v, want %+v", got, want)
	}
}
