package main

import (
	"errors"
	"fmt"
	"strings"
	"syscall"

	"github.com/lockkit/lockkit/advisory"
)

// Exit statuses, from sysexits.h and the shell.
const (
	statusUsage     = 64
	statusDatabase  = 69
	statusSystem    = 71
	statusLost      = 74
	statusBusy      = 75
	statusCannotRun = 126
	statusNotFound  = 127
	statusSignal    = 128 // plus the signal's number
)

// statusError is an error that chooses lockkit's exit status.
type statusError struct {
	error
	status int
}

func failf(status int, format string, args ...any) error {
	return statusError{fmt.Errorf(format, args...), status}
}

func usagef(format string, args ...any) error { return failf(statusUsage, format, args...) }

func statusOf(err error) int {
	if chosen, ok := errors.AsType[statusError](err); ok {
		return chosen.status
	}
	return statusSystem
}

// attemptsOnOneLine joins the lines that pgx writes, one for each address that it tried.
var attemptsOnOneLine = strings.NewReplacer(":\n\t", ": ", "\n\t", "; ")

// cause words an error of the library, without the name of its method, which
// means nothing in a shell.
func cause(err error) string {
	if e, ok := errors.AsType[*advisory.Error](err); ok {
		err = e.Err
	}
	return redact(attemptsOnOneLine.Replace(err.Error()))
}

// ending is how the command, or the wait for its lock, ended. lockkit ends
// the same way, and says nothing.
type ending struct {
	code   int
	signal syscall.Signal
	// byKeyboard says that the signal came while the command had the terminal,
	// so that a Ctrl-C reached it alone.
	byKeyboard bool
}

func (e ending) status() int {
	if e.signal != 0 {
		return statusSignal + int(e.signal)
	}
	return e.code
}

// interruptedByUser reports a Ctrl-C or Ctrl-\ that lockkit did not get itself.
func (e ending) interruptedByUser() bool {
	return e.byKeyboard && (e.signal == syscall.SIGINT || e.signal == syscall.SIGQUIT)
}

func (e ending) Error() string { return fmt.Sprint("exit status ", e.status()) }
