package mysqlbackend

import (
	"fmt"
	"strconv"
	"time"
)

// dialect is what differs between MySQL and MariaDB.
type dialect struct {
	product string
	oldest  [3]int
	// schema has the tables global_status and global_variables. SHOW would do
	// for both, but sql_select_limit can empty it.
	schema string
	// leaseAppliesSQL is false where another timeout would replace wait_timeout.
	leaseAppliesSQL string
	// replicasSQL counts the replicas that the account can see.
	replicasSQL string
	// selectInUTC begins a SELECT that no time zone affects.
	selectInUTC string
	// selectWithin begins a SELECT that the server ends after limit.
	selectWithin func(limit time.Duration) string
	// timeoutUnit is the precision of GET_LOCK's timeout.
	timeoutUnit time.Duration
}

var mysql = &dialect{
	product:         "MySQL",
	oldest:          [3]int{8, 0, 26},
	schema:          "performance_schema",
	leaseAppliesSQL: "1",
	replicasSQL:     "(SELECT COUNT(*) FROM information_schema.processlist WHERE command LIKE 'Binlog Dump%')",
	selectInUTC:     "SELECT /*+ SET_VAR(time_zone='+00:00') */ ",
	selectWithin: func(limit time.Duration) string {
		return fmt.Sprintf("SELECT /*+ MAX_EXECUTION_TIME(%d) */ ", unitsIn(limit, time.Millisecond))
	},
	timeoutUnit: time.Second,
}

var mariaDB = &dialect{
	product: "MariaDB",
	oldest:  [3]int{10, 6, 0},
	schema:  "information_schema",
	leaseAppliesSQL: "(@@in_transaction=0 OR " +
		"@@idle_transaction_timeout+@@idle_readonly_transaction_timeout+@@idle_write_transaction_timeout=0)",
	replicasSQL: "(SELECT variable_value FROM information_schema.global_status WHERE variable_name='SLAVES_CONNECTED')",
	selectInUTC: "SET STATEMENT time_zone='+00:00' FOR SELECT ",
	selectWithin: func(limit time.Duration) string {
		// A little later, so that a wait at the gate ends without an error.
		return "SET STATEMENT max_statement_time=" + seconds(limit+5*time.Millisecond, time.Millisecond) + " FOR SELECT "
	},
	timeoutUnit: time.Millisecond,
}

// clockSQL is in microseconds, after selectInUTC. NOW would obey SET timestamp.
const clockSQL = "CAST(UNIX_TIMESTAMP(SYSDATE(6))*1000000 AS SIGNED)"

// statusSQL is the value of one of the server's counters.
func (d *dialect) statusSQL(name string) string {
	return "(SELECT variable_value FROM " + d.schema + ".global_status WHERE variable_name='" + name + "')"
}

// unitsIn rounds up.
func unitsIn(d, unit time.Duration) int64 { return int64((d + unit - 1) / unit) }

// seconds rounds d up to a multiple of unit.
func seconds(d, unit time.Duration) string {
	return strconv.FormatFloat(float64(unitsIn(d, unit)*unit.Milliseconds())/1000, 'f', -1, 64)
}
