package main

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/lockkit/lockkit/advisory"
)

// endSignals end the wait for the lock, and --hold-at-least. While the command runs, they are its to act on.
var endSignals = []os.Signal{syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM}

func run(args []string) error {
	o, err := parseOrder(args)
	if err != nil {
		return err
	}
	var db database
	announce := func(ctx context.Context, e advisory.Event) {
		if e.Kind == advisory.Waiting && !o.quiet {
			announceWait(ctx, db, o.lock)
		}
	}
	db, err = openDatabase(o.dsn, advisory.WithLease(o.lease), advisory.WithGrace(o.grace), advisory.WithObserver(announce))
	if err != nil {
		return err
	}
	defer db.close()

	// A misspelt command should not have to wait for the lock to be noticed.
	if _, err := exec.LookPath(o.command[0]); err != nil {
		return cannotRun(o.command[0], err)
	}
	command := exec.Command(o.command[0], o.command[1:]...)
	command.Stdin, command.Stdout, command.Stderr = os.Stdin, os.Stdout, os.Stderr
	j, err := newJob(command, o.lease)
	if err != nil {
		return err
	}
	defer j.close()

	signals := make(chan os.Signal, 16)
	catch(signals, endSignals...)
	lock, err := acquire(db, o, signals)
	if err != nil {
		return err
	}
	holdEnd := time.Now().Add(o.holdAtLeast)
	command.Env = withToken(os.Environ(), lock.token)
	mayHold, result := supervise(lock.Context(), j, signals, o)
	j.close()
	if mayHold && holdUntil(lock.Context(), holdEnd, signals) == syscall.SIGINT {
		// Ctrl-C has to stop a calling script. After other signals, the status tells whether the job was done.
		result = ending{signal: syscall.SIGINT}
	}
	if err := lock.Unlock(); err != nil {
		return failf(statusLost, "lost %v: %v", o.lock, cause(err))
	}
	if left := time.Until(holdEnd); left > 0 {
		warn("released %v with %v of --hold-at-least left", o.lock, left.Round(time.Millisecond))
	}
	return result
}

// withToken drops an inherited token, which is another lock's, even if there is none to put in its place.
func withToken(env []string, token int64) []string {
	const prefix = "LOCKKIT_TOKEN="
	env = slices.DeleteFunc(env, func(pair string) bool { return strings.HasPrefix(pair, prefix) })
	if token == 0 {
		return env
	}
	return append(env, prefix+strconv.FormatInt(token, 10))
}

// catch leaves alone what was ignored, as under nohup, so that the command ignores it too.
func catch(signals chan<- os.Signal, which ...os.Signal) {
	for _, s := range which {
		if !signal.Ignored(s) {
			signal.Notify(signals, s)
		}
	}
}

// supervise runs j for as long as held lasts. Its result counts only if the lock
// was not lost. mayHold says that j ran, and that nobody has asked lockkit to end.
func supervise(held context.Context, j *job, signals chan os.Signal, o order) (mayHold bool, result error) {
	if held.Err() != nil {
		return false, nil
	}
	ended, err := j.start(signals)
	if err != nil {
		return false, cannotRun(j.command.Args[0], err)
	}
	askedToEnd := false
	for {
		select {
		case s := <-signals:
			askedToEnd = askedToEnd || slices.Contains(endSignals, s)
			j.signal(s.(syscall.Signal))
		case <-held.Done():
			j.stop(context.Background(), o.killDelay())
			return false, nil
		case end := <-ended:
			if end.signal != 0 {
				// A shell that is killed leaves its children at work.
				j.stop(held, o.lease)
			}
			return !askedToEnd && !end.interruptedByUser(), end
		}
	}
}

// holdUntil waits for the end of --hold-at-least, a loss, or one of endSignals, which it returns.
// Request.HoldAtLeast would not do: it neither keeps the process alive nor reports a loss.
func holdUntil(held context.Context, end time.Time, signals <-chan os.Signal) os.Signal {
	ctx, cancel := context.WithDeadline(held, end)
	defer cancel()
	for {
		select {
		case <-ctx.Done():
			return nil
		case s := <-signals:
			if slices.Contains(endSignals, s) {
				return s
			}
		}
	}
}

func cannotRun(name string, err error) error {
	status := statusCannotRun
	if errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist) {
		status = statusNotFound
	}
	for errors.Unwrap(err) != nil { // each layer repeats the name
		err = errors.Unwrap(err)
	}
	return failf(status, "cannot run %s: %v", quote(name), err)
}
