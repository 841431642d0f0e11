package main

import (
	"time"

	"github.com/spf13/pflag"

	"github.com/lockkit/lockkit/advisory"
)

const (
	defaultLease = 15 * time.Second
	defaultGrace = time.Second
	// heartbeat is the longest that the library takes to notice that the server has ended its session.
	heartbeat = 250 * time.Millisecond
)

// order is what the arguments of run ask for.
type order struct {
	lock        target
	request     advisory.Request
	shared      bool
	lease       time.Duration
	grace       time.Duration
	holdAtLeast time.Duration
	busyStatus  int
	quiet       bool
	dsn         *pflag.Flag
	command     []string
}

func parseOrder(args []string) (order, error) {
	flags := newFlags(runSynopsis)
	shared := flags.Bool("shared", false, "take the lock in shared mode")
	try := flags.Bool("try", false, "give up at once if the lock is busy")
	wait := flags.Duration("wait", 0, "give up if the lock is still busy after this long (default: wait for ever)")
	busyStatus := flags.Uint8("busy-exit", statusBusy, "exit with status `N` if the lock is busy")
	quiet := flags.Bool("quiet", false, "say nothing about waiting or a busy lock")
	holdAtLeast := flags.Duration("hold-at-least", 0, "keep the lock, and keep running, until this long after it was granted")
	lease := flags.Duration("lease", defaultLease, "how long the server keeps the lock once lockkit is cut off")
	grace := flags.Duration("grace", defaultGrace, "how long a waiter pauses after a holder is lost, for that holder's command to stop")
	scheme, dsn := schemeFlag(flags), dsnFlag(flags)
	names, command, err := parse(flags, args)
	if err != nil {
		return order{}, err
	}
	if len(names) == 0 && len(command) > 1 && command[1] == "--" { // -- NAME -- COMMAND
		names, command = command[:1], command[2:]
	}
	switch {
	case *try && flags.Changed("wait"):
		return order{}, usagef("give --try or --wait, not both")
	case *wait < 0:
		return order{}, usagef("--wait is negative")
	case *grace < 0:
		return order{}, usagef("--grace is negative")
	case *holdAtLeast < 0:
		return order{}, usagef("--hold-at-least is negative")
	case len(command) == 0:
		return order{}, usagef("missing command: write lockkit run NAME -- COMMAND")
	}
	lock, err := oneTarget(*scheme, names)
	if err != nil {
		return order{}, err
	}
	request := lock.request()
	if *shared {
		request = request.Shared()
	}
	if *try || flags.Changed("wait") {
		request = request.Within(*wait)
	}
	return order{
		lock: lock, request: request, shared: *shared, lease: *lease, grace: *grace, holdAtLeast: *holdAtLeast,
		busyStatus: int(*busyStatus), quiet: *quiet, dsn: dsn, command: command,
	}, nil
}

// killDelay is the time from TERM to KILL after a loss. The lock can pass on a
// fifth of the lease after a silence is noticed, or a grace after the session is
// ended, which takes a heartbeat to notice. Some of each is kept for KILL to act.
func (o order) killDelay() time.Duration {
	return min(o.lease/10, max(0, o.grace-heartbeat)/3*2)
}
