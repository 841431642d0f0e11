package fault

import (
	"crypto/sha256"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/go-sql-driver/mysql"
	"github.com/lib/pq"

	"github.com/lockkit/lockkit/keys"
	"github.com/lockkit/lockkit/test/testenv"
)

// product is what the operator does differently on PostgreSQL and on MySQL.
// It shares no code with the backends.
type product interface {
	openAdmin() *sql.DB
	locks() []testenv.AdvisoryLock
	// sessions lists those in the site's database, except the operator's.
	sessions() []int
	// running reports whether one of them is in a statement that contains text.
	running(text string) bool
	// allIdle reports whether none of them is at work, or kept for locks.
	allIdle() bool
	// terminate returns when the sessions are gone.
	terminate(pids ...int)
	cancelStatements()
	// createTable returns the table's full name. It goes when the test ends.
	createTable(name, columns string) string
	// sleepSQL is a condition that takes d to be true.
	sleepSQL(d time.Duration) string

	// These match a client's messages about a key.
	trying(id int64) func([]byte) bool
	waitingFor(id int64) func([]byte) bool
	releasing(id int64) func([]byte) bool
}

func (s *site) product() product {
	if s.driver != testenv.MySQLDriver {
		return postgresProduct{s}
	}
	config, err := mysql.ParseDSN(s.dsn)
	s.must(err)
	return mysqlProduct{s, config}
}

// askAll returns the one column of the operator's query.
func askAll[T any](s *site, query string, args ...any) (values []T) {
	s.Helper()
	rows, err := s.admin.Query(query, args...)
	s.must(err)
	defer rows.Close()
	for rows.Next() {
		var value T
		s.must(rows.Scan(&value))
		values = append(values, value)
	}
	s.must(rows.Err())
	return values
}

type postgresProduct struct{ s *site }

func (p postgresProduct) openAdmin() *sql.DB {
	return testenv.Open(p.s.T, "postgres", testenv.WithParam(p.s.dsn, "application_name", adminName))
}

func (p postgresProduct) locks() []testenv.AdvisoryLock {
	return testenv.AdvisoryLocks(p.s.T, p.s.admin)
}

func (p postgresProduct) sessions() []int { return askAll[int](p.s, `SELECT pid`+otherSessions) }

func (p postgresProduct) running(text string) bool {
	return ask[bool](p.s, `SELECT count(*) > 0`+otherSessions+` AND state = 'active' AND strpos(query, $1) > 0`, text)
}

func (p postgresProduct) allIdle() bool {
	return ask[bool](p.s, `SELECT count(*) = 0`+otherSessions+` AND state <> 'idle'`)
}

func (p postgresProduct) terminate(pids ...int) {
	const among = otherSessions + ` AND pid = ANY($1)`
	p.s.exec(p.s.admin, `SELECT pg_terminate_backend(pid)`+among, pq.Array(pids))
	p.s.eventually("the sessions' end", func() bool { return ask[bool](p.s, `SELECT count(*) = 0`+among, pq.Array(pids)) })
}

func (p postgresProduct) cancelStatements() {
	p.s.exec(p.s.admin, `SELECT pg_cancel_backend(pid)`+otherSessions)
}

func (p postgresProduct) createTable(name, columns string) string {
	p.s.create(`CREATE TABLE scratch.` + name + ` (` + columns + `)`)
	return "scratch." + name
}

func (postgresProduct) sleepSQL(d time.Duration) string {
	return fmt.Sprintf("pg_sleep(%g) IS NOT NULL", d.Seconds())
}

func (postgresProduct) trying(id int64) func([]byte) bool {
	return testenv.Containing(fmt.Sprintf("pg_try_advisory_lock('%d')", id))
}

func (postgresProduct) waitingFor(int64) func([]byte) bool {
	return testenv.Containing("pg_advisory_xact_lock")
}

func (postgresProduct) releasing(int64) func([]byte) bool {
	return testenv.Containing("pg_advisory_unlock")
}

type mysqlProduct struct {
	s      *site
	config *mysql.Config
}

const (
	// MySQL cannot list its locks, so the operator asks about the keys below this one.
	mysqlKeysWatched = 8
	mysqlReaders     = 16
)

// openAdmin names no database, which tells the operator's sessions from the others.
func (m mysqlProduct) openAdmin() *sql.DB {
	config := m.config.Clone()
	config.DBName, config.InterpolateParams = "", true
	return testenv.Open(m.s.T, testenv.MySQLDriver, config.FormatDSN())
}

