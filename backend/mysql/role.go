package mysqlbackend

import (
	"context"
	"database/sql"
	"strings"
	"time"
)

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
