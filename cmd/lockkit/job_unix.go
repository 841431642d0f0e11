//go:build unix

package main

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"sync/atomic"
	"syscall"
	"time"
)

const (
	groupPoll = 5 * time.Millisecond
	// killWait bounds the wait after KILL, which a process of another user does not get.
	killWait = time.Second
)

// job is the command and all that it starts, as one process group.
type job struct {
	command  *exec.Cmd
	guard    *guard
	terminal *terminal
	group    int
	// interrupted says that lockkit passed on an INT, which was then not the keyboard's.
	interrupted atomic.Bool
}

func newJob(command *exec.Cmd, lease time.Duration) (*job, error) {
	g, err := startGuard(lease)
	return &job{command: command, guard: g}, err
}

// start starts the command, and adds to signals those that mean nothing without one.
func (j *job) start(signals chan<- os.Signal) (<-chan ending, error) {
	catch(signals, syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGALRM, syscall.SIGWINCH, syscall.SIGTSTP)
	attr := &syscall.SysProcAttr{Setpgid: true}
	j.terminal = openTerminal()
	j.terminal.lendAtStart(attr)
	bindToParent(attr)
	j.command.SysProcAttr = attr
	err := j.command.Start()
	// A stopped lockkit would lose the lock. Any sooner, the command would inherit this.
	signal.Ignore(syscall.SIGTTIN, syscall.SIGTTOU, syscall.SIGPIPE)
	if err != nil {
		return nil, err
	}
	j.group = j.command.Process.Pid
	j.guard.watch(j.group)
	ended := make(chan ending, 1)
	go j.reap(ended)
	return ended, nil
}

// reap waits for every child, since an orphan that nobody reaps keeps its group alive.
func (j *job) reap(ended chan<- ending) {
	for {
		var status syscall.WaitStatus
		pid, err := syscall.Wait4(-1, &status, syscall.WUNTRACED, nil)
		switch {
		case errors.Is(err, syscall.EINTR):
		case err != nil:
			return
		case pid != j.group:
		case status.Exited():
			ended <- ending{code: status.ExitStatus()}
		case status.Signaled():
			ended <- ending{signal: status.Signal(), byKeyboard: j.terminal.belongsTo(j.group) && !j.interrupted.Load()}
		default:
			go j.resume(status.StopSignal())
		}
	}
}

// resume continues a command that the terminal stopped.
func (j *job) resume(by syscall.Signal) {
	switch {
	case j.terminal.belongsTo(j.group):
		j.signal(syscall.SIGCONT)
		refuseSuspension()
	case by == syscall.SIGTTIN || by == syscall.SIGTTOU:
		if j.terminal.lend(j.group) {
			j.signal(syscall.SIGCONT)
		}
	}
}

func (j *job) signal(s syscall.Signal) {
	switch s {
	case syscall.SIGTSTP:
		refuseSuspension()
		return
	case syscall.SIGINT:
		j.interrupted.Store(true)
	}
	_ = syscall.Kill(-j.group, s) // the group may have just ended
	if slices.Contains(endSignals, os.Signal(s)) {
		_ = syscall.Kill(-j.group, syscall.SIGCONT) // a stopped process acts on nothing
	}
}

// refuseSuspension does not wait for standard error, which may be full.
func refuseSuspension() { go warn("cannot suspend while holding a lock") }

// stop sends TERM, and KILL to whatever outlasts ctx or patience.
func (j *job) stop(ctx context.Context, patience time.Duration) {
	j.signal(syscall.SIGTERM)
	if !j.endsWithin(ctx, patience) {
		j.signal(syscall.SIGKILL)
		j.endsWithin(context.Background(), killWait)
	}
}

func (j *job) endsWithin(ctx context.Context, limit time.Duration) bool {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	for groupExists(j.group) {
		select {
		case <-ctx.Done():
			return false
		case <-time.After(groupPoll):
		}
	}
	return true
}

func groupExists(group int) bool { return !errors.Is(syscall.Kill(-group, 0), syscall.ESRCH) }

// close lets go of the process group. It may be repeated.
func (j *job) close() {
	j.guard.dismiss()
	j.terminal.reclaim(j.group)
}