// gate is the server's name for the exclusive side of a key.
func (m mysqlProduct) gate(id int64) string {
	sum := sha256.Sum256([]byte(m.config.DBName))
	return fmt.Sprintf("lk:%x:%d", sum[:6], id)
}

func (m mysqlProduct) locks() (locks []testenv.AdvisoryLock) {
	const names = 1 + mysqlReaders
	var (
		calls   []string
		users   [mysqlKeysWatched * names]sql.NullInt64
		targets []any
	)
	for i := range users {
		name := m.gate(int64(i / names))
		if reader := i%names - 1; reader >= 0 {
			name += fmt.Sprintf(":%x", reader)
		}
		calls, targets = append(calls, "IS_USED_LOCK('"+name+"')"), append(targets, &users[i])
	}
	m.s.must(m.s.admin.QueryRow("SELECT " + strings.Join(calls, ",")).Scan(targets...))
	waits := askAll[string](m.s, `SELECT CONCAT(id, ' ', LEFT(info, 100))`+mysqlSessions+` AND state = 'User lock' AND info IS NOT NULL`, m.config.DBName)

	for id := range int64(mysqlKeysWatched) {
		for i, user := range users[id*names:][:names] {
			if lock := (testenv.AdvisoryLock{Key: keys.Int64(id), Mode: testenv.Shared, Granted: true, PID: int(user.Int64)}); user.Valid {
				if i == 0 {
					lock.Mode = testenv.Exclusive
				}
				locks = append(locks, lock)
			}
		}
		for _, wait := range waits {
			if lock := (testenv.AdvisoryLock{Key: keys.Int64(id)}); m.waitingFor(id)([]byte(wait)) {
				_, err := fmt.Sscan(wait, &lock.PID)
				m.s.must(err)
				locks = append(locks, lock)
			}
		}
	}
	return locks
}

const mysqlSessions = ` FROM information_schema.processlist WHERE db = ?`

func (m mysqlProduct) sessions() []int {
	return askAll[int](m.s, `SELECT id`+mysqlSessions, m.config.DBName)
}

func (m mysqlProduct) running(text string) bool {
	return ask[bool](m.s, `SELECT count(*) > 0`+mysqlSessions+` AND INSTR(info, ?)`, m.config.DBName, text)
}

func (m mysqlProduct) allIdle() bool {
	return ask[bool](m.s, `SELECT count(*) = 0`+mysqlSessions+` AND (command <> 'Sleep' OR IS_USED_LOCK(CONCAT('lockkit:use:', id)))`, m.config.DBName)
}

func (m mysqlProduct) kill(what string, pids []int) {
	const unknownThread = 1094
	for _, pid := range pids {
		if _, err := m.s.admin.Exec(fmt.Sprint("KILL ", what, " ", pid)); !errors.Is(err, &mysql.MySQLError{Number: unknownThread}) {
			m.s.must(err)
		}
	}
}

func (m mysqlProduct) terminate(pids ...int) {
	m.kill("CONNECTION", pids)
	m.s.eventually("the sessions' end", func() bool {
		isKilled := func(pid int) bool { return slices.Contains(pids, pid) }
		// A session leaves the list before it frees its locks.
		return !slices.ContainsFunc(m.sessions(), isKilled) &&
			!slices.ContainsFunc(m.locks(), func(l testenv.AdvisoryLock) bool { return isKilled(l.PID) })
	})
}

func (m mysqlProduct) cancelStatements() { m.kill("QUERY", m.sessions()) }

func (m mysqlProduct) createTable(name, columns string) string {
	name = m.config.DBName + "." + name
	m.s.exec(m.s.admin, `CREATE TABLE `+name+` (`+columns+`)`)
	return name
}

func (mysqlProduct) sleepSQL(d time.Duration) string {
	return fmt.Sprintf("SLEEP(%g) = 0", d.Seconds())
}

// A prepared statement's text does not travel with it, so a try and a release are known by the name alone.
func (m mysqlProduct) trying(id int64) func([]byte) bool    { return testenv.Containing(m.gate(id)) }
func (m mysqlProduct) releasing(id int64) func([]byte) bool { return testenv.Containing(m.gate(id)) }

func (m mysqlProduct) waitingFor(id int64) func([]byte) bool {
	return testenv.Containing("waits for " + m.gate(id) + " ")
}
