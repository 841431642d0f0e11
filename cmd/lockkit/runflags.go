package main

import (
	"time"

	"github.com/spf13/pflag"

	"github.com/lockkit/lockkit/advisory"
)

const defaultLease = 15 * time.Second

// order is what the arguments of run ask for.
type order struct {
	lock        target
	request     advisory.Request
	lease       time.Duration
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
		lock: lock, request: request, lease: *lease, holdAtLeast: *holdAtLeast,
		busyStatus: int(*busyStatus), quiet: *quiet, dsn: dsn, command: command,
	}, nil
}
