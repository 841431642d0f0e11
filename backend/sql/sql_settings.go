package sqlbackend

import (
	"fmt"
	"time"
)

// settingSQL reads a setting, and intSettingSQL reads it as an integer. A cast
// from text is not built in, so a user could supply one.
func settingSQL(name string) string { return catalog + "current_setting('" + name + "')" }

func intSettingSQL(name string) string { return intSQL(settingSQL(name)) }

func intSQL(text string) string { return catalog + "int4in(" + catalog + "textout(" + text + "))" }

func bigintSQL(text string) string { return catalog + "int8in(" + catalog + "textout(" + text + "))" }

// counterSQL reads a setting of lockkit's own, which is zero if it is unset or empty.
func counterSQL(name string) string {
	return intSQL(catalog + "concat('0', " + catalog + "current_setting('" + name + "', true))")
}

// lifetime is how long a setting lasts, as set_config spells it.
type lifetime string

const (
	forTx      lifetime = "true"
	forSession lifetime = "false"
)

// set gives a setting the value of a text expression. Unlike SET, it is one
// statement to pg_stat_statements whatever the value.
func (l lifetime) set(name, value string) string {
	return catalog + "set_config('" + name + "', " + value + ", " + string(l) + ")"
}

func quoted(n int64) string { return fmt.Sprintf("'%d'", n) }

// keepalives are TCP's settings, in seconds and probes.
type keepalives struct{ idle, interval, count int64 }

// keepalivesFor gives up on a silent host after about lease.
func keepalivesFor(lease time.Duration) keepalives {
	const count, longest = 3, 32767 // Linux takes no more
	seconds := int64(lease / time.Second)
	interval := min(max(1, seconds/(2*count)), longest)
	return keepalives{idle: min(max(1, seconds-count*interval), longest), interval: interval, count: count}
}

// watchedSettings is what watchClientSQL changes.
const watchedSettings = "tcp_keepalives_idle,tcp_keepalives_interval,tcp_keepalives_count,client_connection_check_interval"

// watchClientSQL is a list of expressions that make the server notice a vanished
// host, even during a statement where the platform allows. The client's kernel
// answers the probes, so a client that is paused or reads slowly is safe, as it
// would not be from tcp_user_timeout.
func watchClientSQL(lease time.Duration, l lifetime) string {
	k := keepalivesFor(lease)
	return l.set("tcp_keepalives_idle", quoted(k.idle)) + ", " +
		l.set("tcp_keepalives_interval", quoted(k.interval)) + ", " +
		l.set("tcp_keepalives_count", quoted(k.count)) + ", " + checkClientSQL(l)
}

// checkClientSQL makes the server look at its client during a statement. Not every platform can.
func checkClientSQL(l lifetime) string {
	return "CASE WHEN " + onLinuxSQL + " THEN " + l.set("client_connection_check_interval", "'500'") + " END"
}

var onLinuxSQL = qualify(`@textlike(@version(), '%linux%')`)
