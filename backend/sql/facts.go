package sqlbackend

import (
	"database/sql"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/lockkit/lockkit/backend"
	"github.com/lockkit/lockkit/internal/sqlpool"
)

const oldestVersion = 140000

// facts is what sessions on one server have in common. A pin that finds the
// same fingerprint saves the round trips of reading them.
type facts struct {
	server   backend.ServerID
	limits   backend.Limits
	promoted time.Time
	// matchSQL is true on a session that these facts describe.
	matchSQL string
	// healthSQL is the variant that the role may run.
	healthSQL string
	// doubted is set by a failure that a change on the server might explain.
	doubted atomic.Bool
}

// survey is all that one session can tell about itself and its server.
type survey struct {
	at                  time.Time // of the answer
	version             int
	server              backend.ServerID
	fingerprint         string
	replica, holdsLocks bool
	lockTable           int
	deadlockMillis      int64

	// The rest is unset where the server denies the functions behind it.
	standbys   sql.NullInt64
	sessionAge seconds
	walFile    sql.NullString
	cluster    sql.NullString
	recovery   recovery
}

// question is a query that yields one row, and the places for its columns.
type question struct {
	sql  string
	into []any
}

var (
	essentialsSQL = qualify(`SELECT @current_setting('server_version_num'), ` + serverSQL + `, ` + fingerprintSQL + `,
	@pg_is_in_recovery(), ` + holdsLocksSQL + `, ` + lockTableSQL + `,
	(SELECT setting FROM @pg_show_all_settings() WHERE name @= 'deadlock_timeout')`)

	standbysSQL = qualify(`SELECT @count(*) FROM @pg_stat_get_wal_senders()`)

	// The WAL writer starts when recovery ends. Only a role that may read all
	// statistics sees it.
	processesSQL = qualify(`SELECT ` + ageSQL(`@max(backend_start) FILTER (WHERE pid @= @pg_backend_pid())`) + `, ` +
		ageSQL(`@max(backend_start) FILTER (WHERE backend_type @= 'walwriter')`) + ` FROM @pg_stat_get_activity(NULL)`)

	replaySQL = qualify(`SELECT CASE WHEN NOT @pg_is_in_recovery() THEN @pg_walfile_name(@pg_current_wal_lsn()) END,
	@pg_last_wal_replay_lsn() IS NOT NULL, @pg_last_wal_receive_lsn() IS NOT NULL, ` +
		ageSQL(`greatest(@pg_last_xact_replay_timestamp(), @pg_postmaster_start_time())`))

	controlSQL = qualify(`SELECT system_identifier, timeline_id, redo_lsn @= checkpoint_lsn, redo_lsn @- @pg_last_wal_replay_lsn(), ` +
		ageSQL(`checkpoint_time`) + `, ` + ageSQL(`pg_control_last_modified`) + `
FROM @pg_control_system(), @pg_control_checkpoint()`)
)

func ageSQL(timestamp string) string {
	return `extract(epoch FROM @clock_timestamp() @- ` + timestamp + `)`
}

// survey asks everything in one statement. If the server refuses that, it asks
// for each part, and does without the optional ones that are refused.
func (c *conn) survey() (*survey, error) {
	s := new(survey)
	r := &s.recovery
	essentials := question{essentialsSQL, []any{&s.version, &s.server, &s.fingerprint, &s.replica, &s.holdsLocks, &s.lockTable, &s.deadlockMillis}}
	optional := []question{
		{standbysSQL, []any{&s.standbys}},
		{processesSQL, []any{&s.sessionAge, &r.walWriterAge}},
		{replaySQL, []any{&s.walFile, &r.replayed, &r.streamed, &r.lastReplayAge}},
		{controlSQL, []any{&s.cluster, &r.checkpointTimeline, &r.offlineCheckpoint, &r.redoPastReplay, &r.checkpointAge, &r.controlFileAge}},
	}
	err := c.ask(append(optional, essentials)...)
	if denied(err) {
		err = c.ask(essentials)
		for i := 0; err == nil && i < len(optional); i++ {
			if err = c.ask(optional[i]); denied(err) {
				err = nil
			}
		}
	}
	s.at = time.Now()
	r.timeline = timelineOf(s.walFile.String)
	if err == nil && s.version < oldestVersion {
		err = fmt.Errorf("%w: its version is %d", errNotPostgres, s.version)
	}
	return s, err
}

// denied reports whether a session that still works turned a statement down.
func denied(err error) bool {
	return sqlState(err) != "" && !retryable(err) && !errors.Is(err, backend.ErrLost)
}

func (c *conn) ask(questions ...question) error {
	var (
		parts []string
		into  []any
	)
	for i, q := range questions {
		parts, into = append(parts, fmt.Sprintf("(%s) AS part%d", q.sql, i)), append(into, q.into...)
	}
	return c.readRow(tag+"SELECT * FROM "+strings.Join(parts, ", "), into...)
}

// timelineOf reads the start of a WAL file's name, or returns zero.
func timelineOf(walFile string) uint64 {
	timeline, _ := strconv.ParseUint(walFile[:min(8, len(walFile))], 16, 32)
	return timeline
}

func (s *survey) sighting() sqlpool.Sighting {
	sighting := sqlpool.Sighting{Server: s.server, Dialed: s.sessionAge.before(s.at), Generation: s.recovery.timeline}
	if sighting.Generation != 0 {
		sighting.Cluster = s.cluster.String
	}
	return sighting
}

// facts keeps the time of promotion from earlier ones, if they are of the same
// server: the evidence only fades.
func (s *survey) facts(earlier *facts) *facts {
	deadlock := time.Duration(s.deadlockMillis) * time.Millisecond
	f := &facts{
		server:    s.server,
		limits:    backend.Limits{LockTable: s.lockTable, DeadlockTimeout: deadlock, HarmlessWait: deadlock / 2},
		promoted:  s.recovery.promotionAge().before(s.at),
		matchSQL:  matchesSQL(s.fingerprint),
		healthSQL: blindHealthSQL,
	}
	if s.standbys.Valid {
		f.healthSQL = healthSQL
	}
	if earlier != nil && earlier.server == s.server && !earlier.promoted.IsZero() {
		f.promoted = earlier.promoted
	}
	return f
}
