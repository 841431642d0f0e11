package mysqlbackend

import (
	"context"
	"database/sql"
	"encoding/hex"
	"fmt"
	"slices"
	"strings"
	"time"
)

// server is what a survey found through one connection.
type server struct {
	dialect *dialect
	// run names the server and its start.
	run string
	// sameServerSQL is true on a connection to this run while it is writable.
	sameServerSQL string
	// stillFitSQL is cheaper, and also checks the database. It is for locks that
	// guard work on their own connection, where the server's name does not matter.
	stillFitSQL string
	// database is the connection's. It has strayed if USE was ever run on it.
	database database
	strayed  bool

	// surveyed is a moment after the server's clock read clockMicros.
	surveyed    time.Time
	clockMicros int64

	// promoted is when read_only was turned off, where the server tells.
	promoted time.Time
	// stoppedReplicating says that it has been a replica in this run.
	stoppedReplicating bool
	replicas           int
}

// clock converts a local time to the server's microseconds.
func (s *server) clock(t time.Time) int64 { return s.clockMicros + t.Sub(s.surveyed).Microseconds() }

const (
	// UUID_SHORT is the server's start time plus a counter, and far cheaper than
	// Uptime. The counter overflows into the time, so this can change needlessly.
	startSQL = "UUID_SHORT()>>24"
	hostSQL  = "HEX(CONCAT(@@global.hostname,':',@@global.port))"
	// The server may find a database by any case, and then reports it as typed.
	databaseSQL      = "HEX(IF(@@global.lower_case_table_names,LOWER(DATABASE()),DATABASE()))"
	typedDatabaseSQL = "HEX(DATABASE())"
	// narrowSQL is true if a literal is its ASCII bytes, which MariaDB takes for the name.
	narrowSQL = "LENGTH('a')=1"
)

// survey refuses a server on which a lock could be granted twice. For a standby
// it returns the server too.
func survey(ctx context.Context, conn *sql.Conn) (*server, error) {
	var (
		version string
		narrow  bool
	)
	switch err := conn.QueryRowContext(ctx, selectSQL("version()", "CONCAT("+narrowSQL+")")).Scan(&version, &narrow); {
	case strings.Contains(version, "\x00"), err == nil && !narrow:
		return nil, errCharset
	case err == nil:
	case stale(err) || code(err) != 0:
		return nil, err
	default:
		return nil, fmt.Errorf("%w: %w", errNotMySQL, err)
	}
	d, err := dialectOf(version)
	if err != nil {
		return nil, err
	}
	s := &server{dialect: d}
	for _, read := range []func(context.Context, *sql.Conn) error{s.readIdentity, s.refuseClusters, s.readRole, proveLookOrder} {
		if err := read(ctx, conn); err != nil {
			return s, err
		}
	}
	return s, nil
}

func proveLookOrder(ctx context.Context, conn *sql.Conn) error {
	var row [2]sql.NullInt64
	if err := selectInts(ctx, conn, lookOrderSQL(uniqueName("probe")), row[:]); err != nil || row[0].Int64 == 0 {
		return err
	}
	return errLookOrder
}

// imitators speak the protocol, and name themselves in their version.
var imitators = map[string]string{
	"tidb": "TiDB", "vitess": "Vitess", "planetscale": "Vitess", "oceanbase": "OceanBase", "-cluster": "NDB Cluster", "-ndb": "NDB Cluster",
}

func dialectOf(version string) (*dialect, error) {
	lower := strings.ToLower(version)
	if strings.Contains(lower, "postgresql") {
		return nil, errPostgres
	}
	for sign, product := range imitators {
		if strings.Contains(lower, sign) {
			return nil, errCluster(product)
		}
	}
	d := mysql
	if strings.Contains(lower, "mariadb") {
		d = mariaDB
	}
	var v [3]int
	if _, err := fmt.Sscanf(version, "%d.%d.%d", &v[0], &v[1], &v[2]); err != nil {
		return nil, fmt.Errorf("%w: its version is %q", errNotMySQL, version)
	}
	if slices.Compare(v[:], d.oldest[:]) < 0 {
		return nil, unsupported(fmt.Sprintf("the server is %s %s, and the oldest that works is %d.%d.%d",
			d.product, version, d.oldest[0], d.oldest[1], d.oldest[2]))
	}
	return d, nil
}

func (s *server) readIdentity(ctx context.Context, conn *sql.Conn) error {
	var (
		writable          bool
		start             uint64
		host, name, typed hexText
	)
	// Uptime and UNIX_TIMESTAMP both count from the statement's start, so their difference is exact.
	run := "CONCAT(CONVERT(CONCAT(@@global.hostname,':',@@global.port) USING ascii),' #',@@global.server_id,' started ',UNIX_TIMESTAMP()-CAST(" +
		s.dialect.statusSQL("UPTIME") + " AS SIGNED))"
	statement := s.dialect.selectInUTC + strings.Join([]string{writableSQL, startSQL, hostSQL, databaseSQL, typedDatabaseSQL, run, s.dialect.replicasSQL, clockSQL}, ",") + " LIMIT 1"
	err := conn.QueryRowContext(ctx, statement).Scan(&writable, &start, &host, &name, &typed, &s.run, &s.replicas, &s.clockMicros)
	s.surveyed = time.Now()
	switch {
	case err != nil:
		return err
	case !writable:
		return errReadOnly
	}
	s.database = database(name)
	sameStart := fmt.Sprintf("%s=%d", startSQL, start)
	s.sameServerSQL = allSQL(narrowSQL, sameStart, hostSQL+host.equalsSQL(), writableSQL)
	s.stillFitSQL = allSQL(narrowSQL, sameStart, typedDatabaseSQL+typed.equalsSQL(), notReadOnlySQL)
	return nil
}

// hexText is text that travels through HEX, where no character set can alter it. NULL is empty.
type hexText []byte

// Scan implements [sql.Scanner].
func (h *hexText) Scan(value any) (err error) {
	var digits sql.NullString
	if err = digits.Scan(value); err == nil {
		*h, err = hex.DecodeString(digits.String)
	}
	return err
}

func (h hexText) equalsSQL() string {
	if len(h) == 0 {
		return " IS NULL"
	}
	return fmt.Sprintf("='%X'", []byte(h))
}
