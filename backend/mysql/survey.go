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
	for _, read := range []func(context.Context, *sql.Conn) error{s.readIdentity, s.refuseClusters, s.readRole} {
		if err := read(ctx, conn); err != nil {
			return s, err
		}
	}
	return s, nil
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

func (s *server) refuseClusters(ctx context.Context, conn *sql.Conn) error {
	settings, err := readPairs(ctx, conn, "SELECT variable_name,variable_value FROM "+s.dialect.schema+".global_variables WHERE variable_name IN "+
		"('wsrep_on','wsrep_provider','group_replication_group_name','group_replication_single_primary_mode')"+allRows)
	if err != nil {
		return err
	}
	return clusterError(settings)
}

func clusterError(settings map[string]string) error {
	provider := settings["wsrep_provider"]
	switch {
	case provider != "" && provider != "none" && settings["wsrep_on"] != "off":
		return errCluster("a node of a Galera cluster")
	case settings["group_replication_group_name"] != "" && settings["group_replication_single_primary_mode"] == "off":
		return errCluster("a member of a multi-primary replication group")
	}
	return nil
}

// readRole refuses a replica that is writable, and looks for signs of a promotion.
func (s *server) readRole(ctx context.Context, conn *sql.Conn) error {
	// Only SHOW has the Com_ counters on MySQL.
	show := "SHOW SESSION STATUS LIKE 'Com_change_db'"
	if s.dialect == mariaDB {
		show = "SET STATEMENT sql_select_limit=1 FOR " + show
	}
	status, err := readPairs(ctx, conn, show)
	if err != nil {
		return err
	}
	s.strayed = len(status) > 0 && status["com_change_db"] != "0"
	if s.dialect == mariaDB {
		return s.readMariaDBRole(ctx, conn)
	}
	return s.readMySQLRole(ctx, conn)
}

func (s *server) readMariaDBRole(ctx context.Context, conn *sql.Conn) error {
	status, err := readPairs(ctx, conn, "SELECT variable_name,variable_value FROM information_schema.global_status "+
		"WHERE variable_name IN ('slaves_running','com_stop_slave','com_stop_all_slaves')"+allRows)
	if err != nil {
		return err
	}
	if status["slaves_running"] != "0" {
		return errReplica
	}
	s.stoppedReplicating = status["com_stop_slave"] != "0" || status["com_stop_all_slaves"] != "0"
	return nil
}

func (s *server) readMySQLRole(ctx context.Context, conn *sql.Conn) error {
	// SOURCE_POS_WAIT needs no privilege, but gives a number only if it is told
	// what the source calls its logs. That is nearly always one of these.
	var probes []string
	for _, log := range []string{"SUBSTRING_INDEX(@@global.log_bin_basename,'/',-1)", "'binlog'", "'mysql-bin'", "'mysql-bin-changelog'"} {
		probes = append(probes, "SOURCE_POS_WAIT(CONCAT("+log+",'.000000'),0,0.001)")
	}
	const writableSince = "(SELECT CAST(UNIX_TIMESTAMP(MAX(set_time))*1000000 AS SIGNED) FROM performance_schema.variables_info " +
		"WHERE variable_name='read_only' AND variable_source='DYNAMIC')"
	var row [2]sql.NullInt64
	err := selectInts(ctx, conn, s.dialect.selectInUTC+"COALESCE("+strings.Join(probes, ",")+"),"+writableSince+" LIMIT 1", row[:])
	replicating, since := row[0].Valid, row[1]
	switch {
	case replicating || code(err) == codeSeveralChannels:
		return errReplica
	case err != nil:
		return err
	case since.Valid:
		s.promoted = s.surveyed.Add(time.Duration(since.Int64-s.clockMicros) * time.Microsecond)
	}
	return refuseRunningReplica(ctx, conn)
}

// refuseRunningReplica is exact, but passes if the account lacks REPLICATION CLIENT.
func refuseRunningReplica(ctx context.Context, conn *sql.Conn) error {
	rows, err := conn.QueryContext(ctx, "SHOW REPLICA STATUS")
	if code(err) == codeNoPrivilege {
		return nil
	} else if err != nil {
		return err
	}
	defer rows.Close()
	columns, err := rows.Columns()
	if err != nil {
		return err
	}
	var running sql.NullString
	targets := make([]any, len(columns))
	for i, column := range columns {
		if targets[i] = new(sql.RawBytes); column == "Replica_SQL_Running" {
			targets[i] = &running
		}
	}
	for rows.Next() {
		if err := rows.Scan(targets...); err != nil {
			return err
		}
		if running.String == "Yes" {
			return errReplica
		}
	}
	return rows.Err()
}

// readPairs reads names and values, both in lower case.
func readPairs(ctx context.Context, conn *sql.Conn, statement string) (map[string]string, error) {
	pairs := make(map[string]string)
	return pairs, eachRow(ctx, conn, statement, func(rows *sql.Rows) error {
		var name, value sql.NullString
		err := rows.Scan(&name, &value)
		pairs[strings.ToLower(name.String)] = strings.ToLower(value.String)
		return err
	})
}

func eachRow(ctx context.Context, conn *sql.Conn, statement string, scan func(*sql.Rows) error) error {
	rows, err := conn.QueryContext(ctx, statement)
	if err != nil {
		return err
	}
	for err == nil && rows.Next() {
		err = scan(rows)
	}
	_ = rows.Close() // Err reports it
	if err != nil {
		return err
	}
	return rows.Err()
}
